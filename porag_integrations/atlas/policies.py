"""The values of the `retrieval` option."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import Field

from ..errors import PoragError
from ..search.chain import Chain
from ..validation import Checked, Count
from .chase import NameChase
from .mlag import Mlag
from .queries import Lrp, MaskedDraft, Qfs, Query
from .span import Signal, Span
from .triggers import Coverage, Flare, Rind, Trigger
from .unsupported import Draft, Unsupported


@dataclass(frozen=True)
class Once:
    """Plain RAG: one search, then write."""


@dataclass(frozen=True)
class Adaptive(Checked):
    """Draft a sentence; if a trigger fires, search, roll back and write it again.

    With a `chain`, the evidence is gathered before writing. Without, a search brings half the passages.
    """

    triggers: Sequence[Trigger] = (Mlag(), Coverage())  # The first that fires is reported.
    query: Query = field(default_factory=NameChase)
    search_first: bool = True
    passages_per_hop: Count = 2
    max_hops: Annotated[int, Field(ge=0, le=100)] = 3
    chain: Chain | None = None

    def first_signal(self, span: Span) -> Signal | None:
        return next(filter(None, (trigger.check(span) for trigger in self.triggers)), None)

    def scaled(self, factor: float) -> "Adaptive":
        """The same policy, with every trigger `factor` times as hard to set off."""
        triggers: Sequence[Any] = self.triggers
        if not all(hasattr(trigger, "scaled") for trigger in triggers):
            raise PoragError("trigger_threshold needs every trigger to have a scaled(factor) method.")
        chain = self.chain.scaled(factor) if self.chain else None
        return replace(self, triggers=tuple(trigger.scaled(factor) for trigger in triggers), chain=chain)


RETRIEVALS: dict[str, Adaptive | Once | None] = {
    "atlas": Adaptive((Unsupported(),), Draft(), chain=Chain()),
    "mlag": Adaptive(),
    "once": Once(),
    "none": None,
    "dragin": Adaptive((Rind(),), Qfs()),
    "flare": Adaptive((Flare(),), MaskedDraft()),
    "atlas_paper": Adaptive(
        (Mlag(threshold=0.2, numbers=False),), Lrp(with_question=False, rewrite=True), search_first=False
    ),
}
