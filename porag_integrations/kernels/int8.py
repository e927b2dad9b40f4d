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
_SLICE_WEIGHTS = 1 << 17  # Rounded at a time. More would leave the CPU's cache, and need fresh memory.
_choosing_engine = threading.Lock()


@dataclass(frozen=True)
class Kernel:
    """`prepare(weights [N,K], scales [N])` gives a product for inputs [T,K] that lie between -1 and 1."""

    name: str
    prepare: Callable[[Tensor, Tensor], Multiply]
    weight_levels: int = 127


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
                # A Mac starts with the engine "none", which torch refuses to go back to.
                if previous in torch.backends.quantized.supported_engines:
                    torch.backends.quantized.engine = previous
    return torch.ops.quantized.linear_prepack(quantized, None)  # Slow, so other threads may pack meanwhile.


# Not `torch._int_mm`: it is five times slower for the few rows of a speculative step.
VNNI = Kernel("FBGEMM with VNNI", _fbgemm)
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
    num_rows = max(_SLICE_WEIGHTS // weight.shape[1], 1)
    for start in range(0, len(weight), num_rows):
        rows = slice(start, start + num_rows)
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
    return next((kernel for kernel in (VNNI, AVX2, PORTABLE) if is_right(kernel) and _is_quick(kernel)), None)


def _trial(kernel: Kernel) -> tuple[Callable[[], Tensor], Callable[[], Tensor]]:
    """One product of full-range values, by the kernel and in float32."""
    signs = torch.randint(2, (1024, 512), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    signs[0] = 1  # The sum that overflows first.
    inputs, levels = signs[:64].clone(), kernel.weight_levels
    multiply = kernel.prepare((signs * levels).to(torch.int8), torch.full((1024,), 1 / levels))
    return lambda: multiply(inputs), lambda: inputs @ signs.T


def is_right(kernel: Kernel) -> bool:
    try:
        ours, plain = _trial(kernel)
        return torch.allclose(ours(), plain(), atol=4)
    except (AttributeError, RuntimeError):
        return False


def _is_quick(kernel: Kernel) -> bool:
    """The margin keeps a busy machine from choosing differently from one start to the next."""
    ours, plain = map(_seconds, _trial(kernel))
    return ours < 2 * plain


def _seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
