"""A decode step's attention for sequences that share a prompt: its keys are read once, for all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import attention
from .backbone import Geometry
from .cache import common_prefix_length
from .work import Work

# Every row meets every sibling's own slots, masked. Past this many for each shared slot, that costs more.
_MAX_OWN_SHARE = 1.5


class SiblingReader:
    def __init__(self, geometry: Geometry, batch: Sequence[Work], num_shared: int) -> None:
        self._geometry, self._num_shared = geometry, num_shared
        self._caches = [work.cache for work in batch]
        self._sizes = [len(work.positions) for work in batch]
        own = [pad(work.ancestry(), (work.cache.num_slots - num_shared, 0), value=True) for work in batch]
        visible = pad(torch.block_diag(*own), (num_shared, 0), value=True)  # [T, shared + own slots]
        self._bias = attention.bias_of(visible, geometry)

    @classmethod
    def of(cls, geometry: Geometry, batch: Sequence[Work]) -> "SiblingReader | None":
        """None unless it pays, and every slot is plain: not evicted from, and under no sliding window."""
        first = batch[0].cache
        if len(batch) < 2 or geometry.device.type != "cpu" or any(geometry.windows):
            return None
        for work in batch:
            if (
                len(work.known) > 1
                or work.gap
                or work.cache.positions is not None
                or work.cache.tag != first.tag
            ):
                return None
        num_shared = min(common_prefix_length(first.tokens, work.cache.tokens) for work in batch[1:])
        num_own = sum(work.cache.num_slots - num_shared + len(work.positions) for work in batch)
        return cls(geometry, batch, num_shared) if num_own <= _MAX_OWN_SHARE * num_shared else None

    def attend(self, layer: int, query: Tensor, entries: Tensor) -> Tensor:
        """Store `entries` [2,1,Hkv,T,D] and answer `query` [1,H,T,D] in the same shape."""
        geometry, shared = self._geometry, self._num_shared
        parts = [self._caches[0].layers[layer].narrow(3, 0, shared)]
        for cache, size, new in zip(self._caches, self._sizes, entries.split(self._sizes, 3), strict=True):
            stored = cache.layers[layer]
            stored.narrow(3, cache.num_slots, size).copy_(new)
            parts.append(stored.narrow(3, shared, cache.num_slots + size - shared))
        return attention.attend(query, torch.cat(parts, 3), self._bias, geometry, layer)
