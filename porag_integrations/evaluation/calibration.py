"""Fitting `trigger_threshold` to a model and a set of questions, for a wanted share of hops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from ..adapters.binding import resolved
from ..atlas import Adaptive, Signal, Span
from ..chat.conversation import Question
from ..checks import check_number
from ..errors import PoragError

if TYPE_CHECKING:
    from ..porag import Porag

_LOWEST, _HIGHEST = 1e-3, 1e3
_BISECTIONS = 14


@dataclass(frozen=True)
class Calibration:
    """Pass `threshold` as `trigger_threshold`. `note` says why, if the wanted rate was missed."""

    threshold: float
    achieved_rate: float
    num_questions: int
    note: str = ""


class _Gauge:
    """A trigger that never fires, and finds the highest threshold at which `policy` would have."""

    def __init__(self, policy: Adaptive) -> None:
        self._policy = policy
        self.highest = 0.0

    def check(self, span: Span) -> Signal | None:
        def fires(threshold: float) -> bool:
            return any(trigger.check(span) for trigger in self._policy.scaled(threshold).triggers)

        low, high = max(self.highest, _LOWEST), _HIGHEST
        if fires(low):
            for _ in range(_BISECTIONS):
                middle = math.sqrt(low * high)
                low, high = (middle, high) if fires(middle) else (low, middle)
            self.highest = low
        return None


def calibrate(rag: "Porag", questions: Sequence[Question], rate: float, **options: Any) -> Calibration:
    """Answer each question once, with no hop, and find the threshold at which `rate` of them would hop."""
    check_number("rate", rate, 0, 1)
    if isinstance(questions, str) or not questions:
        raise PoragError("Calibration needs a list of at least one question.")
    if options.get("trigger_threshold") is not None:
        raise PoragError("trigger_threshold is what calibration finds: leave it out.")
    options |= {"trigger_threshold": None}
    settings = resolved(rag, options)
    if not isinstance(policy := settings.retrieval_policy, Adaptive) or settings.scaler is not None:
        raise PoragError("Calibration needs an index, an adaptive retrieval mode and no scaler.")
    gauges = [_Gauge(policy) for _ in questions]
    rag.ask_many(
        questions, overrides=[{"retrieval": replace(policy, triggers=(g,))} for g in gauges], **options
    )

    scores = [gauge.highest for gauge in gauges]
    levels = sorted({_LOWEST, *filter(None, scores), _HIGHEST})
    # Midway between neighbouring scores, so that no question sits on the edge.
    choices = [math.sqrt(low * high) for low, high in pairwise(levels)]
    rates = {threshold: sum(score > threshold for score in scores) / len(scores) for threshold in choices}
    threshold = min(rates, key=lambda choice: abs(rates[choice] - rate))
    note = ""
    if abs(rates[threshold] - rate) > 1 / len(scores):
        note = f"{rate:.0%} cannot be met: some questions tie, or give no signal at any threshold."
    return Calibration(float(f"{threshold:.5g}"), rates[threshold], len(scores), note)
