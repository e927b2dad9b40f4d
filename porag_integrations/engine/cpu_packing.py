"""Float16 weights with float32 arithmetic on x86, through FBGEMM.

A decode step is bound by reading the weights, so half the bytes is about half the time. The operators are
private to PyTorch and for inference only: they stay in this module, behind a probe.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor, nn

# Float16 holds bfloat16 values exactly down to 2**-17; below that it is off by at most 2**-25.
_MAX_ROUNDING = 2.0**-24


class PackedLinear(nn.Module):
    """Stands in for an `nn.Linear`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._multiply = torch.ops.quantized.linear_dynamic_fp16.default
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._multiply(inputs, self._packed)


@cache
def is_available() -> bool:
    """Whether the operators exist here and compute the right product."""
    weight = torch.arange(-64.0, 64.0).reshape(8, 16) / 64
    inputs = torch.linspace(-1, 1, 48).reshape(3, 16)
    try:
        return torch.allclose(PackedLinear(weight, None)(inputs), inputs @ weight.T, atol=1e-5)
    except (AttributeError, RuntimeError):
        return False


def pack_in_place(model: nn.Module) -> int:
    """Make a model that we loaded compute in float32. Returns how many linear layers were packed.

    A layer whose weights float16 would change stays in float32. Converting a layer at a time keeps the peak
    memory near the checkpoint's size.
    """
    places = [
        (parent, name)
        for parent in model.modules()
        # An adapter's own matrices stay as they are, and so does a base layer whose weight it reads.
        if not (
            isinstance(parent, nn.ModuleDict)
            or getattr(parent, "lora_variant", None)
            or _is_other_adapter(parent)
        )
        for name, child in parent.named_children()
        if type(child) is nn.Linear
    ]
    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:  # Packing itself uses one core.
        num_packed = sum(pool.map(lambda place: _pack(*place), places))
    model.to(torch.float32)
    return num_packed


def _pack(parent: nn.Module, name: str) -> bool:
    linear = getattr(parent, name)
    weight = linear.weight.detach().float()
    if linear.weight.dtype == torch.float32:
        fits = bool(weight.half().float().sub_(weight).abs_().max() <= _MAX_ROUNDING)
    else:
        fits = max(map(abs, weight.aminmax())) <= torch.finfo(torch.float16).max
    if fits:
        setattr(
            parent, name, PackedLinear(weight, None if linear.bias is None else linear.bias.detach().float())
        )
    return bool(fits)


def _is_other_adapter(module: nn.Module) -> bool:
    return hasattr(module, "base_layer") and not hasattr(module, "lora_A")
