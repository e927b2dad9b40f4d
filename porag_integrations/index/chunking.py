"""Cutting text into passages that fit the embedder together with their title, and keep tables readable."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from semantic_text_splitter import TextSplitter

from .embedding import GuardedEmbedder

# For embedders whose tokenizer we cannot see.
_CHARACTERS_PER_TOKEN = 4
# Building a splitter copies the tokenizer, so titles of similar length share one.
_CAPACITY_STEP = 16
# The splitter's time is quadratic in the length of a line, so it sees this many characters for each token
# of a passage at a time.
_WINDOW = 50
# A longer row is a document in a cell. It is cut, and each piece is given the row's opening words.
_MAX_ROW_CHARACTERS, _OPENING_CHARACTERS = 4_000, 80
_DELIMITER_ROW = re.compile(r"^(?=[^\n]*\|)(?=[^\n]*-)[ \t|:-]{3,}$", re.MULTILINE)
_PIPE_ROW = re.compile(r"\n([^\n|]*\|[^\n]*)")
_EMPTY_CORNER = re.compile(r"\s*\|\s*\|")
_NOT_SPACE = re.compile(r"\S")


class Piece(NamedTuple):
    """`lead` is what a piece that starts within a table lacks: the header."""

    start: int
    text: str
    lead: str = ""


class _Row(NamedTuple):
    start: int
    end: int
    header: str = ""


def _pipe_rows(text: str) -> Iterator[_Row]:
    """The rows of Markdown tables. The header counts as a part of the first, so is never left alone."""
    position = 0
    while delimiter := _DELIMITER_ROW.search(text, position):
        start = text.rfind("\n", 0, max(delimiter.start() - 1, 0)) + 1
        position = header_end = delimiter.end()
        if "|" not in text[start : delimiter.start()]:
            continue
        header = None
        while row := _PIPE_ROW.match(text, position):
            position = row.end()
            if header:
                yield _Row(row.start(1), position, header)
            elif _EMPTY_CORNER.match(row[1]) and text.count("\n", start, position) < 5:
                header_end = position  # Markdown has one header row, so years and units follow it.
            else:
                yield _Row(start, position)
                # Editors pad cells to line them up, which would only cost tokens.
                header = re.sub(r"(?<=---)-+|(?<= ) +", "", text[start:header_end]).strip()
                header = f"{header[:_MAX_ROW_CHARACTERS]}\n"


def _row_at(rows: list[_Row], position: int) -> _Row | None:
    place = bisect_left(rows, position + 1, key=lambda row: row.start) - 1
    return rows[place] if place >= 0 and position < rows[place].end else None


def _lead(text: str, rows: list[_Row], position: int) -> str:
    if (row := _row_at(rows, position)) is None:
        return ""
    if position > row.start + _OPENING_CHARACTERS:
        return f"{row.header}{text[row.start : row.start + _OPENING_CHARACTERS]} ... "
    return row.header


class Chunker:
    def __init__(self, embedder: GuardedEmbedder, chunk_tokens: int) -> None:
        self.chunk_tokens = chunk_tokens
        self._embedder = embedder
        self._splitters: dict[tuple[Any, int], TextSplitter] = {}

    def _size(self, text: str) -> int:
        if tokenizer := self._embedder.current().tokenizer:
            return len(tokenizer.encode(text, add_special_tokens=False))
        return -(-len(text) // _CHARACTERS_PER_TOKEN)

    def _budget(self) -> int:
        return min(self.chunk_tokens, self._embedder.current().max_tokens or self.chunk_tokens)

    def shortened(self, title: str, share: float = 0.5) -> str:
        """Cut to this share of a passage."""
        title = title[: 16 * self._budget()]
        while len(title) > 1 and self._size(f"{title}: ") > int(self._budget() * share):
            title = title[: len(title) * 4 // 5].rstrip()
        return title

    def _room(self, title: str | None, lead: str = "") -> int:
        budget = self._budget()
        taken = self._size(f"{title}: {lead}" if title else lead)
        return max(budget - taken, budget // 2, 1)

    def _splitter(self, room: int) -> TextSplitter:
        if room > 4 * _CAPACITY_STEP:
            room -= room % _CAPACITY_STEP
        tokenizer = self._embedder.current().tokenizer
        if (tokenizer, room) not in self._splitters:
            self._splitters[tokenizer, room] = (
                TextSplitter.from_huggingface_tokenizer(tokenizer, room)
                if tokenizer
                else TextSplitter(room * _CHARACTERS_PER_TOKEN)
            )
        return self._splitters[tokenizer, room]

    def split(self, text: str, title: str | None, spans: Sequence[tuple[int, int]] = ()) -> list[Piece]:
        """Cut at the largest boundary that fits: paragraph, line, sentence, word.

        A table's row stays whole even if it does not fit. `spans` are rows; Markdown's are found here.
        """
        room, stripped = self._room(title), text.strip()
        if len(stripped) <= 16 * room and self._size(stripped) <= room:
            return [Piece(len(text) - len(text.lstrip()), stripped)] if stripped else []
        rows = sorted([*(_Row(*span) for span in spans), *_pipe_rows(text)])
        pieces: list[Piece] = []
        position = 0
        while following := _NOT_SPACE.search(text, position):
            pieces += self._next_pieces(text, following.start(), title, rows)
            position = pieces[-1].start + len(pieces[-1].text)
        return pieces

    def _next_pieces(self, text: str, start: int, title: str | None, rows: list[_Row]) -> Iterator[Piece]:
        """At least one piece, and then as many as the same window and the same lead allow."""
        lead = _lead(text, rows, start)
        room = self._room(title, lead)
        stop = start + _WINDOW * room
        cuts = self._splitter(room).chunk_indices(text[start:stop])
        if stop < len(text):
            cuts = cuts[:-1] or cuts  # The last one ends where the window does.
        for offset, piece in cuts:
            begin, end = start + offset, start + offset + len(piece)
            if offset and _lead(text, rows, begin) != lead:
                return
            row = _row_at(rows, end - 1)
            if row and end < row.end and row.end - row.start <= _MAX_ROW_CHARACTERS:
                before = text[begin : row.start].rstrip()
                yield Piece(begin, before or text[begin : row.end].rstrip(), lead)
                return
            yield Piece(begin, piece, lead)
