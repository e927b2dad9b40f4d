"""How much of a score, or of a difference, is the luck of the questions drawn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PoragError

Statistic = Callable[[np.ndarray], float]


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

    from scipy.stats import bootstrap  # It takes half a second to import.

    def measure(drawn: np.ndarray) -> float:
        results = [float((statistic or np.mean)(side[drawn])) for side in sides]
        return results[0] if baseline is None else results[0] - results[1]

    questions = np.arange(len(sides[0]))
    value = measure(questions)
    if len(questions) == 1:
        return Estimate(value, value, value)
    settings = {
        "n_resamples": resamples,
        "batch": 100,
        "confidence_level": confidence,
        "method": "percentile",
    }
    interval = bootstrap(
        [questions], measure, rng=np.random.default_rng(seed), **settings
    ).confidence_interval
    return Estimate(value, float(interval.low), float(interval.high))
