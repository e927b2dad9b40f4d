"""One request's view of the documents: its filter on every search, and no search made twice."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import PoragError
from ..results import Passage, Searcher

_SPARE_FOR_COPIES = 2
_MIN_RERANKED = 12


class Library:
    def __init__(self, searcher: Searcher, where: Mapping[str, Any] | None) -> None:
        self._searcher: Any = searcher
        self._where = where
        self.is_index = hasattr(searcher, "has_reranker")
        self.reranks: bool = getattr(searcher, "has_reranker", False)
        self.is_multilingual: bool = getattr(searcher, "multilingual", False)
        self._found: dict[tuple[str, int, str | None], list[Passage]] = {}
        self._scores: dict[tuple[str, str], float] = {}

    def search(self, query: str, k: int) -> list[Passage]:
        found = self._search(query, k, None)
        if self.reranks:
            self._scores.update({(query, passage.id): passage.score for passage in found})
        return found

    def best(self, query: str, k: int) -> list[Passage]:
        """The best `k` different passages."""
        return distinct(self.search(query, k + _SPARE_FOR_COPIES))[:k]

    def ranked(self, query: str, k: int) -> list[Passage]:
        """All that `best` chooses among, best first. It costs no more."""
        depth = max(_MIN_RERANKED, 2 * (k + _SPARE_FOR_COPIES))
        if not self.reranks:
            return distinct(self.skim(query, depth))
        found = self.skim(query, depth)
        scored = [
            replace(p, score=score) for p, score in zip(found, self.relevance(query, found), strict=True)
        ]
        return distinct(sorted(scored, key=lambda passage: -passage.score))

    def skim(self, query: str, k: int, mode: str = "hybrid") -> list[Passage]:
        """A cheap search with no reranking, where the source offers one."""
        return self._search(query, k, mode if self.is_index else None)

    def within(self, source: str) -> "Library":
        """The same view, of one document."""
        only = {"source": source}
        return Library(self._searcher, {"$and": [self._where, only]} if self._where else only)

    def relevance(self, query: str, passages: Sequence[Passage]) -> list[float]:
        """The reranker's scores, from 0 to 1. Only if `reranks`."""
        if new := [passage for passage in passages if (query, passage.id) not in self._scores]:
            self._scores.update({(query, p.id): p.score for p in self._searcher.rerank(query, new)})
        return [self._scores[query, passage.id] for passage in passages]

    def _search(self, query: str, k: int, mode: str | None) -> list[Passage]:
        if (query, k, mode) not in self._found:
            options = {} if mode is None else {"mode": mode, "rerank": False}
            found = self._searcher.search(query, k=k, where=self._where, **options)
            found = list(found) if isinstance(found, Iterable) else [found]
            if not all(isinstance(passage, Passage) for passage in found):
                raise PoragError("A source's search method must return a list of Passage objects.")
            self._found[query, k, mode] = found[:k]
        return self._found[query, k, mode]


def distinct(passages: Sequence[Passage], read: Sequence[Passage] = ()) -> list[Passage]:
    """Without repeats: by id, and by text, since two files can hold the same paragraph."""
    seen = {key for passage in read for key in (passage.id, passage.titled_text)}
    kept = []
    for passage in passages:
        if not seen & {passage.id, passage.titled_text}:
            kept.append(passage)
            seen |= {passage.id, passage.titled_text}
    return kept
