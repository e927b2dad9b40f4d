"""A decode step of fixed shapes, replayed as a CUDA graph.

A graph needs fixed addresses, so the running sequences' caches are mirrored into the rows of one arena. Each
row starts with scratch slots for the step's own tokens; the mirrored slots follow. Shapes are rounded up to
powers of two, and each (batch, width, slots) bucket is checked against the packed step when it first runs.
"""

import math
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import attention
from .backbone import Backbone
from .cache import KVCache
from .drafts import MAX_DRAFT_TOKENS
from .packed_step import run_packed
from .work import Outcome, Work

_SCRATCH = MAX_DRAFT_TOKENS + 1
_MIN_SLOTS = 256
_MAX_BUCKETS = 48

Outputs = tuple[Tensor, Tensor, Tensor]  # logits [B,W,V], queries [L,B,H,W,D], hidden [L,B,W,d]
# Turns a function of fixed tensors into something that replays it.
Recorder = Callable[[Callable[[], Outputs]], Callable[[], Outputs]]


def record_cuda_graph(compute: Callable[[], Outputs]) -> Callable[[], Outputs]:
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    side.wait_stream(main)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):  # Also puts the stream back after a failed capture, which `graph` does not.
        compute()  # Lazy initialisation must not be captured.
        # Other threads may be running the embedder on this device.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            outputs = compute()
    main.wait_stream(side)

    def replay() -> Outputs:
        graph.replay()
        return outputs

    return replay


@dataclass
class _Bucket:
    inputs: Tensor  # [B,W,3+W]: token, position, used slots, then the row of the ancestry mask
    replay: Callable[[], Outputs]


