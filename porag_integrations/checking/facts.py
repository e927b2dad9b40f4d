"""A passage as small facts that can be quoted: its sentences, and the cells of its tables put into words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..results import Passage, Quote
from ..text.words import sentence_ranges, terms

_PARTS = ("slide", "sheet")
_TABLE = re.compile(r"(?:^[ \t]*\|.*\|[ \t]*(?:\n|$))+", re.M)
_RULE = re.compile(r"[\s|:-]+")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
# Text that was wrapped at a fixed width, as licences and mails are: the sentence goes on in the next line.
_SOFT_BREAK = re.compile(r"(?<=[^\n]{45})(?<![|:;.])\n(?![ \t]*(?:[-*+•#|\n]|\(?\w{1,2}[.)] |[\w ]{1,30}: ))")


@dataclass(frozen=True)
class Fact:
    """`text` is what a model reads. `start` and `end` are the place in the passage's own text."""

    text: str
    passage: Passage
    start: int
    end: int
    is_cell: bool = False

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text))

    @property
    def heading(self) -> str:
        return self.passage.full_title

    def quote(self) -> Quote:
        passage, offset = self.passage, self.passage.start or 0
        line = passage.metadata.get("line")
        line = line + passage.text.count("\n", 0, self.start) if isinstance(line, int) else None
        parts = [f"{name} {passage.metadata[name]}" for name in _PARTS if name in passage.metadata]
        text, place = passage.text[self.start : self.end], (offset + self.start, offset + self.end)
        return Quote(passage.id, text, passage.source, passage.page, *place, line, ", ".join(parts) or None)


def facts_of(passage: Passage) -> list[Fact]:
    lead = passage.table_header
    text = lead + passage.text
    facts: list[Fact] = []
    position = 0
    for table in _TABLE.finditer(text):
        facts += _sentences(passage, position - len(lead), table.start() - len(lead))
        facts += _cells(passage, table[0], table.start() - len(lead))
        position = table.end()
    return [*facts, *_sentences(passage, position - len(lead), len(passage.text))]


def in_words(facts: Sequence[Fact]) -> str:
    """Facts as one text, each passage's under its title, since a sentence often says only "it"."""
    parts, heading = [], ""
    for fact in facts:
        if fact.heading and fact.heading != heading:
            parts.append(f"{fact.heading}:")
        heading = fact.heading
        parts.append(fact.text)
    return " ".join(parts)


def _sentences(passage: Passage, start: int, end: int) -> Iterator[Fact]:
    start = max(start, 0)
    text = _SOFT_BREAK.sub(" ", passage.text[start : max(end, 0)])
    for first, last in sentence_ranges(text):
        yield Fact(" ".join(text[first:last].split()), passage, start + first, start + last)


def _cells(passage: Passage, table: str, offset: int) -> Iterator[Fact]:
    """An entailment model cannot tell a table's columns apart, so each value gets its row and its column."""
    headers: list[list[str]] = []
    in_header = True
    for row in re.finditer(r"\|.*\|", table):
        if _RULE.fullmatch(row[0]):
            continue
        label, *values = [cell.strip() for cell in _CELL_BORDER.split(row[0])[1:-1]] or [""]
        # Markdown has one header row, so years and units follow it, under an empty corner.
        in_header = in_header and (not headers or not label)
        if in_header:
            headers.append([label, *values])
            continue
        if (start := offset + row.start()) < 0:
            continue
        for column, value in enumerate(values, 1):
            names = dict.fromkeys(header[column] for header in headers if column < len(header))
            if value:
                text = f"{label}, {' '.join(filter(None, names))}: {value}."
                yield Fact(text, passage, start, offset + row.end(), is_cell=True)
        if not any(values):
            yield Fact(label, passage, start, offset + row.end())
