"""Justified lines, whose spaces can be as wide as the gaps between a table's cells."""

from collections import defaultdict
from itertools import pairwise

from .lines import Phrase, share_a_line

# Distances are in ems.
_MIN_WIDTH = 9
_MAX_INDENT = 3
_MAX_SPACE = 6


def _is_stretched(phrases: list[Phrase]) -> bool:
    """Whether these are words of prose with equal spaces between them."""
    words = [word for phrase in phrases for word in phrase.words]
    gaps = [(second.left - first.right) / first.size for first, second in pairwise(words)]
    spaces = [gap for gap in gaps if gap > 0.15]
    num_lowercase = sum(word.text[0].islower() for word in words)
    return (
        bool(spaces) and max(spaces) < min(1.5 * min(spaces), _MAX_SPACE) and 3 * num_lowercase >= len(spaces)
    )


def _line_start(phrases: list[Phrase], margins: list[float]) -> int | None:
    """Where a stretched line begins that ends with the last phrase, if it begins at one of these margins."""
    for start in range(len(phrases) - 2, -1, -1):
        first, following = phrases[start], phrases[start + 1]
        if not share_a_line(first, following) or first.right > following.left:
            break
        if not _is_stretched(phrases[start:]):
            continue
        is_first_of_line = start == 0 or not share_a_line(phrases[start - 1], first)
        indent = _MAX_INDENT * first.size if is_first_of_line else 1
        if any(-1 < first.left - margin < indent for margin in margins):
            return start
    return None


def with_justified_lines(phrases: list[Phrase]) -> list[Phrase]:
    """Joins the words that fill the same width as an unbroken line does. `phrases` are in drawing order."""
    margins_by_right_edge: dict[int, list[float]] = defaultdict(list)
    for phrase in phrases:
        if phrase.right - phrase.left > _MIN_WIDTH * phrase.size:
            for offset in (-1, 0, 1):
                margins_by_right_edge[round(phrase.right) + offset].append(phrase.left)
    joined: list[Phrase] = []
    for phrase in phrases:
        joined.append(phrase)
        margins = margins_by_right_edge.get(round(phrase.right))
        if margins and (start := _line_start(joined, margins)) is not None:
            joined[start:] = [Phrase([word for part in joined[start:] for word in part.words])]
    return joined
