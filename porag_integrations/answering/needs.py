"""Refusing, by name, what a request asks for and its back end cannot give."""

from collections.abc import Iterator

from ..atlas import Adaptive
from ..backends import Backend
from ..errors import PoragError
from .plan import Plan


def check_needs(plan: Plan, backend: Backend) -> None:
    for name, need in _needs(plan):
        if need in backend.lacks:
            raise PoragError(f"{name} needs {need}, which the back end of {backend.name} does not give.")


def _needs(plan: Plan) -> Iterator[tuple[str, str | None]]:
    """A policy says what it `needs`, if it is more than text."""
    policy = plan.retrieval_policy
    parts = [*policy.triggers, policy.query] if isinstance(policy, Adaptive) else []
    for part in (*parts, plan.scaler_policy):
        yield type(part).__name__, getattr(part, "needs", None)
    if plan.kv_budget or plan.kv_compression or plan.retention.pressure:
        yield "CRITIC (kv_budget, kv_compression)", "a cache"
    if plan.speculation != "auto" and plan.drafter is not None:
        yield "speculation", "a cache"
    if plan.logprobs:
        yield "logprobs", "token probabilities"
    if plan.no_repeat_ngram_size:
        yield "no_repeat_ngram_size", "logits"
