"""Cutting a page into regions in the order of reading, so that each column of text is read whole."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from .lines import Phrase, lines_of, reads_leftwards

# Distances are in ems. A column of prose is at least this wide, and this much white space ends it.
_PROSE_WIDTH = 9
_BREAK = 3.5
_MIN_LINES = 2
_OPEN_END = re.compile(r".*\w[,-]|a|an|the|and|or|of|to|at|in|on|for|with|by|is|are")


def _gutters(phrases: list[Phrase]) -> list[float]:
    """Places just outside an edge that a long line shares with others."""
    long = [phrase for phrase in phrases if phrase.right - phrase.left > _PROSE_WIDTH * phrase.size]
    leftwards = reads_leftwards(long)

    def edge_of(phrase: Phrase) -> int:
        return round(phrase.right) + 3 if leftwards else round(phrase.left) - 3

    counts = Counter(map(edge_of, phrases))
    return [edge for edge, _ in Counter(map(edge_of, long)).most_common(8) if counts[edge] >= _MIN_LINES]


def _stretches(phrases: list[Phrase], gutter: float) -> Iterator[list[Phrase]]:
    """Runs of lines, from the top, that leave the gutter open."""
    stretch: list[Phrase] = []
    for phrase in phrases:
        crosses = phrase.left < gutter < phrase.right
        if stretch and (crosses or phrase.baseline - stretch[-1].baseline > _BREAK * phrase.size):
            yield stretch
            stretch = []
        if not crosses:
            stretch.append(phrase)
    yield stretch


def _is_wide(lines: list[Phrase]) -> bool:
    return median((line.right - line.left) / line.size for line in lines) > _PROSE_WIDTH


def _runs_on(lines: list[Phrase]) -> bool:
    """Lines of prose begin or end in mid-sentence. A table's cells begin with a capital or a figure."""
    starts = [line.words[0].text[0] for line in lines]
    num_open_starts = sum(letter.isalpha() and not letter.isupper() for letter in starts)
    num_open_ends = sum(bool(_OPEN_END.fullmatch(line.words[-1].text)) for line in lines)
    return max(num_open_starts, num_open_ends) >= 0.25 * len(lines)


def _are_columns(left: list[Phrase], right: list[Phrase]) -> bool:
    # Of each line, the phrase that is next to the gutter.
    sides = [line[-1] for line in lines_of(left)], [line[0] for line in lines_of(right)]
    fewer, more = sorted(sides, key=len)
    if len(fewer) < _MIN_LINES:
        return False
    # A table of sentences would have a header, which is none.
    are_sentences = all(line.words[-1].text.endswith(".") for side in sides for line in side)
    if all(map(_is_wide, sides)) and (are_sentences or all(map(_runs_on, sides))):
        return True
    # A table's cells share their baselines, and a side bar's lines do so only by chance.
    level = sum(any(abs(line.baseline - other.baseline) < 1 for other in more) for line in fewer)
    if len(fewer) > 3 and level < len(fewer) / 2 and _is_wide(more) and _runs_on(more):
        # Short cells set in the middle of their rows are not level either, but they are far apart.
        steps = [below.baseline - above.baseline for above, below in pairwise(fewer)]
        return median(steps) < 2 * fewer[0].size
    return False


def regions(phrases: list[Phrase]) -> Iterator[list[Phrase]]:
    phrases = sorted(phrases, key=lambda phrase: phrase.baseline)
    splits = []
    for gutter in _gutters(phrases):
        for stretch in _stretches(phrases, gutter):
            left = [phrase for phrase in stretch if phrase.left < gutter]
            right = [phrase for phrase in stretch if phrase.left >= gutter]
            if left and right and _are_columns(left, right):
                splits.append((stretch, left, right))
    if not splits:
        yield phrases
        return
    stretch, left, right = max(splits, key=lambda split: len(split[0]))
    start = phrases.index(stretch[0])
    sides = (right, left) if reads_leftwards(stretch) else (left, right)
    for part in (phrases[:start], *sides, phrases[start + len(stretch) :]):
        if part:
            yield from regions(part)
