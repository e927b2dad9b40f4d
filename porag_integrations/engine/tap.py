"""Attention rows of recent tokens, recomputed on demand from their kept queries."""

from functools import lru_cache

import torch
from torch import Tensor

from .attention import fold
from .cache import HOLE, KVCache


def recent_queries(cache: KVCache, start: int, end: int, layer: int | slice = slice(None)) -> Tensor:
    """The queries of positions `start` to `end`: [L,H,Q,D], or one layer's [H,Q,D]."""
    first_kept = len(cache.tokens) - len(cache.queries)
    assert first_kept <= start < end <= len(cache.tokens), "these queries have left the tap"
    return torch.stack([cache.queries[p - first_kept][layer] for p in range(start, end)], dim=-2)


def slot_rows(cache: KVCache, layer: int, queries: Tensor, first_position: int) -> Tensor:
    """How consecutive queries [H,Q,D] attend to the cache's slots: [Hkv,G,Q,slots], in float32."""
    geometry = cache.geometry
    num_queries = queries.shape[1]
    keys = cache.layers[layer][0, 0, :, : cache.num_slots].float()
    folded = fold(queries.float(), geometry) * geometry.scalings[layer]
    scores = (folded @ keys.mT).unflatten(1, (geometry.group_size, num_queries))

    window = geometry.windows[layer]
    query_positions = torch.arange(first_position, first_position + num_queries, device=scores.device)
    if cache.positions is None and window is None:  # Only keys after the first query can be hidden.
        latest = torch.arange(min(first_position, cache.num_slots), cache.num_slots, device=scores.device)
        scores[..., first_position:].masked_fill_(latest > query_positions[:, None], -torch.inf)
        return scores.softmax(-1)
    key_positions = cache.slot_positions()[layer, :, None, None, :]
    hidden = (key_positions > query_positions[:, None]) | (key_positions == HOLE)
    if window is not None:
        hidden |= key_positions <= query_positions[:, None] - window
    # Not -inf: eviction can leave a sliding layer's query nothing to see, which must give zeros and no NaN.
    return scores.masked_fill_(hidden, -1e30).softmax(-1).masked_fill_(hidden, 0)


def position_rows(cache: KVCache, layer: int, queries: Tensor, first_position: int) -> Tensor:
    """The same rows by position, [H,Q,tokens]. An evicted token receives 0."""
    rows = slot_rows(cache, layer, queries, first_position)
    if cache.positions is not None:
        index = cache.slot_positions()[layer, :, None, None, :].clamp(min=0).expand_as(rows)
        rows = rows.new_zeros(*rows.shape[:3], len(cache.tokens)).scatter_add_(3, index, rows)
    return rows.flatten(0, 1)


def pool_layers(hidden: Tensor, temperature: float) -> Tensor:
    """Eq. 24-25: the layers' outputs [L,T,d], averaged towards the top, [T,d]."""
    return torch.tensordot(_layer_weights(len(hidden), temperature, hidden.device), hidden.float(), dims=1)


@lru_cache(maxsize=16)
def _layer_weights(num_layers: int, temperature: float, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # Training uses them too.
        return (torch.arange(1, num_layers + 1, device=device) / temperature).softmax(0)
