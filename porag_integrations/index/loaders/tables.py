"""CSV and JSONL. Each row is a section of its own, written out with the names of its columns."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from ...errors import PoragError
from ..limits import Limits
from ..metadata import clean, convert_metadata
from .decoding import decode
from .document import Document, Section, one_line

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n')
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_TEXT_KEYS = ("text", "content", "contents", "page_content", "body")
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
SNIFFED_ROWS = 50


class _Row(NamedTuple):
    text: str
    metadata: dict[str, Any]
    title: str | None = None


def _document(rows: Iterable[_Row], note: str | None = None) -> Document:
    texts, sections, offset = [], [], 0
    for row in rows:
        sections.append(Section(offset, offset + len(row.text), title=row.title, metadata=row.metadata))
        texts.append(row.text)
        offset += len(row.text) + 2
    return Document({None: "\n\n".join(texts)}, sections, note=note)


def _labelled(pairs: Iterable[tuple[str, object]]) -> str:
    return "; ".join(f"{name}: {value}" if name else str(value) for name, value in pairs if value != "")


def csv_rows(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from error


def csv_delimiter(text: str, is_header: Callable[[list[str]], bool] | None = None) -> str:
    """The one that makes a header that the caller knows, or else most often the same number of columns."""

    def fit(delimiter: str) -> tuple[int, int]:
        try:
            rows = [row for _, row in islice(csv_rows(text[:200_000], delimiter), SNIFFED_ROWS)]
        except csv.Error:
            return 0, 0
        if is_header:
            return any(map(is_header, rows)), 0
        widths = Counter(map(len, rows))
        count, width = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
        return (count, width) if 2 * count >= len(rows) or count > 1 else (0, 0)

    return max(",;\t|", key=fit)


def _rows(text: str, delimiter: str, strict: bool = True) -> list[list[str]]:
    try:
        return [row for _, row in csv_rows(text, delimiter, strict)]
    except csv.Error as error:
        if "expected after" in str(error):
            return _rows(text, delimiter, strict=False)
        if "field limit" in str(error):
            limit = csv.field_size_limit()
            raise PoragError(f"a cell of over {limit:,} characters, or a quote never closed") from error
        raise PoragError("a truncated or damaged CSV file: a quote is never closed") from error


def load_csv(data: bytes, limits: Limits) -> Document:
    text = decode(data)
    declared = _SEPARATOR_LINE.match(text)
    text = text[declared.end() :] if declared else text
    rows = _rows(text, declared[1] if declared else csv_delimiter(text))
    # Spreadsheets put titles above the header. The header is the first row that fills most columns.
    filled = [sum(map(bool, row)) for row in rows[:SNIFFED_ROWS]]
    first = next((number for number, count in enumerate(filled) if 2 * count > max(filled)), 0)
    above = [_Row(" ".join(filter(None, row)), {}) for row in rows[:first]]
    header, body = (rows[first], rows[first + 1 :]) if rows else ([], [])
    names = [one_line(name) or "" for name in header]
    named = list(filter(None, names))
    if not body or all(map(_NUMBER.fullmatch, named)):
        names, body = [], rows[first:]
    labelled = [
        _Row(_labelled(zip([*names, *[""] * len(row)], row, strict=False)), {"row": number})
        for number, row in enumerate(body, 1)
    ]
    return _document(above + labelled)


def _nesting(line: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]{}]", _JSON_STRING.sub("", line)):
        depth += 1 if bracket in "[{" else -1
        deepest = max(deepest, depth)
    return deepest


def _json_row(value: object, number: int) -> _Row:
    if not isinstance(value, dict):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return _Row(clean(text), {"row": number})
    nested = value.pop("metadata") if isinstance(value.get("metadata"), dict) else {}
    key = next((key for key in _TEXT_KEYS if one_line(value.get(key))), None)
    body = value.pop(key) if key else None
    fields = convert_metadata({**nested, **value})
    if body is None:
        shown = (
            (name, ", ".join(map(str, item)) if isinstance(item, list) else item)
            for name, item in fields.items()
        )
        body = _labelled(shown)
    # "source" and "page" say where in the folder a passage is.
    fields = {f"record_{name}" if name in ("source", "page") else name: item for name, item in fields.items()}
    return _Row(clean(body), {**fields, "row": number}, one_line(fields.get("title")))


def load_jsonl(data: bytes, limits: Limits) -> Document:
    rows: list[_Row] = []
    for number, line in enumerate(decode(data).split("\n"), 1):
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        if line.count("[") + line.count("{") > limits.nesting:
            limits.enforce("nesting", _nesting(line))
        try:
            rows.append(_json_row(json.loads(line, strict=False), len(rows) + 1))
        except ValueError as error:
            # Reading the rest would pass a file that was cut short for a shorter one.
            raise PoragError(f"line {number} is not JSON: {getattr(error, 'msg', error)}") from error
    return _document(rows)
