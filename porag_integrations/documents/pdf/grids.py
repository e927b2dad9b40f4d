"""Finding a page's tables: by their ruled lines, or by the gaps that their rows have in common."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from ..tables import kind_of
from .drawing import TOLERANCE
from .lines import Phrase, line_text, lines_of, phrases_of, reads_leftwards
from .page import Rule, Word

Line = list[Phrase]
Span = tuple[float, float]
# A page with more rules in one direction is graph paper or a drawing.
_MAX_RULES = 500


@dataclass
class Table:
    """A cell holds its lines of text. `columns` are the spans of x that they take."""

    rows: list[list[list[str]]]
    columns: list[Span]
    top: float
    is_ruled: bool


def _meet(horizontal: Rule, vertical: Rule) -> bool:
    return (
        horizontal.start - TOLERANCE <= vertical.at <= horizontal.end + TOLERANCE
        and vertical.start - TOLERANCE <= horizontal.at <= vertical.end + TOLERANCE
    )


def _networks(horizontals: list[Rule], verticals: list[Rule]) -> list[tuple[set[Rule], set[Rule]]]:
    """Groups of rules that are joined to each other."""
    networks: list[tuple[set[Rule], set[Rule]]] = []
    for vertical in verticals:
        across, down = {rule for rule in horizontals if _meet(rule, vertical)}, {vertical}
        for network in [network for network in networks if network[0] & across]:
            networks.remove(network)
            across, down = across | network[0], down | network[1]
        networks.append((across, down))
    return [(across, down) for across, down in networks if len(across) > 1]


def _edges(along: set[Rule], across: set[Rule]) -> list[float]:
    """Where cells begin and end. A table need not be ruled on its outside."""
    ends = min(rule.start for rule in across), max(rule.end for rule in across)
    edges: list[float] = []
    for at in sorted([*(rule.at for rule in along), *ends]):
        if not edges or at - edges[-1] > 2 * TOLERANCE:
            edges.append(at)
    return edges


def _is_ruled(rules: set[Rule], at: float, span: Span) -> bool:
    middle = sum(span) / 2
    return any(abs(rule.at - at) <= 2 * TOLERANCE and rule.start < middle < rule.end for rule in rules)


def _in_reading_order(table: Table, phrases: list[Phrase]) -> Table:
    if reads_leftwards(phrases):
        table.rows, table.columns = [row[::-1] for row in table.rows], table.columns[::-1]
    return table


def _ruled_table(words: list[Word], across: set[Rule], down: set[Rule]) -> tuple[Table, list[Word]] | None:
    """The table that these rules draw, if they draw one, and the words outside it."""
    xs, ys = _edges(down, across), _edges(across, down)
    if len(xs) < 3 or len(ys) < 3:
        return None
    # Each place's cell, named by its top left place. Where a rule is missing, cells are merged.
    cell_of: dict[tuple[int, int], tuple[int, int]] = {}
    for row, height in enumerate(pairwise(ys)):
        for column, width in enumerate(pairwise(xs)):
            if column and not _is_ruled(down, xs[column], height):
                cell_of[row, column] = cell_of[row, column - 1]
            elif row and not _is_ruled(across, ys[row], width):
                cell_of[row, column] = cell_of[row - 1, column]
            else:
                cell_of[row, column] = (row, column)
    if 2 * len(set(cell_of.values())) < len(cell_of):
        return None  # Boxes that overlap, as in a diagram.
    inside: dict[tuple[int, int], list[Word]] = defaultdict(list)
    outside: list[Word] = []
    for word in words:
        place = bisect(ys, word.baseline - 0.3 * word.size) - 1, bisect(xs, (word.left + word.right) / 2) - 1
        (inside[cell_of[place]] if place in cell_of else outside).append(word)
    cells = {cell: lines_of(phrases_of(held)) for cell, held in inside.items()}
    num_full_rows = sum(sum(cell[0] == row for cell in cells) > 1 for row in range(len(ys)))
    # Where only groups of rows or columns are ruled, the gaps in the text say more than the rules.
    holds_rows = any(
        len(lines) > 1 and all(kind_of(line_text(line)) in ("number", "date") for line in lines)
        for lines in cells.values()
    )
    holds_columns = any(sum(len(line) > 1 for line in lines) > 2 for lines in cells.values())
    if num_full_rows < 2 or holds_rows or holds_columns:
        return None
    texts = {cell: [line_text(line) for line in lines] for cell, lines in cells.items()}
    rows = [
        [texts.get(cell_of[row, column], []) for column in range(len(xs) - 1)] for row in range(len(ys) - 1)
    ]
    table = Table([row for row in rows if any(row)], list(pairwise(xs)), ys[0], is_ruled=True)
    phrases = [phrase for lines in cells.values() for line in lines for phrase in line]
    return _in_reading_order(table, phrases), outside


def ruled_tables(
    words: list[Word], horizontals: list[Rule], verticals: list[Rule]
) -> tuple[list[Table], list[Word]]:
    """The tables, and the words that are in none."""
    tables = []
    if max(len(horizontals), len(verticals)) <= _MAX_RULES:
        for across, down in _networks(horizontals, verticals):
            if found := _ruled_table(words, across, down):
                tables.append(found[0])
                words = found[1]
    return tables, words


def _widened(columns: list[Span], line: Line) -> list[Span] | None:
    """The columns with this line's cells in them, or None if a cell runs across two."""
    widened = list(columns)
    for cell in line:
        hits = [span for span in widened if span[0] < cell.right and cell.left < span[1]]
        if len(hits) > 1:
            return None
        widened = [span for span in widened if span not in hits]
        edges = [cell.left, cell.right, *(edge for span in hits for edge in span)]
        widened.append((min(edges), max(edges)))
    return sorted(widened)


