"""All that the command line prints. Documents and models write text, never terminal commands."""

import io
import json
import logging
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from rich.cells import cell_len

from ..results import Passage
from ..results.printable import printable

_PACKAGE = Path(__file__).parents[1]


def one_line(text: str, width: int | None = None) -> str:
    flat = " ".join(text.split())
    return flat if width is None or len(flat) <= width else f"{flat[: width - 3]}..."


def show(text: str = "", *, end: str = "\n", bold: bool = False) -> None:
    """A result, on standard output."""
    typer.echo(typer.style(printable(text), bold=True) + end if bold else printable(text) + end, nl=False)


def note(text: str = "", *, color: str | None = None) -> None:
    """One line of progress or a complaint, on standard error."""
    typer.secho(printable(text).replace("\n", " "), err=True, fg=color)


class Line:
    """Text on standard output, followed by a dim draft that the next text or draft takes back."""

    def __init__(self) -> None:
        self._last_line = ""
        self._draft_rows = 0  # The rows that the draft has added below the one in which it starts.
        self._has_draft = False

    def write(self, text: str) -> None:
        self._erase()
        show(text, end="")
        self._last_line = (self._last_line + printable(text)).rpartition("\n")[2]

    def draft(self, text: str) -> None:
        self._erase()
        text = printable(text).replace("\n", " ").replace("\t", " ")
        typer.echo(typer.style(text, dim=True), nl=False)
        before = cell_len(self._last_line.expandtabs())
        self._draft_rows = self._row_of(before + cell_len(text)) - self._row_of(before)
        self._has_draft = True

    def interrupt(self) -> None:
        """Make room for a note. The break goes to standard error, not into the answer."""
        self._erase()
        if self._last_line and sys.stdout.isatty():
            note()
            self._last_line = ""

    def _erase(self) -> None:
        if self._has_draft:  # Go up to the start of the line, clear what follows, and write it again.
            rows = self._draft_rows + self._row_of(cell_len(self._last_line.expandtabs()))
            up = f"\x1b[{rows}A" if rows else ""
            typer.echo(f"\r{up}\x1b[J{self._last_line}", nl=False)
            self._has_draft = False

    @staticmethod
    def _row_of(num_cells: int) -> int:
        return max(num_cells - 1, 0) // shutil.get_terminal_size().columns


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
