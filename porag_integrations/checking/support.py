"""Which of the passages read support an answer. Small models write no reliable markers, so we work it out."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from ..results import Passage
from ..text.words import split_sentences, terms

_MIN_NEW_SHARE = 0.2  # Of a sentence's own terms, for a passage to be cited on their account.


def invented_markers(answer: str, texts: Sequence[str], num_sources: int) -> list[str]:
    """Markers such as [9] that name no source and are not quoted from one of `texts`."""
    markers = dict.fromkeys(re.findall(r"(?<![\w\]])\[\d{1,3}\]", answer))
    return [
        m for m in markers if not 1 <= int(m[1:-1]) <= num_sources and not any(m in text for text in texts)
    ]


def find_support(
    answer: str, question: str, passages: Sequence[Passage], attention: Callable[[], Sequence[float]]
) -> tuple[set[int], float]:
    """The indexes of the supporting passages, and the share of the answer's terms that is accounted for.

    Each sentence cites the fewest passages that hold the terms it adds to the question. `attention` gives
    each passage's share of the model's attention: it settles ties, and a bare "yes" or "no".
    """
    attention = cache(attention)
    held = [set(terms(passage.titled_text)) for passage in passages]
    asked, said = set(terms(question)), set(terms(answer))
    if not passages or not answer.strip():
        return set(), 0.0
    if said <= asked:
        related = [index for index, own in enumerate(held) if own & asked]
        if not related:
            return set(), 0.0
        return {max(related, key=lambda index: attention()[index])}, 1.0

    cited = set()
    for sentence in split_sentences(answer):
        whole = set(terms(sentence))
        added = whole - asked
        open_terms = set(added)
        while open_terms:
            gains = [(len(own & open_terms), len(own & whole)) for own in held]
            if max(gains)[0] < _MIN_NEW_SHARE * len(added):
                break
            tied = [index for index, gain in enumerate(gains) if gain == max(gains)]
            best = tied[0] if len(tied) == 1 else max(tied, key=lambda index: attention()[index])
            cited.add(best)
            open_terms -= held[best]
    # A passage that ties the question to a cited one, by naming its subject, is a step of the same argument.
    covered = set().union(*(held[index] for index in cited))
    for index, own in enumerate(held):
        if cited and len((own & asked & said) - covered) >= 1 and (own & said & covered) - asked:
            cited.add(index)
    return cited, len(said & asked.union(*held)) / len(said)
