"""What a search returns, and what can be searched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable


@dataclass(frozen=True)
class Passage:
    """A piece of a document. `start` and `end` are character offsets into its page, or its whole text."""

    id: str
    text: str
    source: str | None = None
    page: int | None = None
    score: float = 0.0
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    title: str | None = None
    start: int | None = None
    end: int | None = None

    @property
    def titled_text(self) -> str:
        """The form that is embedded, matched, reranked and shown to the model."""
        return f"{self.title}: {self.text}" if self.title else self.text


@runtime_checkable
class Searcher(Protocol):
    """Anything that can stand in for an `Index` as the source of passages."""

    def search(self, query: str, k: int = 4, where: Mapping[str, Any] | None = None) -> Sequence[Passage]:
        """Return at most `k` passages, best first."""
        ...
