"""PORAG's settings. The defaults are those of section 3.3 of Srinivas and Runkana (2025)."""

from dataclasses import dataclass
from typing import Any

import torch
from trl import GRPOConfig

from porag_integrations import PoragError
from porag_integrations.validation import check_choice, check_number

LORA_DEFAULTS: dict[str, Any] = {
    "r": 64,
    "lora_alpha": 16,
    "lora_dropout": 0.05,
    "target_modules": ["q_proj", "v_proj", "gate_proj", "up_proj", "down_proj"],
    "task_type": "CAUSAL_LM",
}


def hardware_defaults(use_cpu: bool | None = None) -> dict[str, bool]:
    """TRL assumes a GPU with bfloat16. On a CPU it is faster than float32 only with its own instructions."""
    if use_cpu or not torch.cuda.is_available():
        capabilities = torch.cpu.get_capabilities()
        is_native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
        return {"use_cpu": use_cpu is not False, "bf16": is_native and use_cpu is not False}
    return {"use_cpu": False, "bf16": torch.cuda.is_bf16_supported(False)}


@dataclass
class PoragConfig(GRPOConfig):
    """Every field of TRL's `GRPOConfig`, and these. docs/paper.md describes them."""

    fidelity_weight: float = 0.7  # alpha
    quality_weight: float = 0.3  # beta
    reward_clip: float = 10.0  # c_1
    reward_scale: float = 1.0  # gamma
    min_deviation: float = 0.1  # sigma_min
    policy_weight: float = 100.0  # omega_1
    kl_weight: float = 0.1  # omega_2
    max_grad_value: float = 3.0  # c_value; `max_grad_norm` is c_norm.
    head_learning_rate: float = 5e-5
    head_steps: int = 8
    head_trust_from: float = 0.5
    fidelity: str = "checker"  # Or the paper's "rouge".

    learning_rate: float = 5e-6
    num_generations: int = 4
    optim: str = "adamw_8bit"
    loss_type: str = "grpo"
    use_bias_correction_kl: bool = False
    beta: float | None = None  # type: ignore[assignment]  # kl_weight / policy_weight
    max_completion_length: int | None = None  # That of the examples' answer style.
    use_cpu: bool | None = None  # type: ignore[assignment]
    bf16: bool | None = None

    def __post_init__(self) -> None:
        check_choice("fidelity", self.fidelity, ("checker", "rouge"))
        for name in ("fidelity_weight", "quality_weight", "kl_weight", "head_learning_rate"):
            check_number(name, getattr(self, name), 0)
        for name in ("reward_clip", "reward_scale", "min_deviation", "policy_weight", "max_grad_value"):
            check_number(name, getattr(self, name), 1e-9)
        check_number("max_grad_norm", self.max_grad_norm, 1e-9)
        check_number("head_steps", self.head_steps, 1, 100_000, whole=True)
        check_number("head_trust_from", self.head_trust_from, 0, 1)
        if not self.fidelity_weight + self.quality_weight:
            raise PoragError("fidelity_weight and quality_weight cannot both be 0.")
        beta = self.kl_weight / self.policy_weight
        if self.beta not in (None, beta):
            raise PoragError("beta is kl_weight / policy_weight: set those instead.")
        self.beta = beta
        for name in ("scale_rewards", "reward_weights", "multi_objective_aggregation"):
            if getattr(self, name) != getattr(GRPOConfig, name):
                raise PoragError(f"{name} cannot apply: PORAG has its own rewards and advantage.")
        hardware = hardware_defaults(self.use_cpu)
        self.use_cpu = hardware["use_cpu"]
        self.bf16 = hardware["bf16"] and not self.fp16 if self.bf16 is None else self.bf16
        super().__post_init__()
