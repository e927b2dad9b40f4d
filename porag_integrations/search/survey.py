"""Questions that are no look-up: a summary or a list reads widely, up to a limit."""

from typing import NamedTuple

from ..results import Passage
from .library import Library, distinct

_MAX_DOCUMENT_PASSAGES = 500
_MIN_LISTED_RELEVANCE = 0.01


class Survey(NamedTuple):
    """`warning` says what was left out, if anything was."""

    passages: list[Passage]
    warning: str = ""


def whole_document(library: Library, subject: str, limit: int) -> Survey:
    """The document that matches best, in its order. Of a long one, passages at even distances."""
    best = library.best(subject, 1)
    if not best or not best[0].source or not library.is_index:
        return all_about(library, subject, limit)
    found = library.within(best[0].source).skim(subject, _MAX_DOCUMENT_PASSAGES, "vector")
    found = sorted(distinct(found), key=lambda passage: (passage.page or 0, passage.start or 0))
    if len(found) <= limit:
        return Survey(found)
    size = f"{len(found)}{' or more' if len(found) == _MAX_DOCUMENT_PASSAGES else ''}"
    spread = [found[place * len(found) // limit] for place in range(limit)]
    return Survey(spread, f"The answer rests on {limit} of the document's {size} passages; see max_passages.")


def all_about(library: Library, subject: str, limit: int) -> Survey:
    found = library.best(subject, limit + 1)
    if library.reranks:
        found = [passage for passage in found if passage.score >= _MIN_LISTED_RELEVANCE] or found[:2]
    return Survey(found[:limit], _only_part(limit) if len(found) > limit else "")


def _only_part(count: int) -> str:
    return f"The answer rests on the best {count} passages, and more match; see max_passages."
