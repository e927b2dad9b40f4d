"""The values of the `retrieval` option."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import Field

from ..errors import PoragError
from ..validation import Checked, Count
from .missing import Missing, MissingFact
from .mlag import Mlag
from .queries import Lrp, MaskedDraft, Qfs, Query
from .span import Signal, Span
from .triggers import Coverage, Flare, Rind, Trigger


@dataclass(frozen=True)
class Once:
    """Plain RAG: one search, then write."""


@dataclass(frozen=True)
class Adaptive(Checked):
    """Draft a sentence; if a trigger fires, search, roll back and write it again.

    `triggers` add to `default_triggers`. The first search brings half the passages, and hops the rest.
    """

    triggers: Sequence[Trigger] = ()
    query: Query = field(default_factory=MissingFact)
    search_first: bool = True
    passages_per_hop: Count = 3
    max_hops: Annotated[int, Field(ge=0, le=100)] = 3
    default_triggers: Sequence[Trigger] = (Missing(),)

    @property
    def all_triggers(self) -> tuple[Trigger, ...]:
        """The first that fires is reported."""
        return (*self.triggers, *self.default_triggers)

    @property
    def needs_evidence(self) -> bool:
        """Whether a trigger reads `span.evidence`, which costs a question to the model."""
        return any(getattr(trigger, "needs_evidence", False) for trigger in self.all_triggers)

    def first_signal(self, span: Span) -> Signal | None:
        return next(filter(None, (trigger.check(span) for trigger in self.all_triggers)), None)

    def scaled(self, factor: float) -> "Adaptive":
        """The same policy, with every trigger `factor` times as hard to set off."""

        def each(triggers: Sequence[Any]) -> tuple[Trigger, ...]:
            if not all(hasattr(trigger, "scaled") for trigger in triggers):
                raise PoragError("trigger_threshold needs every trigger to have a scaled(factor) method.")
            return tuple(trigger.scaled(factor) for trigger in triggers)

        return replace(self, triggers=each(self.triggers), default_triggers=each(self.default_triggers))


def _published(triggers: Sequence[Trigger], query: Query, search_first: bool = True) -> Adaptive:
    """A method with its own triggers alone."""
    return Adaptive(triggers, query, search_first, passages_per_hop=2, default_triggers=())


RETRIEVALS: dict[str, Adaptive | Once | None] = {
    "atlas": Adaptive(),
    "mlag": _published((Mlag(), Coverage()), Lrp()),
    "once": Once(),
    "none": None,
    "dragin": _published((Rind(),), Qfs()),
    "flare": _published((Flare(),), MaskedDraft()),
    "atlas_paper": _published(
        (Mlag(threshold=0.2, numbers=False),), Lrp(with_question=False, rewrite=True), search_first=False
    ),
}
