"""`Porag.check`: the claims of a text that anyone wrote."""

from collections.abc import Iterable
from typing import Any

from ..checking.claims import find_statements
from ..checking.judge import Judge, refuse_to_go_on
from ..errors import PoragError
from ..results import Claim, Passage
from ..search.library import Library
from .plan import Plan

MAX_TEXT_CHARS = 100_000


def check_text(
    text: str, passages: Iterable[Any] | None, question: str, options: Plan, device: str | None = None
) -> list[Claim]:
    """Against `passages`, or else against what a search for each claim finds."""
    if not isinstance(text, str) or not isinstance(question, str):
        raise PoragError("The text to check, and its question, must be strings.")
    if len(text) > MAX_TEXT_CHARS:
        raise PoragError(f"The text is longer than the limit of {MAX_TEXT_CHARS:,} characters.")
    if passages is None and options.index is None:
        raise PoragError("There is nothing to check the text against: pass passages=, or an index.")
    given = None if passages is None else _as_passages(passages)
    library = Library(options.index, options.where)
    judge = Judge(options.checker_on(device), refuse_to_go_on)
    claims = []
    for statement in find_statements(text, question):
        query = f"{statement.text} {statement.about}".strip()
        evidence = library.best(query, options.passage_limit) if given is None else given
        claims.append(judge.claim(text, statement, evidence))
    return [claim for claim in claims if claim]


def _as_passages(passages: Any) -> list[Passage]:
    items: list[Any] = (
        list(passages) if isinstance(passages, Iterable) and not isinstance(passages, str) else [None]
    )
    if not all(isinstance(item, str | Passage) for item in items):
        raise PoragError("passages must be a list of strings or Passage objects.")
    return [Passage(str(n), item) if isinstance(item, str) else item for n, item in enumerate(items, 1)]
