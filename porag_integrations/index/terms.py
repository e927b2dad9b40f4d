"""Text to keyword-search terms. Stored indexes depend on this: a change needs a new format version."""

import re
import unicodedata

import regex

from ..text.words import stems

# Scripts written without spaces, or with particles attached, are matched by characters and their pairs.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(rf"(?V1)([{_UNSPACED}]+)|([[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+)")
_ASCII_WORD = re.compile("[a-z0-9]+")
_ACCENT = re.compile("[\u0300-\u036f\u00ad]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_COMMON = (
    "a an and are as at be been but by did do does for from had has have he her his how i if in into is it "
    "its of on or s she such t than that the their then there these they this to was were what when where "
    "which who whom whose why with you"
)
_STOP_WORDS = frozenset(_COMMON.split())
_MAX_QUERY_TERMS = 256


def _words(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    folded = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_PLAIN_LETTERS)
    words = []
    for run, word in _TOKEN.findall(unicodedata.normalize("NFC", folded)):
        words += [word] if word else [*run, *(run[i : i + 2] for i in range(len(run) - 1))]
    return words


def document_terms(text: str) -> str:
    return " ".join(stems(_words(text)))


def query_terms(query: str) -> list[str]:
    """Stop words count only in a query that has nothing else."""
    words = _words(query)
    terms = dict.fromkeys(stems([word for word in words if word not in _STOP_WORDS] or words))
    return list(terms)[:_MAX_QUERY_TERMS]
