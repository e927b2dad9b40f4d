"""Tables of every format. Each row is written out as `header: value; header: value`, so it stands alone."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, zip_longest
from typing import NamedTuple

from .document import Block, one_line

Row = Sequence[str]
SNIFFED_ROWS = 50
# The widest and the longest span that browsers allow.
_MAX_COLUMNS, _MAX_ROWS = 1_000, 65_534
# Up to this many rows, a table of two columns is as likely to be a form: a name and its value in each row.
_FORM_ROWS = 12
_MAX_HEADER_ROWS = 3
_KINDS = {
    "year": re.compile(r"(19|20)\d\d"),
    "date": re.compile(r"(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-./]\d\d?[-./]\d{2,4})([ T][\d:.]+\w?)?"),
    "number": re.compile(r"[-+−(]?[$€£¥]? ?[-−(]?\d[\d.,:'\s]*([eE][-+]?\d+)?[%$€£¥]?\)?"),
    "quantity": re.compile(r"[-+−]?[$€£¥]?\d[\d.,]* ?[^\W\d]{1,8}"),
    "address": re.compile(r"[^@\s]+@[^@\s]+|https?://\S+"),
    "missing": re.compile(r"(?i)n/?a|null|none|nan|[-–—?]*"),
}


class Cell(NamedTuple):
    blocks: list[Block]
    num_columns: int = 1
    num_rows: int = 1


def kind_of(cell: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(cell)), "text")


def labelled(pairs: Iterable[tuple[str, object]]) -> str:
    return "; ".join(f"{name}: {value}" if name else str(value) for name, value in pairs if value != "")


def row_text(names: Row, row: Row) -> str:
    cells = [cell for cell in row if cell]
    if len(cells) > 1 and all(cell == row[0] for cell in row) and kind_of(row[0]) == "text":
        return row[0]  # One cell across the table, such as a subheading.
    if not any(names):
        # A form's label is followed by its value.
        return "".join(f"{cell} " if cell.endswith(":") else f"{cell}; " for cell in cells[:-1]) + "".join(
            cells[-1:]
        )
    return labelled(zip_longest(names, row, fillvalue=""))


def _column_kind(body: Sequence[Row], column: int) -> str:
    kinds = Counter(kind_of(row[column]) for row in body[:SNIFFED_ROWS] if column < len(row))
    del kinds["missing"]
    if kinds["number"]:  # Some amounts happen to look like years.
        kinds["number"] += kinds.pop("year", 0)
    return next((kind for kind, count in kinds.items() if count >= 0.7 * kinds.total()), "text")


def looks_like_header(first: Row, body: Sequence[Row]) -> bool | None:
    """True if the row is unlike the values under it, False if it is one of them, None if nothing says."""
    kinds = [(kind_of(cell), _column_kind(body, column)) for column, cell in enumerate(first)]
    if any(own in ("text", "quantity") and below not in ("text", own) for own, below in kinds):
        return True
    periods = [below for own, below in kinds if own in ("year", "date") and own != below]
    has_corner = len(first) > 1 and not first[0] and all(first[1:]) and all(any(row[:1]) for row in body[:3])
    has_amounts = any(own == "number" for own, _ in kinds)
    if has_corner or (periods and not has_amounts):
        return True
    if any(own not in ("text", "missing") for own, _ in kinds) or first[0].endswith(":"):
        return False
    others = [row for row in body[:SNIFFED_ROWS] if row[:1] != first[:1]]
    if any(cell and cell == below for row in others for cell, below in zip(first, row, strict=False)):
        return False
    return None


def _num_filled(row: Row) -> int:
    if len(set(filter(None, row))) == 1 and row[0]:
        return 1  # A title, perhaps merged across the table.
    # An empty corner is part of a header.
    return 1 + sum(map(bool, row[1:]))


def _continues_header(above: Row, row: Row, body: Sequence[Row]) -> bool:
    """Whether `row` names the columns under a heading that spans several, or gives their units."""
    if not body or any(kind_of(cell) == "number" for cell in row):
        return False
    pairs = list(zip(above, row, strict=False))
    splits_a_span = any(
        left[0] and left[0] == right[0] and left[1] != right[1] for left, right in pairwise(pairs)
    )
    fills_a_gap = any(cell and not name for name, cell in pairs[1:])
    has_no_own_label = not row[0] or row[0] == above[0]
    is_unlike_body = any(
        kind_of(cell) != "missing" and _column_kind(body, column) == "number"
        for column, cell in enumerate(row)
    )
    return (splits_a_span and has_no_own_label) or (
        is_unlike_body and (splits_a_span or fills_a_gap or has_no_own_label)
    )


def column_names(header: Sequence[Row]) -> list[str]:
    """One name for each column. An upper row's heading also covers the blanks to its right."""
    rows = [list(row) for row in header]
    for row, below in pairwise(rows):
        for column in range(2, min(len(row), len(below))):
            if below[column] and below[column - 1] and not row[column]:
                row[column] = row[column - 1]
    columns = zip_longest(*rows, fillvalue="")
    return [one_line(" ".join(dict.fromkeys(column))) or "" for column in columns]


