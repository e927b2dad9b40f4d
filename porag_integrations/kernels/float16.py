"""Float16 weights with float32 arithmetic on x86, through FBGEMM. The results are float32's.

A decode step is bound by reading the weights, so half the bytes is about half the time. The operators are
private to PyTorch and for inference only, so they stay behind a probe.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

# Float16 holds bfloat16 values exactly down to 2**-17; below that it is off by at most 2**-25.
_MAX_ROUNDING = 2.0**-24


def product(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor] | None:
    """None if float16 would change the weights."""
    if weight.dtype == torch.float32:
        fits = float(weight.half().float().sub_(weight).abs_().max()) <= _MAX_ROUNDING
    else:
        fits = max(abs(float(bound)) for bound in weight.aminmax()) <= torch.finfo(torch.float16).max
    if not fits:
        return None
    multiply = torch.ops.quantized.linear_dynamic_fp16.default._op
    packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), bias)
    return lambda inputs: multiply(inputs, packed)


@cache
def is_available() -> bool:
    """Whether the operators exist here and compute the right product."""
    weight, inputs = torch.arange(-64.0, 64.0).reshape(8, 16) / 64, torch.linspace(-1, 1, 48).reshape(3, 16)
    try:
        multiply = product(weight, None)
        return multiply is not None and torch.allclose(multiply(inputs), inputs @ weight.T, atol=1e-5)
    except (AttributeError, RuntimeError):
        return False
