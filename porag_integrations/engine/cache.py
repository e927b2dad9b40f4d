"""The keys and values of one sequence.

A token's *position* is its place in the text and never changes. Its *slot* is where it sits in the
tensors: the same number until something is evicted, and after that a different one in every head.
"""

import threading
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .backbone import Geometry
from .meter import Meter

TAP_LENGTH = 96  # Queries kept: more than ATLAS's longest span or CRITIC's window.
HOLE = -1  # The position of a slot that a rollback emptied in some heads but not in all.


class KVCache:
    def __init__(self, geometry: Geometry, meter: Meter, tag: Hashable = None, pooling: float | None = None):
        self.geometry = geometry
        self.meter = meter
        self.tag = tag  # Caches with different tags hold different keys for the same tokens.
        self.pooling = pooling  # The temperature of eq. 25, or None to keep no hidden states.
        self.layers = [self._empty(0) for _ in range(geometry.num_layers)]  # each [2,1,Hkv,capacity,D]
        self.capacity = 0
        self.num_slots = 0
        self.tokens: list[int] = []  # Every token seen, evicted or not.
        self.positions: Tensor | None = None  # [L,Hkv,capacity]; None while slot == position
        self.has_holes = False
        self.pooled: list[Tensor] = []  # By position: eq. 24's vector, [d]
        self.queries: deque[Tensor] = deque(maxlen=TAP_LENGTH)  # Of the latest positions, each [L,H,D]
        self.row: int | None = None  # Of the CUDA graphs' arena, if the layers are views of it.
        self.staying = threading.Lock()  # The arena moves paused caches too, while their owners read them.

    @property
    def num_bytes(self) -> int:
        return sum(layer.nbytes for layer in self.layers)

    def resize(self, capacity: int) -> None:
        """Reallocate a layer at a time, so that two whole caches never exist at once."""
        assert capacity >= self.num_slots
        if self.row is not None:
            self.move_to([self._empty(capacity) for _ in self.layers], None)
            return
        self._resize_positions(capacity)
        self.capacity = min(capacity, self.capacity)  # Stays true if an allocation fails below.
        for index, old in enumerate(self.layers):
            new = self._empty(capacity)
            new[..., : self.num_slots, :] = old[..., : self.num_slots, :]
            self.layers[index] = new
            self.meter.allocate(new.nbytes - old.nbytes)
        self.capacity = capacity

    def move_to(self, layers: list[Tensor], row: int | None) -> None:
        """Into or out of the arena. Both places are taken for a moment, and the meter is told so."""
        capacity = layers[0].shape[3]
        with self.staying:
            for new, old in zip(layers, self.layers, strict=True):
                new[..., : self.num_slots, :] = old[..., : self.num_slots, :]
            self._resize_positions(capacity)
            num_freed = self.num_bytes
            self.layers, self.capacity, self.row = layers, capacity, row
        self.meter.allocate(self.num_bytes)
        self.meter.allocate(-num_freed)

    def as_one_layer(self, layers: list[int]) -> "KVCache":
        """A copy of layers with the same scaling and window, laid side by side as the heads of one."""
        geometry, first = self.geometry, layers[0]
        merged = KVCache(
            replace(
                geometry,
                num_heads=geometry.num_heads * len(layers),
                num_kv_heads=geometry.num_kv_heads * len(layers),
                scalings=(geometry.scalings[first],),
                windows=(geometry.windows[first],),
            ),
            Meter(),
        )
        merged.layers = [torch.cat([self.layers[layer] for layer in layers], 2)]
        merged.tokens, merged.num_slots = self.tokens, self.num_slots
        if self.positions is not None:
            merged.positions = self.positions[layers].flatten(0, 1)[None]
        return merged

    def copy_prefix(self, source: "KVCache", num_tokens: int) -> None:
        """Become a fork of `source`'s first tokens. An evicted source can only be copied whole."""
        whole = num_tokens == len(source.tokens)
        assert not self.tokens and (whole or source.positions is None)
        num_slots = source.num_slots if whole else num_tokens
        if num_slots > self.capacity:
            self.resize(num_slots)
        for mine, theirs in zip(self.layers, source.layers, strict=True):
            mine[..., :num_slots, :] = theirs[..., :num_slots, :]
        self.num_slots, self.tokens, self.has_holes = num_slots, source.tokens[:num_tokens], source.has_holes
        if source.positions is not None:
            self._set_positions(source.positions[..., :num_slots])
        if self.pooling is not None:
            self.pooled = source.pooled[:num_tokens]
        if whole:
            self.queries.extend(source.queries)

    def commit(self, tokens: Sequence[int], first_slot: int) -> None:
        """Accept tokens whose keys a forward pass wrote from `first_slot` on."""
        start, end = self.num_slots, self.num_slots + len(tokens)
        if first_slot != start:  # An accepted node of a tree draft, behind rejected siblings.
            for layer in self.layers:
                layer[..., start:end, :] = layer[..., first_slot : first_slot + len(tokens), :]
        if self.positions is not None:
            first, device = len(self.tokens), self.geometry.device
            self.positions[..., start:end] = torch.arange(first, first + len(tokens), device=device)
        self.tokens.extend(tokens)
        self.num_slots = end

    def truncate(self, num_tokens: int) -> None:
        """Roll back to the first `num_tokens` positions."""
        for _ in range(min(len(self.tokens) - num_tokens, len(self.queries))):
            self.queries.pop()
        del self.tokens[num_tokens:], self.pooled[num_tokens:]
        if self.positions is None:
            self.num_slots = len(self.tokens)
        else:
            used = self.positions[..., : self.num_slots]
            used.masked_fill_(used >= num_tokens, HOLE)
            filled = (used != HOLE).flatten(0, 1).any(0).nonzero()
            self.num_slots = int(filled[-1]) + 1 if len(filled) else 0
            self.has_holes = bool((used[..., : self.num_slots] == HOLE).any())

    def keep(self, slots: Tensor) -> None:
        """Compact to the given slots, [L,Hkv,n], each row in ascending order."""
        num_kept = slots.shape[-1]
        indices = slots[:, None, None, :, :, None].expand(-1, 2, 1, -1, -1, self.geometry.head_dim)
        for layer, index in zip(self.layers, indices, strict=True):
            layer[..., :num_kept, :] = layer.gather(3, index)
        kept = self.slot_positions().gather(2, slots)
        self.meter.evicted_tokens += self.num_slots - num_kept
        self.num_slots = num_kept
        self.has_holes = bool((kept == HOLE).any())
        self._set_positions(kept)

    def slot_positions(self) -> Tensor:
        """The position in each used slot, [L,Hkv,slots]."""
        if self.positions is not None:
            return self.positions[..., : self.num_slots]
        geometry = self.geometry
        return torch.arange(self.num_slots, device=geometry.device).expand(
            geometry.num_layers, geometry.num_kv_heads, -1
        )

    def hand_over(self, meter: Meter) -> None:
        """Charge this cache's memory to another owner."""
        self.meter.allocate(-self.num_bytes)
        self.meter = meter
        meter.allocate(self.num_bytes)

    def _resize_positions(self, capacity: int) -> None:
        if self.positions is not None:
            growth = capacity - self.positions.shape[-1]
            self.positions = torch.nn.functional.pad(self.positions, (0, growth), value=HOLE)

    def _set_positions(self, used: Tensor) -> None:
        self.positions = torch.nn.functional.pad(used, (0, self.capacity - used.shape[-1]), value=HOLE)

    def _empty(self, capacity: int) -> Tensor:
        geometry = self.geometry
        shape = (2, 1, geometry.num_kv_heads, capacity, geometry.head_dim)
        return torch.empty(shape, dtype=geometry.dtype, device=geometry.device)


def common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:  # Comparing slices runs at C speed.
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low
