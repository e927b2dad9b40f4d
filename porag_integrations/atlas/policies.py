"""The values of the `retrieval` option."""

from dataclasses import dataclass, field, replace
from typing import Any

from ..checks import check_number
from ..errors import PoragError
from .chase import NameChase
from .mlag import Mlag
from .queries import Lrp, MaskedDraft, Qfs, Query
from .triggers import Coverage, Flare, Rind, Trigger


@dataclass(frozen=True)
class Once:
    """Plain RAG: one search, then write."""


@dataclass(frozen=True)
class Adaptive:
    """Draft a sentence; if a trigger fires, search, roll back and write it again. By default, ATLAS."""

    triggers: tuple[Trigger, ...] = (Mlag(), Coverage())  # The first that fires is reported.
    query: Query = field(default_factory=NameChase)
    search_first: bool = True
    passages_per_hop: int = 2
    max_hops: int = 3

    def __post_init__(self) -> None:
        check_number("passages_per_hop", self.passages_per_hop, 1, 100, whole=True)
        check_number("max_hops", self.max_hops, 0, 100, whole=True)
        if not isinstance(self.triggers, tuple | list) or not all(
            isinstance(t, Trigger) for t in self.triggers
        ):
            raise PoragError("triggers must be a tuple of objects with a check(span) method.")
        if not isinstance(self.query, Query):
            raise PoragError("query must be an object with a search(span, signal, library, k) method.")

    def scaled(self, factor: float) -> "Adaptive":
        """The same policy, with every trigger `factor` times as hard to set off."""
        triggers: tuple[Any, ...] = self.triggers
        if not all(hasattr(trigger, "scaled") for trigger in triggers):
            raise PoragError("trigger_threshold needs every trigger to have a scaled(factor) method.")
        return replace(self, triggers=tuple(trigger.scaled(factor) for trigger in triggers))


RETRIEVALS: dict[str, Adaptive | Once | None] = {
    "atlas": Adaptive(),
    "once": Once(),
    "none": None,
    "dragin": Adaptive((Rind(),), Qfs()),
    "flare": Adaptive((Flare(),), MaskedDraft()),
    "atlas_paper": Adaptive(
        (Mlag(threshold=0.2, numbers=False),), Lrp(with_question=False, rewrite=True), search_first=False
    ),
}
