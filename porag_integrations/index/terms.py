"""Text to keyword-search terms. Stored indexes depend on this: a change needs a new format version.

A word counts both whole and by its parts, so "retry count" finds maxRetryCount, and the note of 2025-03-04
comes before that of 2025-04-03. The parts include what format 1 stored, so that can be searched as it is.
"""

import re
import unicodedata
from functools import lru_cache

import regex

from ..text.words import find_words, stems

# Scripts written without spaces, or with particles attached, are matched by characters and their pairs.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PART = regex.compile(rf"(?V1)([{_UNSPACED}]+)|([[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+)")
_HUMP = regex.compile(r"(?<=[\p{Ll}\d])(?=\p{Lu}\p{Ll})|(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
_CODE = re.compile(r"([a-z]{1,3})(\d{3,})")
# Dates, times, versions and addresses. They may begin inside a word, as in v1.2.
_NUMBERS = re.compile(r"(?<!\d)\d+(?:[-./:]\d+)+")
_MAX_NUMBERS = 6
# SQLite splits terms at ASCII punctuation, and not at this.
_JOINER = "·"
_EXPONENT = re.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁹₀-₉¼-¾])")
_ACCENT = re.compile("[\u0300-\u036f]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_COMMON = (
    "a an and are as at be been but by did do does for from had has have he her his how i if in into is it "
    "its of on or s she such t than that the their then there these they this to was were what when where "
    "which who whom whose why with you"
)
_STOP_WORDS = frozenset(_COMMON.split())
_MAX_QUERY_TERMS = 256


def _folded(word: str) -> str:
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", word).casefold()).translate(_PLAIN_LETTERS)
    return unicodedata.normalize("NFC", plain)


@lru_cache(maxsize=1 << 16)
def _forms(word: str) -> tuple[str, ...]:
    forms, parts = [], []
    for run, part in _PART.findall(word):
        if run:
            forms += [*run, *(run[place : place + 2] for place in range(len(run) - 1))]
            continue
        parts.append(_folded(part))
        if len(humps := _HUMP.split(part)) > 1:
            forms += map(_folded, humps)
    # max_retry_count and maxRetryCount have the same whole. That of 3.5 would be another number.
    if len(parts) > 1 and re.search("[-_]", word) and not "".join(parts).isdigit():
        forms.append("".join(parts))
    return tuple(filter(None, parts + forms))


def _words(text: str) -> list[str]:
    if not text.isascii():
        # The normal form of 10⁶ is 106.
        text = unicodedata.normalize("NFKC", _EXPONENT.sub(" ", text)).replace("\u00ad", "")
    words = [form for word in find_words(text) for form in _forms(word.text)]
    for found in _NUMBERS.findall(text):
        numbers = re.split(r"\D", found)[:_MAX_NUMBERS]
        # Each beginning too, so that 3.11 finds 3.11.7.
        words += [_JOINER.join(numbers[:count]) for count in range(2, len(numbers) + 1)]
    return words


def document_terms(text: str) -> str:
    words = _words(text)
    # "error 4012" should find E4012. A search for E4012 is not widened to every 4012.
    words += [code[2] for code in map(_CODE.fullmatch, words) if code]
    return " ".join(stems(words))


def query_terms(query: str) -> list[str]:
    """Stop words count only in a query that has nothing else."""
    words = _words(query)
    terms = dict.fromkeys(stems([word for word in words if word not in _STOP_WORDS] or words))
    return list(terms)[:_MAX_QUERY_TERMS]
