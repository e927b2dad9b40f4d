"""Linear layers with 8-bit weights and 8-bit inputs.

Each output has its own weight scale and each token its own input scale, so a token's result does not depend
on the batch. A few input channels of a transformer are huge, and would leave the others no precision. So
inputs and weights are both turned by a Hadamard matrix first, which spreads those channels over a block and
leaves the product as it was (QuaRot: Ashkboos et al., 2024).
"""

import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

import torch
from torch import Tensor

Multiply = Callable[[Tensor], Tensor]

BLOCK = 64
_HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 6) / BLOCK**0.5
_INPUT_LEVELS = 127
_choosing_engine = threading.Lock()


@dataclass(frozen=True)
class Kernel:
    """`prepare(weights [N,K], scales [N])` gives a product for inputs [T,K] that lie between -1 and 1."""

    name: str
    prepare: Callable[[Tensor, Tensor], Multiply]
    weight_levels: int = 127


def _int_mm(weights: Tensor, scales: Tensor) -> Multiply:
    columns, scales = weights.T, scales / _INPUT_LEVELS
    return lambda inputs: torch._int_mm(inputs.mul(_INPUT_LEVELS).round_().to(torch.int8), columns) * scales


def _fbgemm(weights: Tensor, scales: Tensor) -> Multiply:
    packed = _prepack(weights, scales, "fbgemm")
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default._op
    return lambda inputs: multiply(inputs, 1 / _INPUT_LEVELS, 128, packed)


def _qnnpack(weights: Tensor, scales: Tensor) -> Multiply:
    packed = _prepack(weights, scales, "qnnpack")
    # It takes its input scale from the extremes, so a row that holds both keeps that scale fixed.
    extremes = torch.linspace(-1, 1, weights.shape[1])[None]
    return lambda inputs: torch.ops.quantized.linear_dynamic(torch.cat((extremes, inputs)), packed, False)[1:]


def _prepack(weights: Tensor, scales: Tensor, engine: str) -> object:
    zeros = torch.zeros(len(scales), dtype=torch.long)
    with _choosing_engine, warnings.catch_warnings(action="ignore"):  # torch warns that these are deprecated.
        quantized = torch._make_per_channel_quantized_tensor(weights, scales.double(), zeros, 0)
        previous = torch.backends.quantized.engine
        if previous != engine and (previous, engine) != ("x86", "fbgemm"):
            torch.backends.quantized.engine = engine
            try:
                return torch.ops.quantized.linear_prepack(quantized, None)
            finally:
                torch.backends.quantized.engine = previous
    return torch.ops.quantized.linear_prepack(quantized, None)  # Slow, so other threads may pack meanwhile.


VNNI = Kernel("oneDNN with VNNI", _int_mm)
# Without VNNI, x86 adds two products in 16 bits, which 8-bit weights could overflow.
AVX2 = Kernel("FBGEMM with AVX2", _fbgemm, weight_levels=64)
PORTABLE = Kernel("QNNPACK", _qnnpack)


def product(
    weight: Tensor, bias: Tensor | None, turns: bool = True, kernel: Kernel | None = None
) -> Multiply | None:
    """None if the width is no multiple of the block. A model with no huge channels needs no `turns`."""
    kernel = kernel or best_kernel()
    if kernel is None or weight.shape[1] % BLOCK:
        return None
    weights = torch.empty(weight.shape, dtype=torch.int8)
    scales = torch.empty(len(weight))
    for start in range(0, len(weight), 256):  # A slice at a time stays in the CPU's cache.
        rows = slice(start, start + 256)
        turned, peaks = _normalised(weight[rows].float(), turns)
        weights[rows] = turned.mul_(kernel.weight_levels).round_()
        scales[rows] = peaks[:, 0] / kernel.weight_levels
    multiply = kernel.prepare(weights, scales)

    def run(inputs: Tensor) -> Tensor:
        turned, peaks = _normalised(inputs, turns)
        outputs = multiply(turned).mul_(peaks).view(*inputs.shape[:-1], -1)
        return outputs if bias is None else outputs.add_(bias)

    return run


def _normalised(rows: Tensor, turns: bool) -> tuple[Tensor, Tensor]:
    """[...,K] -> the turned rows [T,K], each divided by its largest magnitude, and those [T,1]."""
    turned = torch.mm(rows.reshape(-1, BLOCK), _HADAMARD) if turns else rows
    turned = turned.reshape(-1, rows.shape[-1])
    peaks = torch.maximum(turned.amax(1, keepdim=True), turned.amin(1, keepdim=True).neg_()).clamp_(min=1e-12)
    return turned / peaks, peaks


@cache
def best_kernel() -> Kernel | None:
    """The first kernel for this CPU that is right at the extremes of its range, and is not slow."""
    has_vnni = torch.cpu.get_capabilities().get("avx512_vnni")
    return next(filter(is_sound, (VNNI, AVX2, PORTABLE) if has_vnni else (AVX2, PORTABLE)), None)


def is_sound(kernel: Kernel) -> bool:
    signs = torch.randint(2, (1024, 512), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    signs[0] = 1  # The sum that overflows first.
    inputs = signs[:64].clone()
    try:
        multiply = kernel.prepare(
            (signs * kernel.weight_levels).to(torch.int8), torch.full((1024,), 1 / kernel.weight_levels)
        )
        is_right = torch.allclose(multiply(inputs), inputs @ signs.T, atol=4)
    except (AttributeError, RuntimeError):
        return False
    # The margin keeps a busy machine from choosing differently from one start to the next.
    return is_right and _seconds(lambda: multiply(inputs)) < 2 * _seconds(lambda: inputs @ signs.T)


def _seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
