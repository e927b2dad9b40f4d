"""How a passage ties in with a question and with the passages already chosen. Letter case plays no part."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from ..results import Passage
from ..text.words import find_words, split_sentences, terms

_MAX_PHRASE_WORDS = 4


def phrases(text: str) -> list[str]:
    """Runs of content words, between stop words and punctuation. Names are among them."""
    runs: list[list[str]] = []
    end = None
    for word in find_words(text):
        if not word.is_content:
            continue
        if end is not None and text[end : word.start] in (" ", ". ") and len(runs[-1]) < _MAX_PHRASE_WORDS:
            runs[-1].append(word.text)
        else:
            runs.append([word.text])
        # Only after an initial does a run go on past a full stop.
        end = None if text[word.end : word.end + 1] == "." and len(word.text) > 1 else word.end
    return [" ".join(run) for run in runs]


def _joined(text: str) -> str:
    return f" {' '.join(terms(text))} "


class Text:
    """A text's terms. Its `subject` is its innermost heading, or else the phrase that it opens with."""

    def __init__(self, body: str, title: str = "") -> None:
        heading = re.sub(r"\s*\(.*\)$", "", title.rpartition(" > ")[2])
        self.subject = _joined(heading or next(iter(phrases(body[:200])), ""))
        self.sentences = [_joined(sentence) for sentence in split_sentences(body)]
        self.joined = "".join(self.sentences).replace("  ", " ")
        self.terms = set(self.joined.split()) | set(terms(title))
        self.pairs = set(pairwise(self.joined.split())) | set(pairwise(self.subject.split()))
        self.phrases = {_joined(phrase) for phrase in phrases(body)}

    def names(self, other: "Text") -> bool:
        return bool(other.subject.strip()) and other.subject in self.joined


@lru_cache(maxsize=1024)
def _text(body: str, title: str) -> Text:
    return Text(body, title)


def text_of(passage: Passage) -> Text:
    return _text(passage.table_header + passage.text, passage.full_title)


class Ties:
    def __init__(self, question: str, history: str, pool: Sequence[Passage]) -> None:
        self.question, self._history = Text(question), Text(history)
        texts = [text_of(passage) for passage in pool]
        # Rarity among the candidates: what they all share cannot tell them apart.
        self._counts = Counter(term for text in texts for term in text.terms)
        self._pair_counts = Counter(pair for text in texts for pair in text.pairs)
        self._size = len(pool)

    def share(self, wanted: set[str], held: set[str]) -> float:
        """How much of `wanted` is in `held`, where rare terms count for more."""
        rarity = {term: math.log((self._size + 2) / (self._counts[term] + 1)) for term in sorted(wanted)}
        return sum(value for term, value in rarity.items() if term in held) / (sum(rarity.values()) or 1)

    def is_asked(self, text: Text) -> bool:
        """Whether the question names its subject."""
        return self.question.names(text)

    def features(self, passage: Passage, chosen: Sequence[Passage]) -> dict[str, float]:
        asked, own = self.question.terms, text_of(passage)
        earlier = [text_of(other) for other in chosen]
        covered = set().union(*(text.terms for text in earlier))
        subject = set(own.subject.split())
        others = [text for text in earlier if not subject <= set(text.subject.split())]
        links = [(text, self._link(text, own)) for text in others]
        named = [text for text in earlier if self.is_asked(text)]
        return {
            "coverage": self.share(asked, own.terms),
            "added_coverage": self.share(asked, own.terms - covered),
            "covered": self.share(asked, covered),
            "asked_pairs": len(self.question.pairs & own.pairs) / max(len(self.question.pairs), 1),
            "subject_asked": self.is_asked(own) * min(len(subject), 3) / 3,
            "subject_share": self.share(subject, asked),
            "new_subject_asked": self.is_asked(own) * self.share(subject, asked - covered),
            "repeats_subject": len(others) < len(earlier),
            "link": max((link for _, link in links), default=0.0),
            "link_from_asked": max((link for text, link in links if text in named), default=0.0),
            "link_from_first": max((link for text, link in links if text is earlier[0]), default=0.0),
            "link_in_context": max((link * self._context(text, own) for text, link in links), default=0.0),
            "link_back": max((self._link(own, text) for text in others), default=0.0),
            "shared_pair": max((self._shared(text, own) for text in earlier[:2]), default=0.0),
            "history_coverage": self.share(self._history.terms - asked, own.terms),
        }

    def _link(self, source: Text, target: Text) -> float:
        """How clearly one names the other's subject. The question's own words tie nothing."""
        subject = set(target.subject.split())
        if not subject - self.question.terms:
            return 0.0
        if source.names(target):
            return 1.0 if len(subject) > 1 else 0.6 * (target.subject in source.phrases) + 0.2
        likeness = (len(subject & words) / len(subject | words) for words in map(_words, source.phrases))
        return best if (best := max(likeness, default=0.0)) >= 0.5 else 0.0

    def _context(self, source: Text, target: Text) -> float:
        """How much of the question stands in the sentence that names the target."""
        subject = set(target.subject.split())
        near = (words for words in map(_words, source.sentences) if len(words & subject) * 2 >= len(subject))
        return max((self.share(self.question.terms, words) for words in near), default=0.0)

    def _shared(self, first: Text, second: Text) -> float:
        """Two words in a row that both have, and that few other candidates and the question do not."""
        pairs = (pair for pair in first.pairs & second.pairs if not set(pair) & self.question.terms)
        return max((1 / max(self._pair_counts[pair] - 1, 1) for pair in pairs), default=0.0)


def _words(joined: str) -> set[str]:
    return set(joined.split())
