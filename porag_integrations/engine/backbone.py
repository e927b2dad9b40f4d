"""A model whose attention we supply, through transformers' `AttentionInterface`.

The model runs its own forward pass without a cache or a mask. Each attention layer hands its queries, keys
and values to a function that travels with the call, so no request state ever rests on the model.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, GradientCheckpointingLayer

from ..errors import PoragError
from .local_model import LocalModel

# (layer, query [B,H,T,D], key [B,Hkv,T,D], value [B,Hkv,T,D]) -> output [B,T,H,D]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]

_NAME = "porag"


class UnsupportedModelError(PoragError):
    """Our engine cannot run this model, though transformers may."""

    def __init__(self, model: Any, reason: str) -> None:
        super().__init__(f"Porag's own engine cannot run the {model.config.model_type} model: {reason}.")


@dataclass(frozen=True)
class Geometry:
    """The shape of a model's attention, as observed in a trial pass."""

    num_heads: int
    num_kv_heads: int
    head_dim: int
    scalings: tuple[float, ...]
    windows: tuple[int | None, ...]
    dtype: torch.dtype
    device: torch.device

    @property
    def num_layers(self) -> int:
        return len(self.scalings)

    @property
    def group_size(self) -> int:
        return self.num_heads // self.num_kv_heads

    @property
    def on_host(self) -> bool:
        """A CPU pays for arithmetic. Other devices pay for each operation, and for each wait for a result."""
        return self.device.type == "cpu"


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    attend = kwargs.pop("porag_attend", None)
    if attend is None:  # The model's owner is calling it from another thread.
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **kwargs)
    if (trial := kwargs.get("porag_trial")) is not None:
        trial.append((module.layer_idx, query, key, value, kwargs))
    return attend(module.layer_idx, query, key, value).contiguous(), None


class Backbone(LocalModel):
    def __init__(self, model: Any, *, borrowed: bool = True, flash: Callable[..., Tensor] | None = None):
        super().__init__(model, borrowed)
        self._check_kind()
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        self.flash = flash
        rope = getattr(self.config, "rope_parameters", None) or {}
        # LongRoPE (Phi-3) rotates every position differently once a sequence is longer than this.
        self.rope_switch: int | None = (
            rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None
        )
        # transformers passes a 4-D mask through untouched, which spares it building one.
        self._no_mask = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=self.device)
        decoder = model.get_decoder()
        layers = [module for module in decoder.modules() if isinstance(module, GradientCheckpointingLayer)]
        self._stages = [*layers[:-1], decoder]  # The last output is taken after the final norm.
        self._hidden: list[Tensor] = []
        self.geometry = self._observe_geometry()

    @contextmanager
    def engaged(self, hidden: bool = False) -> Iterator[None]:
        """Route the model's attention to us, and put everything back.

        With `hidden`, each layer's output is collected. transformers' own way costs a millisecond a step on
        a CPU, and leaves its hooks on the model.
        """
        with self.answering():
            previous = self.config._attn_implementation
            self.config._attn_implementation = _NAME
            hooks = [stage.register_forward_hook(self._collect) for stage in self._stages] if hidden else []
            try:
                yield
            finally:
                self.config._attn_implementation = previous
                for hook in hooks:
                    hook.remove()

    def forward(
        self, tokens: Tensor, positions: Tensor, logit_rows: Tensor | int, attend: Attend, **extra: Any
    ) -> tuple[Tensor, list[Tensor]]:
        """Logits [B,rows,V] and, if collected, each layer's output [B,T,d]. Call it while `engaged`."""
        self._hidden = []
        output = self.model(
            input_ids=tokens,
            position_ids=positions,
            attention_mask=self._no_mask,
            use_cache=False,
            logits_to_keep=logit_rows,
            porag_attend=attend,
            **extra,
        )
        hidden, self._hidden = self._hidden, []
        return output.logits, hidden

    def _collect(self, module: Any, inputs: Any, output: Any) -> None:
        self._hidden.append(output if isinstance(output, Tensor) else output[0])

    def _check_kind(self) -> None:
        kinds = getattr(self.config, "layer_types", None) or []
        if other := set(kinds) - {"full_attention", "sliding_attention"}:
            raise self._refusal(f"it has {', '.join(sorted(other))} layers")
        if not getattr(self.model, "_supports_attention_backend", False):
            raise self._refusal("it does not use transformers' attention interface")
        if {weight.device for weight in self.model.parameters()} != {self.device}:
            raise self._refusal("its weights are spread over several devices")

    def _observe_geometry(self) -> Geometry:
        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            return (
                scaled_dot_product_attention(query, key, value, enable_gqa=True).transpose(1, 2).contiguous()
            )

        calls: list[tuple[int, Tensor, Tensor, Tensor, dict[str, Any]]] = []
        zero = torch.zeros(1, 1, dtype=torch.long, device=self.device)
        try:
            with self.engaged(hidden=True):
                _, hidden = self.forward(zero, zero, 1, attend, porag_trial=calls)
        except Exception as error:  # Each family fails in its own way.
            raise self._refusal(f"a trial pass failed ({error})") from error
        if [call[0] for call in calls] != list(range(self.config.num_hidden_layers)):
            raise self._refusal("not every layer uses transformers' attention interface")
        if [output.shape for output in hidden] != [(1, 1, self.config.hidden_size)] * len(calls):
            raise self._refusal("its layers' outputs cannot be read")
        _, query, key, _, _ = calls[0]
        kinds = getattr(self.config, "layer_types", None)
        scalings, windows = [], []
        for layer, q, k, v, options in calls:
            if (q.shape, k.shape, v.shape) != (query.shape, key.shape, key.shape):
                raise self._refusal("its attention heads differ in shape")
            for name in ("softcap", "s_aux", "position_bias"):
                if options.get(name) is not None:
                    raise self._refusal(f"its attention needs {name}, which SDPA lacks")
            slides = not kinds or kinds[layer] == "sliding_attention"
            default_window = getattr(self.config, "sliding_window", None) if slides else None
            if default_window and "sliding_window" not in options and not self._builds_window_masks():
                raise self._refusal("its config has a sliding window that its attention does not name")
            scalings.append(float(options.get("scaling") or query.shape[-1] ** -0.5))
            windows.append(options.get("sliding_window", default_window))
        heads, kv_heads, head_dim = query.shape[1], key.shape[1], query.shape[-1]
        return Geometry(heads, kv_heads, head_dim, tuple(scalings), tuple(windows), key.dtype, self.device)

    def _builds_window_masks(self) -> bool:
        """A trial is shorter than any window, so the model's source has to tell."""
        source = inspect.getmodule(type(self.model.get_decoder()))
        return hasattr(source, "create_sliding_window_causal_mask")

    def _refusal(self, reason: str) -> UnsupportedModelError:
        return UnsupportedModelError(self.model, reason)