def find_header(rows: Sequence[Row], presumed: bool = True) -> range:
    """The rows that are the header, perhaps none. Those above are titles. `presumed` settles a doubt."""
    filled = [_num_filled(row) for row in rows[:SNIFFED_ROWS]]
    first = next((number for number, count in enumerate(filled) if 2 * count > max(filled)), 0)
    body = rows[first + 1 : first + SNIFFED_ROWS]
    if not body:
        return range(first, first)
    verdict = looks_like_header(rows[first], body)
    if len(body) > 1 and _continues_header(rows[first], body[0], body[1:]):
        verdict = not any(kind_of(cell) == "number" or cell.endswith(":") for cell in rows[first])
    if not (presumed if verdict is None else verdict):
        return range(first, first)
    stop = first + 1
    while stop < first + _MAX_HEADER_ROWS and _continues_header(
        rows[stop - 1], rows[stop], rows[stop + 1 : stop + SNIFFED_ROWS]
    ):
        stop += 1
    # Group headings such as ",2023,,2024," fill too few cells to have been taken for the header.
    if first and not rows[first - 1][0]:
        first -= 1
    return range(first, stop)


def row_texts(rows: Sequence[Row], header: range) -> Iterator[tuple[int, str]]:
    """(position, text) for the rows above and below the header."""
    for position, row in enumerate(rows[: header.start]):
        yield position, " ".join(dict.fromkeys(filter(None, row)))
    header_rows = rows[header.start : header.stop]
    names = column_names(header_rows)
    for position, row in enumerate(rows[header.stop :], header.stop):
        if row not in header_rows:  # Exports repeat the header on each printed page.
            yield position, row_text(names, row)


def grid_of(table: Sequence[Sequence[Cell]]) -> list[list[str]]:
    """A merged cell's text goes into every place that it covers."""
    places: list[dict[int, str]] = [{} for _ in table]
    for number, cells in enumerate(table):
        column = 0
        for cell in cells:
            while column in places[number]:
                column += 1
            text = one_line(" ".join(block.text for block in cell.blocks)) or ""
            columns = range(column, column + min(cell.num_columns, _MAX_COLUMNS))
            for covered in places[number : number + min(cell.num_rows, _MAX_ROWS)]:
                covered.update(dict.fromkeys(columns, text))
    return [[row.get(column, "") for column in range(max(row, default=-1) + 1)] for row in places]


def table_blocks(table: Sequence[Sequence[Cell]], num_header_rows: int = 0) -> list[Block]:
    """The rows of a table in a document. `num_header_rows` are marked as such, if the format can say."""
    blocks = [block for cell in chain.from_iterable(table) for block in cell.blocks]
    width = max(map(len, table), default=0)
    # Pages, letters and emails are often laid out with a table.
    holds_structure = any(block.level or block.is_row for block in blocks)
    if width < 2 or (holds_structure and not num_header_rows and len(table) <= _FORM_ROWS):
        return blocks
    rows = [row for row in grid_of(table) if any(row)]
    header = find_header(rows, presumed=num_header_rows > 0 or width > 2 or len(rows) > _FORM_ROWS)
    if header.stop < num_header_rows < len(rows):
        header = range(min(header.start, num_header_rows - 1), num_header_rows)
    return [Block(text, is_row=True) for _, text in row_texts(rows, header)]