def _cells(line: Line, columns: list[Span]) -> list[str]:
    return [line_text([cell for cell in line if left <= cell.left < right]) for left, right in columns]


def _with_headers_over_values(columns: list[Span], lines: list[Line]) -> list[Span]:
    """A header on the left of its column and amounts on the right do not overlap, yet are one column."""
    header, *body = [_cells(line, columns) for line in lines]
    joined: list[Span] = []
    is_bare_header = False
    for place, span in enumerate(columns):
        if is_bare_header and not header[place]:
            joined[-1] = (joined[-1][0], span[1])
        else:
            joined.append(span)
        is_bare_header = bool(header[place]) and not any(row[place] for row in body)
    return joined


def _carries_on(row: list[list[str]], cells: list[str], step_ems: float) -> bool:
    """Whether a line is more of the row above."""
    if step_ems < 0.8:  # Cells set in the middle of a row's height stand between a longer cell's lines.
        return True
    if step_ems > 1.5:
        return False
    is_only_words = all(kind_of(cell) in ("text", "missing") for cell in cells)
    if cells[0][:1].islower():
        return not any(row[1:]) or (is_only_words and not any(cells[1:]))
    return is_only_words and not cells[0]


def _rows(lines: list[Line], columns: list[Span]) -> list[list[list[str]]]:
    rows: list[list[list[str]]] = []
    for above, line in zip([lines[0], *lines], lines, strict=False):
        cells = _cells(line, columns)
        if not rows or not _carries_on(
            rows[-1], cells, (line[0].baseline - above[0].baseline) / line[0].size
        ):
            rows.append([[] for _ in cells])
        for held, cell in zip(rows[-1], cells, strict=True):
            if cell:
                held.append(cell)
    return rows


def _extent(lines: list[Line], start: int) -> tuple[int, list[Span]]:
    """Where the table that starts at this line would stop, and its columns."""
    stop, columns = start, []
    widened: list[Span] | None = []
    for number in range(start, len(lines)):
        line = lines[number]
        step = line[0].baseline - lines[max(number - 1, start)][0].baseline
        widened = _widened(widened or [], line)
        is_heading = line[0].size > 1.15 * lines[start][0].size
        if widened is None or is_heading or step > 3.5 * line[0].size or number - stop > 6:
            break
        is_wrapped_cell = number == stop and line[0].left > widened[0][1] and step < 1.5 * line[0].size
        if len(line) > 1 or is_wrapped_cell:
            stop, columns = number + 1, widened
    return stop, columns


def continued_table(items: list[Table | Line], columns: list[Span]) -> list[Table | Line]:
    """Opening lines that are too few to show their columns are a table if they fit those given."""
    run: list[Line] = []
    for item in items:
        if isinstance(item, Table) or (run and item[0].baseline - run[-1][0].baseline > 3.5 * item[0].size):
            break
        widened = _widened(columns, item)
        if widened is None or len(widened) != len(columns):
            break
        run.append(item)
        columns = widened
    while run and len(run[-1]) < 2:
        run.pop()
    if not run:
        return items
    table = Table(_rows(run, columns), columns, run[0][0].baseline, is_ruled=False)
    return [_in_reading_order(table, [phrase for line in run for phrase in line]), *items[len(run) :]]


def aligned_tables(lines: list[Line]) -> Iterator[Table | Line]:
    """The lines, with each run whose gaps line up made into a table."""
    start = 0
    while start < len(lines):
        stop, columns = _extent(lines, start) if len(lines[start]) > 1 else (start, [])
        run = lines[start:stop]
        widths = [len(line) for line in run if len(line) > 1]
        # Two lines of justified text can have a gap in the same place by chance.
        if len(widths) >= 3 or (len(widths) == 2 and max(widths) == len(columns) > 2):
            columns = _with_headers_over_values(columns, run)
            table = Table(_rows(run, columns), columns, run[0][0].baseline, is_ruled=False)
            yield _in_reading_order(table, [phrase for line in run for phrase in line])
            start = stop
        else:
            yield lines[start]
            start += 1
