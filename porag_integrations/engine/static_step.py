"""A decode step of fixed shapes over the arena, replayed as a CUDA graph.

Shapes are rounded up, and each (rows, width, slots) bucket is checked against the packed step when it first
runs.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from . import attention
from .arena import Arena
from .backbone import Backbone
from .drafts import MAX_DRAFT_TOKENS
from .graphs import CAPTURING, CudaRecorder, can_capture
from .packed_step import run_packed
from .work import Outcome, Work

_SLOT_BLOCK = 256
_MAX_BUCKETS = 128
_STEPS_BEFORE_RETRY = 1000  # Memory that ran out may have come back since.

Outputs = tuple[Tensor, Tensor, Tensor]  # logits [B,W,V], queries [B,W,L,H,D], hidden [B,L,W,d]
# Turns a function of fixed tensors into something that replays it.
Recorder = Callable[[Callable[[], Outputs]], Callable[[], Outputs]]


@dataclass
class _Bucket:
    inputs: Tensor  # [B,W,4+W]: token, position, used slots, own slot, then the row of the ancestry mask
    replay: Callable[[], Outputs]


class StaticStep:
    def __init__(self, backbone: Backbone, new_recorder: Callable[[], Recorder] = CudaRecorder) -> None:
        self.enabled = can_capture(backbone)
        self.arena = Arena(backbone.geometry)
        self._backbone = backbone
        self._new_recorder = new_recorder
        self._recorder = new_recorder()
        self._buckets: dict[tuple[int, int, int], _Bucket] = {}
        self._outputs: dict[int, list[Tensor]] = {}  # By rows x width, for all the buckets of that size.
        self._weights: Hashable = None
        self._too_large = math.inf  # The fewest rows x slots for which memory ran out.
        self._steps_to_retry = 0

    def select(self, batch: Sequence[Work]) -> list[Work]:
        """The part of a batch that a graph can run."""
        slides = any(self._backbone.geometry.windows)
        decoding = [
            work
            for work in batch
            if work.samples
            and len(work.known) == 1
            and not work.cache.has_holes  # These two need a mask for every head.
            and not (slides and work.cache.positions is not None)
        ]
        self._steps_to_retry -= 1
        if not self.enabled or not decoding:
            return []
        num_slots = self._row_length(decoding)
        if self._steps_to_retry > 0 and _round_up(len(decoding)) * num_slots >= self._too_large:
            return []
        return [work for work in decoding if num_slots <= _longest_row(work)]

    def run(self, batch: Sequence[Work]) -> list[Outcome]:
        num_rows, num_slots = _round_up(len(batch)), self._row_length(batch)
        shape = (num_rows, _round_up(max(len(work.positions) for work in batch)), num_slots)
        # A graph holds one adapter's path, and the addresses of the weights and the arena.
        weights = batch[-1].sequence.weights_stamp
        is_full = shape not in self._buckets and len(self._buckets) >= _MAX_BUCKETS
        if weights != self._weights or is_full or not self.arena.fits(num_rows, num_slots):
            self._drop_graphs()
            self._weights = weights

        expected = None if shape in self._buckets else run_packed(self._backbone, batch)
        try:
            outcomes = self._replay(batch, shape)
            if expected is None or all(map(_agree, outcomes, expected)):
                return outcomes
            problem, self.enabled = "its logits differ from the plain step's", False
        except torch.OutOfMemoryError:
            problem = "too little memory for this batch"
            self._too_large, self._steps_to_retry = num_rows * num_slots, _STEPS_BEFORE_RETRY
        except RuntimeError as error:  # Capture failed.
            problem, self.enabled = str(error).partition("\n")[0], False
        warnings.warn(f"Decoding without CUDA graphs: {problem}.", stacklevel=2)
        self._free()
        return run_packed(self._backbone, batch)

    def pause(self) -> bool:
        """Do without the graphs and the arena for a while. Returns whether they held any memory."""
        had_memory = len(self.arena.block) > 0
        self._too_large, self._steps_to_retry = 0, _STEPS_BEFORE_RETRY
        self._free()
        return had_memory

    def _free(self) -> None:
        self._drop_graphs()
        self.arena.free()

    def _drop_graphs(self) -> None:
        with CAPTURING:
            self._buckets, self._outputs, self._recorder = {}, {}, self._new_recorder()

    def _row_length(self, batch: Sequence[Work]) -> int:
        """A change moves every cache, so the present length stays for as long as it serves."""
        needed = max(work.cache.num_slots + len(work.positions) for work in batch)
        limit = min(map(_longest_row, batch))
        is_seated = any(self.arena.holds(work.cache) for work in batch)
        if is_seated and needed <= self.arena.num_slots <= min(limit, 4 * needed):
            return self.arena.num_slots
        roomy = max(_round_up(needed), _SLOT_BLOCK)
        return roomy if roomy <= limit else math.ceil(needed / _SLOT_BLOCK) * _SLOT_BLOCK

    def _replay(self, batch: Sequence[Work], shape: tuple[int, int, int]) -> list[Outcome]:
        num_rows, width, num_slots = shape
        rows = self.arena.seat([work.cache for work in batch], num_rows, num_slots)
        # A padding token writes to the spare slot.
        table = [[[0, 0, 0, num_slots] + [0] * width] * width for _ in range(num_rows)]
        for row, work in zip(rows, batch, strict=True):
            table[row][: len(work.positions)] = _token_inputs(work, width)
        inputs, device = torch.tensor(table), self._backbone.device
        with (
            self._backbone.engaged(hidden=True),
            torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
        ):
            if shape not in self._buckets:
                # Recorded on other tokens, so that a replay that does nothing fails the check.
                fixed = inputs.to(device, copy=True)
                fixed[..., 0] = fixed[..., 0] == 0
                arena, num_tokens = self.arena.rows(num_rows), num_rows * width
                if num_tokens not in self._outputs:
                    self._outputs[num_tokens] = [output.flatten() for output in self._compute(fixed, arena)]
                compute = partial(self._compute_into, fixed, arena, self._outputs[num_tokens])
                self._buckets[shape] = _Bucket(fixed, self._recorder(compute))
            bucket = self._buckets[shape]
            bucket.inputs.copy_(inputs)
            logits, queries, hidden = bucket.replay()

        outcomes = []
        for row, work in zip(rows, batch, strict=True):
            size = len(work.positions)
            tapped = queries[row, size - work.num_tapped : size]
            outcomes.append(Outcome(logits[row, :size], tapped, hidden[row, :, :size]))
        return outcomes

    def _compute_into(self, inputs: Tensor, arena: Tensor, buffers: list[Tensor]) -> Outputs:
        """Otherwise each graph would keep outputs of its own."""
        pairs = zip(buffers, self._compute(inputs, arena), strict=True)
        logits, queries, hidden = (buffer.view(output.shape).copy_(output) for buffer, output in pairs)
        return logits, queries, hidden

    def _compute(self, inputs: Tensor, arena: Tensor) -> Outputs:
        """The recorded part: no branch on a value, and no copy to the host."""
        geometry = self._backbone.geometry
        tokens, positions, used, own_slots = inputs[..., :4].unbind(-1)
        num_slots = arena.shape[4] - 1
        # FlashAttention takes each row's length in place of a mask, which is enough without a draft.
        flash = self._backbone.flash if inputs.shape[1] == 1 else None
        lengths = (used[:, 0] + 1).int()
        biases = {window: self._bias(inputs, num_slots, window) for window in dict.fromkeys(geometry.windows)}
        queries = []

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            queries.append(query.transpose(1, 2))
            entries, window = torch.stack((key, value), 1), geometry.windows[layer]
            arena[:, layer].scatter_(3, own_slots[:, None, None, :, None].expand_as(entries), entries)
            stored = arena[:, layer, :, :, :num_slots].transpose(0, 1)
            if flash is not None:
                scale = geometry.scalings[layer]
                return attention.by_flash(flash, query, stored, scale, window, cache_seqlens=lengths)
            return attention.attend(query, stored, biases[window], geometry, layer).transpose(1, 2)

        logits, hidden = self._backbone.forward(tokens, positions, 0, attend)
        return logits, torch.stack(queries, 2), torch.stack(hidden, 1)

    def _bias(self, inputs: Tensor, num_slots: int, window: int | None) -> Tensor:
        """An additive mask, [B,1,G*W,slots]."""
        _, positions, used, own_slots = inputs[..., :4].unbind(-1)
        slots = torch.arange(num_slots + 1, device=inputs.device)
        new, old = inputs[..., 4:] > 0, slots < used[..., None]
        if window is not None:
            oldest = positions[..., None] - window
            new, old = new & (positions[:, None] > oldest), old & (slots > oldest)
        visible = old.scatter(2, own_slots[:, None].expand_as(new), new)
        visible[..., 0] |= own_slots == num_slots  # A padding token needs a slot too, for its softmax.
        return attention.bias_of(visible[..., :num_slots], self._backbone.geometry)[:, None]


def _token_inputs(work: Work, width: int) -> list[list[int]]:
    """A line of `_Bucket.inputs` for each token."""
    used, lines = work.cache.num_slots, []
    ancestry = [[1] + [0] * (width - 1)]
    for node, parent in enumerate(work.guesses.parents, 1):
        ancestry.append(list(ancestry[parent + 1]))
        ancestry[node][node] = 1
    for index, (token, position) in enumerate(zip(work.tokens, work.positions, strict=True)):
        lines.append([token, position, used, used + index, *ancestry[index]])
    return lines


def _longest_row(work: Work) -> float:
    """A row counts as its sequence's cache, so under a budget it may pass the next cut only by rounding."""
    if work.evicts_at is None:
        return math.inf
    return work.cache.num_slots + work.evicts_at - len(work.cache.tokens) + MAX_DRAFT_TOKENS + _SLOT_BLOCK


def _round_up(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _agree(found: Outcome, expected: Outcome) -> bool:
    """Loose enough for half precision through other kernels; a wrong mask or a stale input is far off."""
    new, old = found.logits.float(), expected.logits.float()
    if not old.isfinite().all():  # That request fails, but the graph is not to blame.
        return True
    tolerance = 1e-3 if expected.logits.dtype == torch.float32 else 0.1
    return bool((new - old).norm() <= tolerance * old.norm())
