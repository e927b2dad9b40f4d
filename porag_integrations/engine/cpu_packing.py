"""Float16 weights with float32 arithmetic on x86, through FBGEMM.

A decode step is bound by reading the weights, so half the bytes is about half the time. The operators are
private to PyTorch and for inference only: they stay in this module, behind a probe.
"""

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
    num_packed = 0
    for parent in [module for module in model.modules() if module._modules]:
        if getattr(parent, "lora_variant", None) or _is_other_adapter(parent):
            continue  # These read their base layer's weight.
        for name, child in list(parent.named_children()):
            if type(child) is not nn.Linear or isinstance(parent, nn.ModuleDict):
                continue
            weight = child.weight.detach().float()
            if weight.half().float().sub_(weight).abs_().max() <= _MAX_ROUNDING:
                bias = None if child.bias is None else child.bias.detach().float()
                setattr(parent, name, PackedLinear(weight, bias))
                num_packed += 1
    model.to(torch.float32)
    return num_packed


def _is_other_adapter(module: nn.Module) -> bool:
    return hasattr(module, "base_layer") and not hasattr(module, "lora_A")
