"""`porag ask`: the answer as it is written, each search as it happens, then the sources."""

import sys
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..answer import Answer, Event, Retrieval
from ..errors import PoragError
from ..passage import Passage
from .flags import MODEL, OPTIONS, SOURCE, Given, JsonOption, QuietOption, with_flags
from .opening import check_options, check_source, load_rag, opened_source, quiet_models
from .terminal import note, one_line, place_of, show, show_json

if TYPE_CHECKING:
    from ..index import Index

_QUOTE_CHARS = 100
_CUT_SHORT = {"length": "--max-new-tokens", "token_budget": "--token-budget", "time_limit": "--time-limit"}


@with_flags(source=SOURCE, model=MODEL, options=OPTIONS)
def ask_command(
    question: Annotated[str, typer.Argument(metavar="QUESTION")],
    *,
    as_json: JsonOption = False,
    quiet: QuietOption = False,
    source: Given,
    model: Given,
    options: Given,
) -> None:
    """Answer a question from your documents."""
    if not question.strip():
        raise PoragError("The question is empty.")
    check_source(source, options)
    check_options(options)
    with quiet_models(), opened_source(source, model, quiet) as index:
        seen: dict[str, Passage] = {}
        rag = load_rag(model, index and _Remembering(index, seen), quiet)
        with closing(rag.stream(question, **options)) as events:
            answer = _follow(events, seen, shows_text=not as_json, quiet=quiet)
    for warning in answer.warnings:
        note(f"Warning: {warning}", color="yellow")
    if as_json:
        show_json(answer.to_dict())
        return
    if answer.finish_reason in _CUT_SHORT:
        note(f"The answer was cut short; see {_CUT_SHORT[answer.finish_reason]}.", color="yellow")
    _show_sources(answer)


class _Remembering:
    """An index that keeps what it returns, since a retrieval event names its passages only by id."""

    def __init__(self, index: "Index", seen: dict[str, Passage]) -> None:
        self._index, self._seen = index, seen

    def search(self, *arguments: Any, **keywords: Any) -> list[Passage]:
        found = self._index.search(*arguments, **keywords)
        self._seen.update({passage.id: passage for passage in found})
        return found

    def __getattr__(self, name: str) -> Any:
        return getattr(self._index, name)


def _follow(events: Iterable[Event], seen: dict[str, Passage], shows_text: bool, quiet: bool) -> Answer:
    answer, mid_line = None, False
    for event in events:
        if event.type == "text":
            if shows_text:
                show(event.text, end="")
                mid_line = not event.text.endswith("\n")
        elif event.answer is not None:
            answer = event.answer
        elif not quiet:
            if mid_line and sys.stdout.isatty():  # The break goes to standard error, not into the answer.
                note()
                mid_line = False
            for line in _describe(event.retrieval, seen) if event.retrieval else [event.text]:
                note(line, color="cyan")
    if shows_text:
        show()
    assert answer is not None
    return answer


def _describe(search: Retrieval, seen: dict[str, Passage]) -> list[str]:
    if search.hop == 0:
        lines = [f"Search: {search.query}"]
    else:
        signal = f'Hop {search.hop}: {search.reason} on "{search.word}"'
        if search.score is not None and search.threshold is not None:
            signal += f" (score {search.score:.2f}, threshold {search.threshold:.2f})"
        lines = [signal, f"  draft: {one_line(search.draft)}", f"  query: {search.query}"]
    read = [seen[passage_id] for passage_id in search.passage_ids]
    found = [f"  + {place_of(passage)}: {one_line(passage.text, _QUOTE_CHARS // 2)}" for passage in read]
    return lines + (found or ["  nothing new"])


def _show_sources(answer: Answer) -> None:
    if answer.sources:
        show("\nSources (* supports the answer)", bold=True)
    for source in answer.sources:
        hop = f" (hop {source.hop})" if source.hop else ""
        show(f"{'*' if source.cited else ' '} [{source.number}] {place_of(source)}{hop}", bold=source.cited)
        show(f"      {one_line(source.text, _QUOTE_CHARS)}")
