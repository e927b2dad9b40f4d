"""How well two passages, taken together, answer a question: the features that the name chase weighs."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from ..results import Passage
from ..text.words import find_names, terms

_OPENING_CHARS = 12  # A name that starts this early is what an untitled passage is about.


def subject_of(passage: Passage) -> str:
    """What a passage is about: its innermost heading, or else the name that it opens with."""
    if passage.title:
        return re.sub(r"\s*\(.*\)$", "", passage.title.rpartition(" > ")[2])
    names = find_names(passage.text, 0, 120)
    return names[0].text if names and names[0].start < _OPENING_CHARS else ""


def _phrase(text: str) -> str:
    return f" {' '.join(terms(text))} "


class _Text:
    def __init__(self, text: str, subject: str = "") -> None:
        self.subject = _phrase(subject)
        self.phrase = _phrase(text)
        self.terms = set(self.phrase.split()) | set(self.subject.split())
        self.names = {phrase for name in find_names(text) if (phrase := _phrase(name.text)).strip()}

    def mentions(self, subject: str) -> float:
        """1 for the very name, less for a longer or shorter form of it, and 0.5 for its words in passing."""
        if not (wanted := set(subject.split())):
            return 0.0
        names = (set(name.split()) for name in self.names)
        likeness = max((len(wanted & name) / len(wanted | name) for name in names), default=0.0)
        return likeness if likeness > 0.5 else 0.5 * (subject in self.phrase)


class Ties:
    def __init__(self, question: str, passages: Sequence[Passage]) -> None:
        self._question = _Text(question)
        self._texts = {passage.id: _Text(passage.text, subject_of(passage)) for passage in passages}
        # Rarity among the candidates: what they all share cannot tell them apart.
        self._counts = Counter(term for text in self._texts.values() for term in text.terms)
        rarity = {t: math.log((len(passages) + 2) / (self._counts[t] + 1)) for t in self._question.terms}
        self._asked = {term: value / sum(rarity.values()) for term, value in rarity.items()}

    def pairs(
        self, read: Sequence[Passage], plain: Sequence[Passage], steered: Sequence[Passage]
    ) -> dict[tuple[str, str], dict[str, float]]:
        """Features by ids. `plain` is what the question finds, `steered` what LRP's query finds."""
        ids = [passage.id for passage in read]
        ranks, steered_ranks = (
            {passage.id: 1 / (1 + place / 3) for place, passage in enumerate(hits)}
            for hits in (plain, steered)
        )
        return {
            (first, second): self._features(self._texts[first], self._texts[second])
            | {
                "rank": ranks.get(second, 0.0),
                "steered_rank": steered_ranks.get(second, 0.0) - ranks.get(second, 0.0),
                "first_leads": place == 0,
                "both_read": second in ids,
            }
            for place, first in enumerate(ids)
            for second in self._texts
            if second not in ids[: place + 1]
        }

    def _features(self, first: _Text, second: _Text) -> dict[str, float]:
        asked = self._question
        subjects = [set(text.subject.split()) for text in (first, second)]
        differs = not (subjects[1] <= subjects[0] or (subjects[0] and subjects[0] <= subjects[1]))
        shared = {
            name: 1 / math.sqrt(max(min(self._counts[term] for term in name.split()) - 1, 1))
            for name in first.names
            if name in f"{second.subject}{second.phrase}"
            and not set(name.split()) <= asked.terms | subjects[0]
        }
        asks = [asked.mentions(text.subject) for text in (first, second)]
        return {
            "link": differs * max(first.mentions(second.subject), second.mentions(first.subject)),
            "shared_name": max(shared.values(), default=0.0),
            "first_asked": asks[0],
            "second_asked": asks[1],
            "both_asked": differs * min(asks),
            "first_coverage": self._share(first.terms),
            "second_coverage": self._share(second.terms),
            "added_coverage": self._share(second.terms - first.terms),
            "names_covered": sum(
                name in f"{first.subject}{first.phrase}{second.subject}{second.phrase}"
                for name in asked.names
            )
            / max(len(asked.names), 1),
        }

    def _share(self, held: set[str]) -> float:
        return sum(weight for term, weight in self._asked.items() if term in held)
