"""Running headers, footers and page numbers: lines that stand apart at a page's edge, page after page."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from .grids import Line
from .lines import line_text, lines_of, phrases_of
from .page import Page, usual_size

# The share of a page's height, at its top and at its bottom, that is searched.
_MARGIN = 0.2
_PAGE_NUMBER = re.compile(r"(?i)\W*((page|seite|página|pagina|p\.) ?)?\d+( ?(/|of|von|de|sur) ?\d+)?\W*")
# Printed page numbers may start after the front pages. An invoice's number that counts up is further off.
_MAX_OFFSET = 60


def _outermost(lines: list[Line], edge: float, height: float) -> list[Line]:
    """Up to four lines that have white space between them and the rest. A table's header has none."""
    count = 0
    for number, (line, following) in enumerate(pairwise(lines[:5]), 1):
        if abs(line[0].baseline - edge) > _MARGIN * height:
            break
        is_table_header = len(line) > 1 and abs(len(line) - len(following)) <= 1 < len(following)
        gap = abs(following[0].baseline - line[0].baseline) / line[0].size
        if gap > (3.5 if is_table_header else 1.9):
            count = number
    return lines[:count]


def _keys(
    line: Line, page_number: int, body_size: float, is_footer: bool
) -> Iterator[tuple[str, int | None]]:
    """What the line would have in common with its likes: its text, or that and how its number counts."""
    text = line_text(line)
    if line[0].size > 1.15 * body_size:
        return  # A heading.
    yield text, None
    is_apart = any(_PAGE_NUMBER.fullmatch(phrase.text) for phrase in line)
    # At the top, "Section 3" on the third page may well be text.
    if is_footer or is_apart or line[0].size < body_size or re.search(r"(?i)\b(page|seite|página) \d", text):
        for number in re.finditer(r"\d{1,5}", text):
            if abs(offset := int(number[0]) - page_number) < _MAX_OFFSET or _PAGE_NUMBER.fullmatch(text):
                yield text[: number.start()] + text[number.end() :], offset


def take_running_lines(pages: list[Page]) -> list[list[str]]:
    """Removes them. Returns for each page those that first appear on it, so that each is read once."""
    body_size = usual_size(word for page in pages for word in page.words)
    candidates = []
    for number, page in enumerate(pages):
        lines, height = lines_of(phrases_of(page.words)), page.bottom - page.top
        top = _outermost(lines, page.top, height)
        bottom = _outermost(lines[::-1], page.bottom, height)
        for line in top + bottom[::-1]:
            candidates.append((number, line, set(_keys(line, number, body_size, line in bottom))))
    counts = Counter(key for key, _ in {(key, number) for number, _, keys in candidates for key in keys})
    enough = 2 if len(pages) <= 3 else 3
    first_seen: list[list[str]] = [[] for _ in pages]
    seen: set[tuple[str, int | None]] = set()
    for number, line, keys in candidates:
        if repeated := {key for key in keys if counts[key] >= enough}:
            taken = {id(word) for phrase in line for word in phrase.words}
            pages[number].words = [word for word in pages[number].words if id(word) not in taken]
            if not repeated & seen and not _PAGE_NUMBER.fullmatch(text := line_text(line)):
                first_seen[number].append(text)
            seen |= repeated
    return first_seen
