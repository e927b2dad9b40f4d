"""Where the words of a statement depart from those of its premise: numbers, units, names and negation."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher

from ..text.words import find_words, terms

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(value) for value, word in enumerate(_NUMBER_WORDS.split()) if word != "one"}
_NUMBER = re.compile(r"(?<![\d.])(\d+(?:,\d{3})*(?:\.\d+)*)(?:st|nd|rd|th)?\s?-?(%|[^\W\d]+(?:/\w+)?)?")
_NEGATION = re.compile(r"\b(?:not|no|never|cannot|neither|nor|none|without)\b(?! only| just)|n['’]t\b", re.I)
_MAX_REPLACED_WORDS = 5
_NEGATED_TERMS = 2  # How many content words a negation reaches.
# Words that measure. Each line is one unit in its spellings.
_UNITS = """% percent per|ms millisecond|s sec second|min minute|h hr hour|day|week|month|year|decade|century
|µg μg mcg microgram|mg milligram|g gram|kg kilogram kilo|lb pound|ton tonne|oz ounce|ml millilitre milliliter
|l litre liter|gallon|nm nanometer|mm millimetre millimeter|cm centimetre centimeter|m metre meter
|km kilometre kilometer|inch inche|ft foot feet|yard|mi mile|acre|hectare|kb kilobyte|mb megabyte|gb gigabyte
|tb terabyte|hz|khz|mhz|ghz|w watt|kw kilowatt|mw megawatt|v volt|mv|kv|hundred|thousand|million|billion bn
|trillion|dollar usd|euro eur|cent|am|pm|bc bce|ad ce"""
_UNIT_OF = {word: line.split()[0] for line in _UNITS.split("|") for word in line.split()}


def _quantities(text: str) -> list[tuple[str, str | None]]:
    """Each number in one spelling, with its unit if it has one."""
    text = re.sub(r"[a-z]+", lambda word: _DIGITS.get(word[0], word[0]), text.lower())
    found = []
    for number, following in _NUMBER.findall(text):
        value = re.sub(r"^0+(?=\d)|(?<=\d)\.0+$", "", number.replace(",", ""))
        found.append((value, _UNIT_OF.get(following) or _UNIT_OF.get(following.removesuffix("s"))))
    return found


def numbers(text: str) -> set[str]:
    return {value for value, _ in _quantities(text)}


def word_terms(text: str) -> set[str]:
    """Content terms other than numbers."""
    return {term for term in terms(text) if not term[0].isdigit() and term not in _DIGITS}


def name_terms(text: str) -> set[str]:
    """Of capitalised words and identifiers. A first word's capital says nothing, unless more follow."""
    words = [word.text for word in find_words(text)]
    is_name = [word != word.lower() or "_" in word for word in words]
    if words and words[0].istitle() and is_name[1:2] != [True]:
        is_name[0] = False
    return word_terms(" ".join(word for word, named in zip(words, is_name, strict=True) if named))


def changes_unit(statement: str, premise: str) -> bool:
    """Whether a number stands in both, but never with the same unit."""
    theirs = _quantities(premise)
    for value, unit in _quantities(statement):
        units = {other_unit for other, other_unit in theirs if other == value}
        if unit and units and None not in units and unit not in units:
            return True
    return False


def replaces(statement: str, sentence: str, kind: Callable[[str], set[str]]) -> bool:
    """Whether, lined up word by word, one has a name or a number (the `kind`) where the other has another."""
    ours, theirs = ([word.text for word in find_words(text)] for text in (statement, sentence))
    ours_lower, theirs_lower = ([word.lower() for word in words] for words in (ours, theirs))
    matcher = SequenceMatcher(None, ours_lower, theirs_lower, autojunk=False)
    only_ours = kind(statement) - kind(sentence) - word_terms(sentence)
    only_theirs = kind(sentence) - kind(statement) - word_terms(statement)
    for change, start, end, their_start, their_end in matcher.get_opcodes():
        if change == "replace" and max(end - start, their_end - their_start) <= _MAX_REPLACED_WORDS:
            new, old = " ".join(ours[start:end]), " ".join(theirs[their_start:their_end])
            if (word_terms(new) | numbers(new)) & only_ours and (
                word_terms(old) | numbers(old)
            ) & only_theirs:
                return True
    return False


def turns_round(statement: str, sentence: str) -> bool:
    """Whether one negates words that the other has too, and the other has no negation to match."""

    def negated(text: str) -> list[set[str]]:
        return [set(terms(text[found.end() :])[:_NEGATED_TERMS]) for found in _NEGATION.finditer(text)]

    def count(ours: str, theirs: str) -> int:
        return sum(bool(scope & set(terms(theirs))) for scope in negated(ours))

    return count(statement, sentence) != count(sentence, statement)
