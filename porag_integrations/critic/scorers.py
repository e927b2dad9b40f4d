"""CRITIC's importance (appendix A of Srinivas and Runkana, 2025), and the baselines.

As printed, each measure is taken from a token's own attention row, which says nothing of its use to later
tokens. We take them from the rows of the latest queries. docs/paper.md lists every departure.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Protocol, runtime_checkable

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import avg_pool1d

from ..engine import tap
from ..engine.cache import TAP_LENGTH, KVCache
from ..errors import PoragError
from ..validation import Checked, Share, Weight

_MAX_SPREAD = 8
Window = Annotated[int, Field(ge=2, le=TAP_LENGTH)]


class LayerView:
    """One layer's cache, seen from consecutive `queries` [H,Q,D] that start at `first_position`."""

    def __init__(self, cache: KVCache, layer: int, queries: Tensor, first_position: int) -> None:
        self.layer = layer
        self.num_tokens = len(cache.tokens)
        self.scaling = cache.geometry.scalings[layer]
        self.positions = cache.slot_positions()[layer]  # [Hkv,slots]
        self.queries = queries
        self._cache, self._first_position = cache, first_position

    @cached_property
    def rows(self) -> Tensor:
        """[Hkv,G,Q,slots]"""
        return tap.slot_rows(self._cache, self.layer, self.queries, self._first_position)

    @cached_property
    def values(self) -> Tensor:
        """[Hkv,slots,D]"""
        return self._cache.layers[self.layer][1, 0, :, : self._cache.num_slots].float()


@runtime_checkable
class Scorer(Protocol):
    def score(self, view: LayerView) -> Tensor:
        """The importance of each entry, [Hkv,slots]."""


def _spread(scores: Tensor, positions: Tensor, forward: float, backward: float) -> Tensor:
    """Each entry gains a share of its neighbours' scores that decays with their distance in the text."""
    spread = scores.clone()
    for shift in range(1, _MAX_SPREAD + 1):
        distance = (positions[:, shift:] - positions[:, :-shift]).abs().clamp(min=1)
        spread[:, shift:] += scores[:, :-shift] * forward**distance
        spread[:, :-shift] += scores[:, shift:] * backward**distance
    return spread


def _unit_range(scores: Tensor) -> Tensor:
    low, high = scores.aminmax(dim=-1, keepdim=True)
    return (scores - low) / (high - low + 1e-12)


@dataclass(frozen=True)
class Critic(Checked):
    """The weighted hybrid of attention, entropy and gradient importance, with two additions.

    A score spreads mostly forward, since an answer copies what follows the words that the question matched.
    It is then weighed by the distance of the entry's value from the head's mean, since the rest can stand in
    for an ordinary value. With the last three settings at 0, both additions are off.
    """

    attention: Weight = 1.0
    entropy: Weight = 1.0
    gradient: Weight = 1.0
    window: Window = 32
    forward_spread: Share = 0.7
    backward_spread: Share = 0.4
    value_power: Annotated[float, Field(ge=0, le=8)] = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.attention + self.entropy + self.gradient == 0:
            raise PoragError("At least one of Critic's three weights must be above 0.")

    def score(self, view: LayerView) -> Tensor:
        measures = (
            (self.attention, attention_importance),
            (self.entropy, entropy_importance),
            (self.gradient, gradient_importance),
        )
        hybrid = torch.stack([weight * _unit_range(measure(view)) for weight, measure in measures if weight])
        spread = _spread(
            _unit_range(hybrid.sum(0)), view.positions, self.forward_spread, self.backward_spread
        )
        return spread * (view.values - view.values.mean(1, keepdim=True)).norm(dim=-1) ** self.value_power


def attention_importance(view: LayerView) -> Tensor:
    return view.rows.sum((1, 2))


def entropy_importance(view: LayerView) -> Tensor:
    """Each entry's share, -a log a, of the queries' entropy."""
    return -(view.rows * (view.rows + 1e-10).log()).sum((1, 2))


def gradient_importance(view: LayerView) -> Tensor:
    """|dL/dK| + |dL/dV| in closed form, for L = sum over t of |o_t - o_(t-1)|^2 / 2 with o_(t-1) fixed."""
    outputs = view.rows @ view.values[:, None]  # [Hkv,G,Q,D]
    rows, change, current = (
        x.flatten(1, 2) for x in (view.rows[:, :, 1:], outputs.diff(dim=2), outputs[:, :, 1:])
    )
    queries = view.queries.float().unflatten(0, view.rows.shape[:2])[:, :, 1:].flatten(1, 2)
    by_value = rows.mT @ change
    pull = rows * (change @ view.values.mT - (change * current).sum(-1, keepdim=True))
    by_key = pull.mT @ queries * view.scaling
    return by_key.abs().sum(-1) + by_value.abs().sum(-1)


@dataclass(frozen=True)
class SnapKV(Checked):
    """Li et al., 2024: the mean attention from the window, smoothed."""

    window: Window = 32
    smoothing: Annotated[int, Field(ge=1, le=99)] = 7

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.smoothing % 2 == 0:
            raise PoragError(f"smoothing must be odd, not {self.smoothing}.")

    def score(self, view: LayerView) -> Tensor:
        return avg_pool1d(view.rows.mean((1, 2)), self.smoothing, stride=1, padding=self.smoothing // 2)


@dataclass(frozen=True)
class Latest:
    def score(self, view: LayerView) -> Tensor:
        return view.positions.float()


@dataclass(frozen=True)
class Random:
    seed: int = 0

    def score(self, view: LayerView) -> Tensor:
        generator = torch.Generator().manual_seed(hash((self.seed, view.layer, view.num_tokens)) % 2**63)
        return torch.rand(view.positions.shape, generator=generator).to(view.positions.device)
