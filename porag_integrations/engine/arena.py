"""One block of memory whose rows hold the decoding sequences' caches, at the fixed addresses of a CUDA graph.

A cache *moves* into a row: its layers become views of it, so no second copy has to be kept up to date. It
stays, even while paused or finished, until the row is needed. The block can be cut into rows of any length,
so it is replaced, and the graphs with it, only when it is too small in all.
"""

import math
import weakref
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from .backbone import Geometry
from .cache import KVCache
from .drafts import MAX_DRAFT_TOKENS

_STEP_SLOTS = MAX_DRAFT_TOKENS + 1  # A cache that is moved out may be about to decode.


class Arena:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._forget()

    def free(self) -> None:
        """Move the caches out. If memory does not allow that, the block goes when the last of them does."""
        with suppress(torch.OutOfMemoryError):
            for cache in list(self._tenants.values()):
                if self.holds(cache):
                    cache.resize(cache.capacity)
        self._forget()

    def _forget(self) -> None:
        self.block = torch.empty(0)
        self.num_slots = 0
        self._tenants: weakref.WeakValueDictionary[int, KVCache] = weakref.WeakValueDictionary()

    def rows(self, num_rows: int) -> Tensor:
        """[rows,L,2,Hkv,slots+1,D]. Padding tokens write to the last slot, which nothing reads."""
        shape = self._shape(num_rows, self.num_slots)
        return self.block[: math.prod(shape)].view(shape)

    def fits(self, num_rows: int, num_slots: int) -> bool:
        return math.prod(self._shape(num_rows, num_slots)) <= len(self.block)

    def holds(self, cache: KVCache) -> bool:
        return cache.row is not None and self._tenants.get(cache.row) is cache

    def seat(self, caches: Sequence[KVCache], num_rows: int, num_slots: int) -> list[int]:
        """Bring the caches into the first `num_rows` rows of this length, and return the row of each."""
        if num_slots != self.num_slots or not self.fits(num_rows, num_slots):
            self._lay_out(num_rows, num_slots)
        seats = {cache: cache.row for cache in caches if self.holds(cache)}
        rows = {cache: row for cache, row in seats.items() if row is not None and row < num_rows}
        for cache in caches:
            if cache not in rows:
                rows[cache] = min(set(range(num_rows)) - set(rows.values()), key=self._is_taken)
                self._move_in(cache, rows[cache])
        return [rows[cache] for cache in caches]

    def _lay_out(self, num_rows: int, num_slots: int) -> None:
        for row in list(self._tenants):
            self._vacate(row)
        if not self.fits(num_rows, num_slots):
            self._forget()
            size, geometry = math.prod(self._shape(num_rows, num_slots)), self._geometry
            self.block = torch.zeros(size, dtype=geometry.dtype, device=geometry.device)
        self.num_slots = num_slots

    def _move_in(self, cache: KVCache, row: int) -> None:
        self._vacate(row)
        # A mask does not hide a NaN, so nothing of the last tenant may stay.
        layers = self.rows(row + 1)[row].zero_()[:, :, None, :, : self.num_slots]
        self._tenants[row] = cache
        cache.move_to(list(layers), row)

    def _is_taken(self, row: int) -> bool:
        tenant = self._tenants.get(row)
        return tenant is not None and tenant.row == row

    def _vacate(self, row: int) -> None:
        tenant = self._tenants.get(row)
        if tenant is not None and tenant.row == row:
            tenant.resize(min(tenant.num_slots + _STEP_SLOTS, tenant.capacity))

    def _shape(self, num_rows: int, num_slots: int) -> tuple[int, ...]:
        geometry = self._geometry
        return num_rows, geometry.num_layers, 2, geometry.num_kv_heads, num_slots + 1, geometry.head_dim