class StaticStep:
    def __init__(self, backbone: Backbone, recorder: Recorder = record_cuda_graph) -> None:
        self.enabled = backbone.rope_switch is None  # LongRoPE branches on the values of positions.
        self._backbone = backbone
        self._recorder = recorder
        self._arena = torch.empty(0, 0, 0, 0, 0, 0)  # [L,2,rows,Hkv,scratch+slots,D]
        self._seated: list[weakref.ref[KVCache]] = []
        self._buckets: dict[tuple[int, int, int], _Bucket] = {}
        self._weights: Hashable = None
        self._too_large = math.inf  # The fewest rows x slots for which memory ran out.

    def accepts(self, batch: Sequence[Work]) -> bool:
        slides = any(self._backbone.geometry.windows)
        return self.enabled and all(
            work.samples
            and len(work.known) == 1
            and not work.cache.has_holes  # These two need a mask for every head.
            and not (slides and work.cache.positions is not None)
            for work in batch
        )

    def run(self, batch: Sequence[Work]) -> list[Outcome]:
        width = _round_up(max(len(work.positions) for work in batch))
        num_slots = max(_round_up(max(work.cache.num_slots for work in batch) + width), _MIN_SLOTS)
        shape = (_round_up(len(batch)), width, num_slots)
        if shape[0] * num_slots >= self._too_large:
            return run_packed(self._backbone, batch)
        if (
            weights := batch[-1].sequence.weights_stamp
        ) != self._weights:  # A graph holds one adapter's path.
            self._buckets, self._weights = {}, weights
        if shape in self._buckets:
            return self._replay(batch, shape)

        expected = run_packed(self._backbone, batch)
        try:
            outcomes = self._replay(batch, shape)
            if all(_agree(new.logits, old.logits) for new, old in zip(outcomes, expected, strict=True)):
                return outcomes
            problem = "its logits differ from the plain step's"
        except torch.OutOfMemoryError:
            problem, self._too_large = "too little memory for this batch", shape[0] * num_slots
        except RuntimeError as error:  # Capture failed.
            problem = str(error).partition("\n")[0]
        warnings.warn(f"Decoding without CUDA graphs: {problem}.", stacklevel=2)
        self.enabled = self._too_large == shape[0] * num_slots
        self._free()
        return run_packed(self._backbone, batch)

    def _free(self) -> None:
        self._buckets, self._seated, self._arena = {}, [], torch.empty(0, 0, 0, 0, 0, 0)

    def _replay(self, batch: Sequence[Work], shape: tuple[int, int, int]) -> list[Outcome]:
        num_rows, width, num_slots = shape
        self._mirror(batch, num_rows, num_slots)
        inputs = torch.zeros(num_rows, width, 3 + width, dtype=torch.long)
        inputs[:, :, 3:] = torch.eye(width)  # A padding token sees itself, so its softmax is defined.
        for row, work in enumerate(batch):
            size = len(work.positions)
            inputs[row, :size, :3] = torch.tensor(
                [work.tokens, work.positions, [work.cache.num_slots] * size]
            ).T
            inputs[row, :size, 3 : 3 + size] = work.ancestry()
        device = self._backbone.device
        with (
            self._backbone.engaged(hidden=True),
            torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
        ):
            if shape not in self._buckets:
                if len(self._buckets) >= _MAX_BUCKETS:
                    del self._buckets[next(iter(self._buckets))]
                # Recorded on other tokens, so that a replay that does nothing fails the check.
                fixed = inputs.to(device, copy=True)
                fixed[..., 0] = fixed[..., 0] == 0
                self._buckets[shape] = _Bucket(
                    fixed, self._recorder(partial(self._compute, fixed, num_slots))
                )
            bucket = self._buckets[shape]
            bucket.inputs.copy_(inputs)
            logits, queries, hidden = bucket.replay()

        outcomes = []
        for row, work in enumerate(batch):
            cache, size = work.cache, len(work.positions)
            entries = self._arena[:, :, row : row + 1, :, :size]
            self._arena[:, :, row : row + 1].narrow(4, _SCRATCH + cache.num_slots, size).copy_(entries)
            for stored, new in zip(cache.layers, entries, strict=True):
                stored.narrow(3, cache.num_slots, size).copy_(new)
            cache.num_mirrored = cache.num_slots + size
            tapped = queries[:, row, :, size - work.num_tapped : size].permute(2, 0, 1, 3)
            outcomes.append(Outcome(logits[row, :size], tapped, hidden[:, row, :size]))
        return outcomes

    def _mirror(self, batch: Sequence[Work], num_rows: int, num_slots: int) -> None:
        geometry = self._backbone.geometry
        rows, slots = max(num_rows, self._arena.shape[2]), max(_SCRATCH + num_slots, self._arena.shape[4])
        if (rows, slots) != (self._arena.shape[2], self._arena.shape[4]):
            self._free()
            if rows * slots > 4 * num_rows * (_SCRATCH + num_slots):  # Not the widest batch x the longest.
                rows, slots = num_rows, _SCRATCH + num_slots
            shape = (geometry.num_layers, 2, rows, geometry.num_kv_heads, slots, geometry.head_dim)
            self._arena = torch.zeros(shape, dtype=geometry.dtype, device=geometry.device)
        for row, work in enumerate(batch):
            cache = work.cache
            seated = row < len(self._seated) and self._seated[row]() is cache
            start = min(cache.num_mirrored, cache.num_slots) if seated else 0
            if start < cache.num_slots:
                mirrors = self._arena[:, :, row : row + 1, :, _SCRATCH + start : _SCRATCH + cache.num_slots]
                for mirror, stored in zip(mirrors, cache.layers, strict=True):
                    mirror.copy_(stored[..., start : cache.num_slots, :])
        self._seated = [weakref.ref(work.cache) for work in batch]

    def _compute(self, inputs: Tensor, num_slots: int) -> Outputs:
        """The recorded part: no branch on a value, and no copy to the host."""
        geometry = self._backbone.geometry
        num_rows, width = inputs.shape[:2]
        tokens, positions, used, ancestry = (
            inputs[..., 0],
            inputs[..., 1],
            inputs[..., 2:3],
            inputs[..., 3:] > 0,
        )
        slots = torch.arange(num_slots, device=inputs.device)
        biases = {}
        for window in dict.fromkeys(geometry.windows):
            new, old = ancestry, slots < used
            if window is not None:
                oldest = positions[..., None] - window
                new, old = new & (positions[:, None] > oldest), old & (slots > oldest)
            visible = torch.cat((pad(new, (0, _SCRATCH - width)), old), -1)
            biases[window] = attention.bias_of(visible, geometry)[:, None]
        queries = []

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            queries.append(query)
            stored = self._arena[layer, :, :num_rows, :, : _SCRATCH + num_slots]
            stored[0, :, :, :width] = key
            stored[1, :, :, :width] = value
            return attention.attend(
                query, stored, biases[geometry.windows[layer]], geometry, layer
            ).transpose(1, 2)

        logits, hidden = self._backbone.forward(tokens, positions, 0, attend)
        return logits, torch.stack(queries), torch.stack(hidden)


def _round_up(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _agree(found: Tensor, expected: Tensor) -> bool:
    """Loose enough for half precision through other kernels; a wrong mask or a stale input is far off."""
    tolerance = 1e-3 if expected.dtype == torch.float32 else 0.1
    return bool((found.float() - expected.float()).norm() <= tolerance * expected.float().norm())
