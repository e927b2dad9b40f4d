"""How much of a score, or of a difference, is the luck of the questions drawn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PoragError

Statistic = Callable[[np.ndarray], float]
_DRAWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Estimate:
    """A value and the ends of its confidence interval."""

    value: float
    low: float
    high: float


def paired_bootstrap(
    scores: ArrayLike,
    baseline: ArrayLike | None = None,
    *,
    statistic: Statistic | None = None,
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
) -> Estimate:
    """The mean of `scores` minus that of `baseline`, with a percentile interval.

    Both hold one entry per question, in the same order, and every resample draws the same questions from
    both. With no baseline, the interval is that of `scores` alone. `statistic` replaces the mean.
    """
    sides = [np.asarray(side, dtype=float) for side in (scores, baseline) if side is not None]
    if not sides[0].ndim or not len(sides[0]) or sides[0].shape != sides[-1].shape:
        raise PoragError("A bootstrap needs at least one score, and the same number on both sides.")
    if not all(np.isfinite(side).all() for side in sides):
        raise PoragError("A bootstrap needs finite scores.")
    if not 0 < confidence < 1 or resamples < 1:
        raise PoragError("confidence must lie between 0 and 1, and resamples must be at least 1.")

    def measure(draws: np.ndarray) -> np.ndarray:
        results = [
            np.array([statistic(side[draw]) for draw in draws]) if statistic else side[draws].mean(axis=1)
            for side in sides
        ]
        return results[0] if baseline is None else results[0] - results[1]

    count, random = len(sides[0]), np.random.default_rng(seed)
    step = max(_DRAWS_AT_ONCE // count, 1)
    samples = [
        measure(random.integers(count, size=(min(step, resamples - done), count)))
        for done in range(0, resamples, step)
    ]
    low, high = np.quantile(np.concatenate(samples), [(1 - confidence) / 2, (1 + confidence) / 2])
    return Estimate(float(measure(np.arange(count)[None])[0]), float(low), float(high))
