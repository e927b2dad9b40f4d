"""Fitting `trigger_threshold` and `min_evidence` to a user's questions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ..atlas import Adaptive, Signal, Span
from ..binding import resolved
from ..errors import PoragError
from ..prompts.conversation import Question
from ..validation import check_number
from .dataset import Dataset

if TYPE_CHECKING:
    from ..porag import Porag

_LOWEST, _HIGHEST = 1e-3, 1e3
_BISECTIONS = 14
_LEAST_EVIDENCE = 1e-9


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
        self.needs_evidence = policy.needs_evidence
        self.highest = 0.0

    def check(self, span: Span) -> Signal | None:
        def fires(threshold: float) -> bool:
            return self._policy.scaled(threshold).first_signal(span) is not None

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
    overrides = [{"retrieval": replace(policy, triggers=(gauge,), default_triggers=())} for gauge in gauges]
    rag.ask_many(questions, overrides=overrides, **options)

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


@dataclass(frozen=True)
class RefusalCalibration:
    """Pass `min_evidence` as that option. The shares are of the questions that it was fitted on."""

    min_evidence: float
    refused_without_answer: float
    refused_with_answer: float


def calibrate_refusal(rag: "Porag", dataset: Dataset, **options: Any) -> RefusalCalibration:
    """The threshold that best tells questions with an empty answer from the others."""
    if options.get("min_evidence") is not None:
        raise PoragError("min_evidence is what calibration finds: leave it out.")
    if len({bool(question.answers) for question in dataset.questions}) < 2:
        raise PoragError("Calibration needs questions with an answer, and some whose answer is left empty.")
    scores: dict[bool, list[float]] = {True: [], False: []}
    # At 0 nothing would be refused, though `min_relevance` will go on refusing.
    options |= {"min_evidence": _LEAST_EVIDENCE}
    answers = rag.ask_many([question.text for question in dataset.questions], **options)
    for question, answer in zip(dataset.questions, answers, strict=True):
        if answer.evidence is None:
            raise PoragError(f"The model gives no verdict on {question.text[:60]!r}, so it is never refused.")
        scores[bool(question.answers)].append(answer.evidence)

    def refused(has_answer: bool, threshold: float) -> float:
        return fmean(score < threshold for score in scores[has_answer])

    levels = sorted({0.0, *scores[True], *scores[False], 1.0})
    choices = [(low + high) / 2 for low, high in pairwise(levels)]
    best = max(choices, key=lambda choice: refused(False, choice) - refused(True, choice))
    return RefusalCalibration(float(f"{best:.5g}"), refused(False, best), refused(True, best))
