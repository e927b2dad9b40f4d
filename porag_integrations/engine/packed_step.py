"""A forward pass over any mix of prefill and decode work, laid end to end with no padding."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from . import attention
from .backbone import Backbone
from .cache import HOLE
from .siblings import SiblingReader
from .work import Outcome, Work


def run_packed(backbone: Backbone, batch: Sequence[Work], long_rope: bool = False) -> list[Outcome]:
    readers = [_CacheReader(backbone, work) for work in batch]
    siblings = None if long_rope else SiblingReader.of(backbone.geometry, batch)
    sizes = [len(work.positions) for work in batch]
    ends = list(accumulate(sizes))
    tokens = [token for work in batch for token in work.tokens]
    positions = [position for work in batch for position in work.positions]
    logit_rows = [
        row for work, end in zip(batch, ends, strict=True) for row in range(end - work.num_logits, end)
    ]
    tap_rows = [
        row for work, end in zip(batch, ends, strict=True) for row in range(end - work.num_tapped, end)
    ]
    if long_rope:  # transformers picks the rotation by the largest position that it sees.
        tokens.append(0)
        positions.append(backbone.rope_switch or 0)

    def tensor(values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=backbone.device)

    tap_index = None if len(tap_rows) == len(tokens) else tensor(tap_rows)
    tapped: list[Tensor] = []

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if tap_rows:
            tapped.append(query if tap_index is None else query.index_select(2, tap_index))
        entries = torch.stack((key, value))
        if len(tokens) == sizes[0]:
            return readers[0].attend(layer, query, entries).transpose(1, 2)
        if siblings is not None:
            return siblings.attend(layer, query, entries).transpose(1, 2)
        split = [*sizes, int(long_rope)]
        queries = query.split(split, 2)
        outputs = [
            r.attend(layer, q, e) for r, q, e in zip(readers, queries, entries.split(split, 3), strict=False)
        ]
        return torch.cat([*outputs, queries[-1]], 2).transpose(1, 2)

    with backbone.engaged(hidden=any(work.cache.pooling is not None for work in batch)):
        logits, hidden = backbone.forward(
            tensor(tokens)[None], tensor(positions)[None], tensor(logit_rows or [0]), attend
        )
    all_logits = logits[0, : len(logit_rows)].split([work.num_logits for work in batch])
    all_queries = (
        torch.cat(tapped).permute(2, 0, 1, 3).split([w.num_tapped for w in batch]) if tapped else None
    )
    all_hidden = torch.cat(hidden) if hidden else None
    return [
        Outcome(
            all_logits[index],
            None if all_queries is None else all_queries[index],
            None if all_hidden is None else all_hidden[:, end - size : end],
        )
        for index, (size, end) in enumerate(zip(sizes, ends, strict=True))
    ]


class _CacheReader:
    """Attention of one sequence's new tokens over its own cache."""

    def __init__(self, backbone: Backbone, work: Work) -> None:
        self._geometry = backbone.geometry
        self._work = work
        self._cache = cache = work.cache
        self._size = len(work.positions)
        self._start, self._end = cache.num_slots, cache.num_slots + self._size
        self._last_position = max(work.positions)
        self._is_chain = work.is_chain
        self._flash = backbone.flash if self._is_chain and not (cache.has_holes or work.gap) else None
        self._biases: dict[int | None, Tensor] = {}
        self._has_flash_sdpa = attention.has_flash_sdpa(self._geometry.device, self._geometry.dtype)

    def attend(self, layer: int, query: Tensor, entries: Tensor) -> Tensor:
        """Store `entries` [2,1,Hkv,T,D] and answer `query` [1,H,T,D] in the same shape."""
        geometry, stored = self._geometry, self._cache.layers[layer]
        stored.narrow(3, self._start, self._size).copy_(entries)
        used = stored.narrow(3, 0, self._end)
        scale, window = geometry.scalings[layer], geometry.windows[layer]
        if window is not None and self._last_position < window:
            window = None

        # FlashAttention counts its window in slots, so it serves only while those are positions.
        if self._flash is not None and (window is None or self._cache.positions is None):
            return attention.by_flash(self._flash, query, used, scale, window).transpose(1, 2)
        unmasked = window is None and not self._cache.has_holes
        is_open_chain = unmasked and self._size > 1 and self._is_chain
        if is_open_chain and self._start == 0 and (self._has_flash_sdpa or geometry.device.type != "cuda"):
            return scaled_dot_product_attention(
                query, used[0], used[1], scale=scale, is_causal=True, enable_gqa=True
            )
        if is_open_chain and self._has_flash_sdpa:
            return scaled_dot_product_attention(
                query, used[0], used[1], self._chain_mask, scale=scale, enable_gqa=True
            )
        bias = None if unmasked and self._size == 1 else self._bias(layer, window)
        return attention.attend(query, used, bias, geometry, layer)

    @cached_property
    def _chain_mask(self) -> Tensor:
        return attention.chain_mask(self._size, self._end)

    def _bias(self, layer: int, window: int | None) -> Tensor:
        """An additive mask, [1, Hkv or 1, G*T, slots]."""
        cache, device = self._cache, self._geometry.device
        per_head = cache.has_holes or (window is not None and cache.positions is not None)
        if not per_head and window in self._biases:
            return self._biases[window]
        new = torch.tensor(self._work.positions, device=device)
        old = cache.slot_positions()[layer, : None if per_head else 1]
        key_positions = torch.cat((old, new.expand(len(old), -1)), 1)[:, None]
        visible = torch.nn.functional.pad(self._work.ancestry().to(device), (self._start, 0), value=True)
        visible = visible & (key_positions != HOLE)
        if window is not None:
            visible &= key_positions > new[:, None] - window
        bias = attention.bias_of(visible, self._geometry)[None]
        if not per_head:
            self._biases[window] = bias
        return bias
