"""All that the command line prints. Documents and models write text, never terminal commands."""

import io
import json
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from ..results import Passage

# Control characters but tab and line feed, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PACKAGE = Path(__file__).parents[1]


def safe(text: str) -> str:
    return _UNSAFE.sub("\ufffd", text.replace("\r", ""))


def one_line(text: str, width: int | None = None) -> str:
    flat = " ".join(text.split())
    return flat if width is None or len(flat) <= width else f"{flat[: width - 3]}..."


def show(text: str = "", *, end: str = "\n", bold: bool = False) -> None:
    """A result, on standard output."""
    typer.echo(typer.style(safe(text), bold=True) + end if bold else safe(text) + end, nl=False)


def note(text: str = "", *, color: str | None = None) -> None:
    """One line of progress or a complaint, on standard error."""
    typer.secho(safe(text).replace("\n", " "), err=True, fg=color)


def show_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2, default=repr))


def show_table(rows: list[list[str]]) -> None:
    """Plain columns: a table fitted to the terminal would cut figures short."""
    shown = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def short_path(path: str) -> str:
    """From the current folder, if it lies under that."""
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path


def place_of(passage: Passage) -> str:
    parts = [short_path(passage.source or passage.id), passage.page and f"page {passage.page}"]
    parts += [f"{name} {passage.metadata[name]}" for name in ("slide", "sheet") if name in passage.metadata]
    parts.append(passage.title)
    return one_line(", ".join(str(part) for part in parts if part))


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"Warning: {record.getMessage()}", color="yellow")


def _show_our_warning(message: Warning | str, category: Any, filename: str, *_: Any, **__: Any) -> None:
    if Path(filename).is_relative_to(_PACKAGE):
        note(f"Warning: {message}", color="yellow")


@contextmanager
def taking_over_messages() -> Iterator[None]:
    """Show our own warnings as plain lines, and drop those of libraries, which a user cannot act on."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # A narrow encoding must not cost the answer.
    handlers: dict[logging.Logger, logging.Handler] = {logging.getLogger(): logging.NullHandler()}
    handlers |= {logging.getLogger(name): _Notes() for name in ("porag_integrations", "porag_training")}
    for logger, handler in handlers.items():
        logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_our_warning
            yield
    finally:
        for logger, handler in handlers.items():
            logger.removeHandler(handler)
