"""How many entries stay (eq. 26-28), which are protected, and at which positions the cache is cut.

Cuts fall at positions fixed by the prompt alone, so batching and speculation cannot change the result.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ..engine import tap
from ..engine.cache import HOLE, KVCache
from ..errors import PoragError
from ..validation import Checked, Share, Weight
from .scorers import Critic, Latest, LayerView, Random, Scorer, SnapKV

_PREFILL_BLOCK = 256
_DECODE_BLOCK = 64
_SINK_TOKENS = 4
_LATEST_TOKENS = 32
_MAX_PROTECTED_SHARE = 2 / 3  # The rest of the budget always goes by score.
_MAX_WEIGHTS_AT_ONCE = 1 << 24  # Of attention, in float32: it bounds the memory that scoring takes.


def memory_in_use(device: torch.device | None = None) -> float:
    """The share of this GPU's memory, or else of the machine's, that is taken."""
    if device is not None and device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        # torch keeps the blocks that it has freed, and they are ours to use again.
        free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return 1 - free / total
    try:
        return 1 - os.sysconf("SC_AVPHYS_PAGES") / os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        raise PoragError(
            "This platform does not report its memory: give Retention a memory function."
        ) from None


@dataclass(frozen=True)
class Retention(Checked):
    """With `pressure` (eq. 28's alpha), `kv_compression` grows with `memory()`, up to `max_compression`."""

    scorer: Scorer = field(default_factory=Critic)
    min_tokens: Annotated[int, Field(ge=64)] = 128  # m: `kv_compression` never keeps fewer.
    during_prefill: bool = True  # If false, the prompt is cut once, whole, and peak memory does not fall.
    pressure: Weight = 0.0
    max_compression: Share = 0.9
    memory: Callable[[], float] = memory_in_use

    def plan(
        self,
        tokens: Sequence[int],
        budget: int | None,
        compression: float | None,
        protected: Sequence[tuple[int, int]],
    ) -> "EvictionPlan | None":
        """`protected` holds ranges of positions, the most important first."""
        compression = compression or 0.0
        if budget is None and compression == 0 and not self.pressure:
            return None
        window = getattr(self.scorer, "window", 0)
        tail = tuple(tokens[-window:]) if window else ()
        return EvictionPlan(self, budget or math.inf, compression, len(tokens), tail, tuple(protected))


@dataclass(frozen=True)
class EvictionPlan:
    """A `Retention` applied to one prompt."""

    retention: Retention
    budget: float
    compression: float
    prompt_length: int
    tail: tuple[int, ...]  # The prompt's last tokens: usually the question.
    protected: tuple[tuple[int, int], ...]

    @property
    def window(self) -> int:
        return max(len(self.tail), 1)

    def on(self, device: torch.device) -> "EvictionPlan | None":
        """Eq. 28, by the memory of the model's device."""
        retention, compression = self.retention, self.compression
        if retention.pressure:
            in_use = memory_in_use(device) if retention.memory is memory_in_use else retention.memory()
            raised = min(compression + retention.pressure * in_use, retention.max_compression)
            compression = max(compression, raised)
        if self.budget == math.inf and compression == 0:
            return None
        return replace(self, compression=compression)

    def num_kept(self, num_tokens: int) -> int:
        """Eq. 26, with the ratio applied to all tokens seen and to the whole prompt from the start."""
        if self.compression == 0:
            return int(self.budget)
        by_ratio = math.floor((1 - self.compression) * max(num_tokens, self.prompt_length))
        return int(min(self.budget, max(self.retention.min_tokens, by_ratio)))

    def next_stop(self, num_tokens: int) -> int:
        after, last = max(num_tokens, self.num_kept(0)), self.prompt_length - 1
        if after >= last:
            return last + ((after - last) // _DECODE_BLOCK + 1) * _DECODE_BLOCK
        stop = (after // _PREFILL_BLOCK + 1) * _PREFILL_BLOCK
        # A stop inside the tail would split the window, and the next is only a few tokens away.
        return stop if self.retention.during_prefill and stop <= last - self.window else last

    def probes(self, num_tokens: int) -> tuple[list[int], int]:
        """The question comes last, so earlier chunks are scored by running it ahead, at its positions."""
        first = self.prompt_length - len(self.tail)
        return (list(self.tail), first) if num_tokens <= first else ([], first)

    def evict(self, cache: KVCache, probe_queries: Tensor | None) -> None:
        num_tokens = len(cache.tokens)
        if cache.num_slots <= (num_kept := self.num_kept(num_tokens)):
            return
        if probe_queries is not None:
            queries, first = probe_queries, self.prompt_length - len(self.tail)
        else:
            first = num_tokens - min(self.window, len(cache.queries))
            queries = tap.recent_queries(cache, first, num_tokens)
        is_protected = self._protection(num_tokens, num_kept).to(queries.device)
        chosen: dict[int, Tensor] = {}
        for layers in self._groups(cache, queries.shape[2]):
            if len(layers) == 1:
                view = LayerView(cache, layers[0], queries[layers[0]], first)
            else:
                view = LayerView(cache.as_one_layer(layers), 0, queries[layers].flatten(0, 1), first)
            scores = self.retention.scorer.score(view).masked_fill(is_protected[view.positions], torch.inf)
            useless = view.positions == HOLE
            if (window := cache.geometry.windows[layers[0]]) is not None:
                useless |= view.positions <= num_tokens - window
            # Stable and reversed, so that ties go to the later token on every device.
            order = scores.masked_fill(useless, -torch.inf).argsort(stable=True)
            kept = order[:, -num_kept:].sort().values  # eq. 27
            chosen.update(zip(layers, kept.chunk(len(layers)), strict=True))
        cache.keep(torch.stack([chosen[layer] for layer in sorted(chosen)]))

    def _groups(self, cache: KVCache, num_queries: int) -> list[list[int]]:
        """The layers to score in one go. That spares a GPU thousands of small operations."""
        geometry, size = cache.geometry, 1
        treats_heads_alike = type(self.retention.scorer) in (Critic, SnapKV, Latest)
        if treats_heads_alike and not geometry.on_host:
            size = max(_MAX_WEIGHTS_AT_ONCE // (geometry.num_heads * num_queries * cache.num_slots), 1)
        alike: dict[tuple[float, int | None], list[int]] = {}
        for layer, kind in enumerate(zip(geometry.scalings, geometry.windows, strict=True)):
            alike.setdefault(kind, []).append(layer)
        return [layers[n : n + size] for layers in alike.values() for n in range(0, len(layers), size)]

    def _protection(self, num_tokens: int, num_kept: int) -> Tensor:
        """By position. Each range is protected if it still fits."""
        marked = torch.zeros(num_tokens, dtype=torch.bool)
        marked[:_SINK_TOKENS] = marked[-_LATEST_TOKENS:] = True
        for start, end in self.protected:
            if marked.sum() + end - start - marked[start:end].sum() <= _MAX_PROTECTED_SHARE * num_kept:
                marked[start:end] = True
        return marked


EVICTIONS = {
    "critic": Retention(),
    "snapkv": Retention(SnapKV()),
    "latest": Retention(Latest()),
    "random": Retention(Random()),
}
