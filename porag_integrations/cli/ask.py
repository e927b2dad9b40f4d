"""`porag ask`: the answer as it is written, each search as it happens, then the sources."""

import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ..errors import PoragError
from ..results import Answer, Event, Passage, Retrieval
from .flags import MODEL, OPTIONS, SOURCE, Given, JsonOption, QuietOption, with_flags
from .opening import check_options, check_source, load_rag, opened_source, quiet_models
from .terminal import note, one_line, place_of, show, show_json

_QUOTE_CHARS = 100
_CUT_SHORT = {"length": "--max-new-tokens", "token_budget": "--token-budget", "time_limit": "--time-limit"}


@with_flags(source=SOURCE, model=MODEL, options=OPTIONS)
def ask_command(
    question: Annotated[str, typer.Argument(metavar="QUESTION")],
    *,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the answer as a page.")] = None,
    as_json: JsonOption = False,
    quiet: QuietOption = False,
    source: Given,
    model: Given,
    options: Given,
) -> None:
    """Answer a question from your documents."""
    if not question.strip():
        raise PoragError("The question is empty.")
    if html is not None and (html.is_dir() or not html.parent.is_dir()):
        raise PoragError(f"--html needs a file in a folder that exists, not {html}.")
    check_source(source, options)
    check_options(options)
    with quiet_models(), opened_source(source, model, quiet) as index:
        rag = load_rag(model, index, quiet)
        with closing(rag.stream(question, **options)) as events:
            answer = _follow(events, shows_text=not as_json, quiet=quiet)
    for warning in answer.warnings:
        note(f"Warning: {warning}", color="yellow")
    if html is not None:
        html.write_text(answer.to_html(question), encoding="utf-8", errors="replace")
    if as_json:
        show_json(answer.to_dict())
        return
    if answer.finish_reason in _CUT_SHORT:
        note(f"The answer was cut short; see {_CUT_SHORT[answer.finish_reason]}.", color="yellow")
    for call in answer.tool_calls:
        show(f"Tool call: {call.text}" + (f" ({call.error})" if call.error else ""))
    _show_sources(answer)


def _follow(events: Iterable[Event], shows_text: bool, quiet: bool) -> Answer:
    answer, mid_line = None, False
    for event in events:
        if event.type == "text":
            if shows_text:
                show(event.text, end="")
                mid_line = not event.text.endswith("\n")
        elif event.answer is not None:
            answer = event.answer
        elif not quiet and event.type != "thinking":
            if mid_line and sys.stdout.isatty():  # The break goes to standard error, not into the answer.
                note()
                mid_line = False
            for line in _describe(event.retrieval, event.sources) if event.retrieval else [event.text]:
                note(line, color="cyan")
    if shows_text:
        show()
    assert answer is not None
    return answer


def _describe(search: Retrieval, read: Iterable[Passage]) -> list[str]:
    if search.hop == 0:
        lines = [f"Search: {search.query}"]
    else:
        signal = f'Hop {search.hop}: {search.reason} on "{search.word}"'
        if search.score is not None and search.threshold is not None:
            signal += f" (score {search.score:.2f}, threshold {search.threshold:.2f})"
        lines = [signal, f"  draft: {one_line(search.draft)}", f"  query: {search.query}"]
    found = [f"  + {place_of(passage)}: {one_line(passage.text, _QUOTE_CHARS // 2)}" for passage in read]
    return lines + (found or ["  nothing new"])


def _show_sources(answer: Answer) -> None:
    if answer.sources:
        show("\nSources (* supports the answer)", bold=True)
    for source in answer.sources:
        hop = f" (hop {source.hop})" if source.hop else ""
        if source.set_aside:
            hop += " (set aside)"
        show(f"{'*' if source.cited else ' '} [{source.number}] {place_of(source)}{hop}", bold=source.cited)
        show(f"      {one_line(source.text, _QUOTE_CHARS)}")
