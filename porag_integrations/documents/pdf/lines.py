"""Words into phrases and lines, and those into text in the order of reading."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import regex

from ..typography import Script, joined_runs
from .glyphs import is_right_to_left
from .page import Word, usual_size

# Distances are in ems: multiples of the font's size.
_SPACE = 0.15
_CELL_GAP = 0.8
_MARKER = re.compile(r"[^\w\s]|\(?(\d{1,2}|[a-z]|[ivx]+)[.)]|\[\d+\]")
# The dots that lead the eye along a line of contents.
_LEADER = re.compile(r"\.( ?\.){4,}")
_SIGNS_AROUND = re.compile(r"([.,:;!?()\[\]\"]*)(.*?)([.,:;!?()\[\]\"]*)")
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")


class Phrase:
    """Words on one line with no wide gap between them: a column's line, or a table's cell."""

    def __init__(self, words: list[Word]) -> None:
        self.words = sorted(words, key=lambda word: word.left)
        self.left, self.right = self.words[0].left, max(word.right for word in words)
        self.size = _main_size(words)
        self.baseline = next(word.baseline for word in words if word.size == self.size)

    @property
    def text(self) -> str:
        return line_text([self])


def _main_size(words: list[Word]) -> float:
    """The largest, so that the rest may be superscripts. A large initial or sign does not count."""
    usual = usual_size(words)
    larger = [word.size for word in words if usual < word.size < 1.8 * usual and word.text[-1].isalnum()]
    return max(larger, default=usual)


def share_a_line(first: Word | Phrase, second: Word | Phrase) -> bool:
    large, small = max(first.size, second.size), min(first.size, second.size)
    # Smaller text may be raised or lowered.
    reach = 0.55 * min(large, 1.8 * small) if small < 0.9 * large else 0.35 * large
    return abs(first.baseline - second.baseline) < reach


def phrases_of(words: Iterable[Word]) -> list[Phrase]:
    """Words that were drawn one after the other, and stand side by side."""
    runs: list[list[Word]] = []
    for word in words:
        if runs and any(share_a_line(other, word) for other in runs[-1][-2:]):
            last = runs[-1][-1]
            if max(word.left - last.right, last.left - word.right) < _CELL_GAP * max(word.size, last.size):
                runs[-1].append(word)
                continue
        runs.append([word])
    return [Phrase(run) for run in runs]


def lines_of(phrases: Iterable[Phrase]) -> list[list[Phrase]]:
    """From top to bottom, and each from left to right."""
    lines: list[list[Phrase]] = []
    anchor = None
    for phrase in sorted(phrases, key=lambda phrase: phrase.baseline):
        if anchor and share_a_line(anchor, phrase):
            lines[-1].append(phrase)
            anchor = max(anchor, phrase, key=lambda phrase: phrase.size)
        else:
            lines.append([phrase])
            anchor = phrase
    return [_without_narrow_gaps(line) for line in lines]


def _without_narrow_gaps(line: list[Phrase]) -> list[Phrase]:
    """A bullet, a list number or a currency sign belongs to what follows it, however far off."""
    joined: list[Phrase] = []
    for phrase in sorted(line, key=lambda phrase: phrase.left):
        if joined:
            last = joined[-1]
            sign = last.words[0].text if len(last.words) == 1 else ""
            is_marker = sign in ("$", "€", "£", "☐", "☒") or (len(joined) == 1 and _MARKER.fullmatch(sign))
            if is_marker or phrase.left - last.right < _CELL_GAP * max(last.size, phrase.size):
                joined[-1] = Phrase(last.words + phrase.words)
                continue
        joined.append(phrase)
    return joined


def reads_leftwards(phrases: Iterable[Phrase]) -> bool:
    letters = "".join(word.text for phrase in phrases for word in phrase.words)
    return not letters.isascii() and len(_RIGHT_TO_LEFT.findall(letters)) > len(
        _LEFT_TO_RIGHT.findall(letters)
    )


def _direction(word: Word) -> str:
    if is_right_to_left(word.text[0]):
        return "leftwards"
    if any(letter.isalpha() for letter in word.text):
        return "rightwards"
    return "neutral"


def _in_reading_order(words: list[Word], leftwards: bool) -> list[Word]:
    """Runs against the line's direction are turned round, with the numbers and signs inside them."""
    against = "rightwards" if leftwards else "leftwards"
    ordered = words[::-1] if leftwards else words
    directions = [_direction(word) for word in ordered]
    strong = [place for place, direction in enumerate(directions) if direction != "neutral"]
    for first, second in pairwise(strong):
        if directions[first] == directions[second] == against:
            directions[first:second] = [against for _ in range(first, second)]
    result = []
    for direction, group in groupby(zip(ordered, directions, strict=True), key=lambda pair: pair[1]):
        run = [word for word, _ in group]
        result += run[::-1] if direction == against else run
    return result


def _signs_apart(word: Word) -> list[Word]:
    """The full stop after a number is drawn on its left, in a line that is read leftwards."""
    if is_right_to_left(word.text[0]) or not (parts := _SIGNS_AROUND.fullmatch(word.text)):
        return [word]
    texts = [*parts[1], parts[2], *parts[3]]
    return [replace(word, text=text) for text in texts if text]


def line_text(line: Sequence[Phrase]) -> str:
    words = [word for phrase in line for word in phrase.words]
    if not words:
        return ""
    whole = line[0] if len(line) == 1 else Phrase(words)
    is_mixed = any(is_right_to_left(word.text[0]) for word in words)
    leftwards = is_mixed and reads_leftwards(line)
    # Spaces are put in from left to right, and then turned round with the words.
    items: list[Word] = []
    for before, word in zip([None, *words], words, strict=False):
        gap = (word.left - before.right) / max(before.size, word.size) if before else 0
        if gap > _SPACE or (word.spaced and gap > 0.05):
            items.append(Word(" ", word.left, word.left, whole.baseline, whole.size))
        items += _signs_apart(word) if leftwards else [word]
    if is_mixed:
        items = _in_reading_order(items, leftwards)
    text = joined_runs((item.text, _script(item, whole)) for item in items)
    text = _LEADER.sub("...", text)
    # Some programs store the bracket that is meant, and others the one that is drawn.
    if leftwards and re.match(r"[^(]*\)[^)]*\(", text):
        return text.translate(str.maketrans("()[]", ")(]["))
    return text


def _script(word: Word, line: Phrase) -> Script:
    rise = (line.baseline - word.baseline) / line.size
    if word.size < 0.9 * line.size and rise > 0.15:
        return "superscript"
    if word.size < 0.9 * line.size and rise < -0.06:
        return "subscript"
    return None
