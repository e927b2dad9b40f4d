"""The one module that touches transformers' internals, through `AttentionInterface`.

The model runs its own forward pass without a cache or a mask. Each attention layer hands its queries, keys
and values to a function that travels with the call, so no request state ever rests on the model.
"""

import hashlib
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, GradientCheckpointingLayer

from ..errors import PoragError

# (layer, query [B,H,T,D], key [B,Hkv,T,D], value [B,Hkv,T,D]) -> output [B,T,H,D]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]

_NAME = "porag"
_model_locks: weakref.WeakKeyDictionary[torch.nn.Module, threading.RLock] = weakref.WeakKeyDictionary()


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


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    attend = kwargs.pop("porag_attend", None)
    if attend is None:  # The model's owner is calling it from another thread.
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **kwargs)
    if (trial := kwargs.get("porag_trial")) is not None:
        trial.append((module.layer_idx, query, key, value, kwargs))
    return attend(module.layer_idx, query, key, value), None


class Backbone:
    """A causal language model whose attention we supply. A `borrowed` one is left as its owner had it."""

    def __init__(self, model: Any, *, borrowed: bool = True, flash: Callable[..., Tensor] | None = None):
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        self.model = model
        self.borrowed = borrowed
        self.flash = flash
        self.config = model.config.get_text_config()
        self.device: torch.device = model.get_input_embeddings().weight.device
        self.context_length: int = getattr(self.config, "max_position_embeddings", None) or 1 << 20
        rope = getattr(self.config, "rope_parameters", None) or {}
        # LongRoPE (Phi-3) rotates every position differently once a sequence is longer than this.
        self.rope_switch: int | None = (
            rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None
        )
        self._lock = _model_locks.setdefault(model, threading.RLock())
        # transformers passes a 4-D mask through untouched, which spares it building one.
        self._no_mask = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=self.device)
        decoder = model.get_decoder()
        layers = [module for module in decoder.modules() if isinstance(module, GradientCheckpointingLayer)]
        self._stages = [*layers[:-1], decoder]  # The last output is taken after the final norm.
        self._hidden: list[Tensor] = []
        self.geometry = self._observe_geometry()

    @contextmanager
    def engaged(self, hidden: bool = False) -> Iterator[None]:
        """Route the model's attention to us, without dropout or gradients, and put everything back.

        With `hidden`, each layer's output is collected. transformers' own way costs a millisecond a step on
        a CPU, and leaves its hooks on the model.
        """
        # Inference mode is faster, but a buffer that is made under it could not be trained again.
        with self._lock, torch.no_grad() if self.borrowed else torch.inference_mode():
            previous = self.config._attn_implementation
            training = [m for m in self.model.modules() if m.training] if self.model.training else []
            self.config._attn_implementation = _NAME
            for module in training:
                module.training = False
            hooks = [stage.register_forward_hook(self._collect) for stage in self._stages] if hidden else []
            try:
                yield
            finally:
                self.config._attn_implementation = previous
                for hook in hooks:
                    hook.remove()
                for module in training:
                    module.training = True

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

    def weights_stamp(self) -> Hashable:
        """Changes when the owner trains the model or switches its adapter, which outdates cached keys."""
        if not self.borrowed:
            return None
        weights = list(self.model.parameters())
        # Writes through `.data` leave the version counter alone, so sample the values too.
        samples = torch.cat([w.data.reshape(-1)[:: w.numel() // 7 + 1].float().cpu() for w in weights])
        adapters = [
            (tuple(m.active_adapters), m.disable_adapters, m.merged, repr(getattr(m, "scaling", None)))
            for m in self.model.modules()
            if hasattr(m, "base_layer") and hasattr(m, "disable_adapters")
        ]
        versions = sum(w._version for w in weights if not w.is_inference())
        return hashlib.sha256(repr((versions, samples.tolist(), adapters)).encode()).hexdigest()[:16]

    def _observe_geometry(self) -> Geometry:
        kinds = getattr(self.config, "layer_types", None) or []
        if other := set(kinds) - {"full_attention", "sliding_attention"}:
            raise self._refusal(f"it has {', '.join(sorted(other))} layers")
        if getattr(self.config, "is_encoder_decoder", False):
            raise self._refusal("it is an encoder-decoder model")
        if not getattr(self.model, "_supports_attention_backend", False):
            raise self._refusal("it does not use transformers' attention interface")
        if len({weight.device for weight in self.model.parameters()}) > 1:
            raise self._refusal("its weights are spread over several devices")

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            return (
                scaled_dot_product_attention(query, key, value, enable_gqa=True).transpose(1, 2).contiguous()
            )

        calls: list[tuple[int, Tensor, Tensor, Tensor, dict[str, Any]]] = []
        zero = torch.zeros(1, 1, dtype=torch.long, device=self.device)
        try:
            with self.engaged(hidden=True):
                _, hidden = self.forward(zero, zero, 1, attend, porag_trial=calls)
        except (AttributeError, TypeError, ValueError) as error:
            raise self._refusal(f"a trial pass failed ({error})") from error
        if [call[0] for call in calls] != list(range(self.config.num_hidden_layers)):
            raise self._refusal("not every layer uses transformers' attention interface")
        if len(hidden) != len(calls):
            raise self._refusal("its layers' outputs cannot be read")
        _, query, key, _, _ = calls[0]
        scalings, windows = [], []
        for layer, q, k, v, options in calls:
            if (q.shape, k.shape, v.shape) != (query.shape, key.shape, key.shape):
                raise self._refusal("its attention heads differ in shape")
            for name in ("softcap", "s_aux", "position_bias"):
                if options.get(name) is not None:
                    raise self._refusal(f"its attention needs {name}, which SDPA lacks")
            slides = not kinds or kinds[layer] == "sliding_attention"
            default_window = getattr(self.config, "sliding_window", None) if slides else None
            scalings.append(float(options.get("scaling") or query.shape[-1] ** -0.5))
            windows.append(options.get("sliding_window", default_window))
        heads, kv_heads, head_dim = query.shape[1], key.shape[1], query.shape[-1]
        return Geometry(heads, kv_heads, head_dim, tuple(scalings), tuple(windows), key.dtype, self.device)

    def _refusal(self, reason: str) -> PoragError:
        return PoragError(
            f"The {self.config.model_type} model is not supported: {reason}. "
            "Llama, Qwen2, Qwen3, Mistral, Phi-3, Gemma 3 and GPT-2 are."
        )
