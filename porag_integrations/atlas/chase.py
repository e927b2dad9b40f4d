"""The default query: look for the name that the model has just read and knows nothing about.

A passage that completes an answer often shares no word with the question, so a reranker alone misses it. We
gather candidates with the question plus LRP's words and with each name read, and rank them by their ties.
The weights were fitted on HotpotQA's training questions, half of them with titles hidden.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace

from ..checks import check_number
from ..library import Library
from ..passage import Passage
from ..program import Program
from ..words import find_names, find_words, terms
from .queries import Finding, Lrp, best_words
from .span import Signal, Span

_WEIGHTS = {
    "linked": 1.9,  # Its subject is named in something read or drafted,
    "linked_by_anchor": 1.9,  # in the passage that leads so far,
    "asked_about": 1.2,  # or in the question.
    "links_back": 1.1,  # It names the leading passage's subject.
    "shares_name": 2.7,  # It holds, anywhere, a rare name that LRP ranks high.
    "adds_to_anchor": 8.8,  # The share of the question's terms that it has and the leading passage lacks,
    "adds_to_all": 6.4,  # and that every passage read lacks.
    "query_rank": 1.9,
}
_RERANKER_WEIGHT = 0.1  # Per unit of logit.
_SHORTLIST = 6
_NAMES_IN_QUERY = 3
_OPENING_CHARS = 12  # A name that starts this early is what an untitled passage is about.


@dataclass(frozen=True)
class NameChase:
    """Returns the candidates that score `min_score` or more and are within `margin` of the best.

    With `lrp=None` it uses nothing from the language model: the baseline for what LRP adds.
    """

    lrp: Lrp | None = field(default_factory=Lrp)
    min_score: float = 2.0
    margin: float = 3.0

    def __post_init__(self) -> None:
        check_number("min_score", self.min_score, -100)
        check_number("margin", self.margin, 0)

    @property
    def pooling(self) -> float | None:
        return self.lrp.pooling if self.lrp else None

    def search(self, span: Span, signal: Signal, library: Library, k: int) -> Program[Finding]:
        names, words = self._leads(span, signal)
        query = " ".join([span.question, *words])
        if self.lrp is not None:
            query = yield from self.lrp.phrase(words, span)
        hits = library.skim(query, max(8, 2 * k) + len(span.passages))
        pool = {passage.id: passage for passage in [*hits, *library.skim(span.question, 12)]}
        # Another's retriever may be slow or billed by the call.
        for name in list(names)[: 24 if library.is_index else _NAMES_IN_QUERY]:
            pool |= {p.id: p for p in library.skim(name, 3, "keyword") if p.id not in pool}
        holds = span.branch.job.conversation.holds
        read = {passage.titled_text for passage in span.passages}
        unread = [p for p in pool.values() if p.titled_text not in read and not holds(p)]

        ties = _Ties(span, names, unread, [passage.id for passage in hits], with_draft=self.lrp is not None)
        scores = {
            p.id: sum(_WEIGHTS[name] * value for name, value in ties.features(p).items()) for p in unread
        }
        best = sorted(unread, key=lambda passage: -scores[passage.id])[: max(_SHORTLIST, k)]
        if library.reranks:
            best = [
                replace(p, score=s) for p, s in zip(best, library.relevance(span.question, best), strict=True)
            ]
            scores = {p.id: scores[p.id] + _RERANKER_WEIGHT * _logit(p.score) for p in best}
        # A weak passage is worse than none: it distracts a small model, and costs a rewrite.
        floor = max(self.min_score, max(scores.values(), default=0.0) - self.margin)
        return query, sorted(
            (p for p in best if scores[p.id] >= floor), key=lambda passage: -scores[passage.id]
        )

    def _leads(self, span: Span, signal: Signal) -> tuple[dict[str, float], list[str]]:
        """The names in the context, best first with their weights, and the words to add to the question."""
        asked = set(terms(span.question))
        subjects = [set(terms(_subject(passage))) for passage in span.passages[:1]]
        placed = [name for name in span.in_context(find_names) if terms(name.text)]
        if self.lrp is None:
            placed = [name for name in placed if name.positions.start < len(span.prompt.encoded.tokens)]
            return dict.fromkeys((name.text for name in placed), 0.7), []

        relevance = self.lrp.relevance(span, signal.position).tolist()
        relevance += [max(relevance)] * (span.end - signal.position)  # The doubted word and what follows it.

        def rank(positions: range) -> float:
            return max(relevance[position] for position in positions)

        def is_new(text: str) -> bool:
            return not any(set(terms(text)) <= known for known in [asked, *subjects])

        ranked = sorted(placed, key=lambda name: (is_new(name.text), rank(name.positions)), reverse=True)
        names = {
            text: 1 / (1 + place / 2) for place, text in enumerate(dict.fromkeys(n.text for n in ranked))
        }
        # What the model only guessed is worth looking up, but must not steer the main query.
        seen = [name for name in ranked if is_new(name.text) and name.positions.stop <= signal.position]
        chosen = list(dict.fromkeys(name.text for name in seen))[: min(_NAMES_IN_QUERY, self.lrp.top_k)]
        taken = asked.union(*map(terms, chosen))
        others = [
            word
            for word in span.in_context(find_words)
            if word.positions.stop <= signal.position and not set(terms(word.text)) <= taken
        ]
        words = best_words(others, lambda word: rank(word.positions), self.lrp.top_k - len(chosen))
        return names, [*chosen, *(word.text for word in words)]


class _Ties:
    """How a candidate ties in with the question and with what has been read."""

    def __init__(
        self,
        span: Span,
        names: dict[str, float],
        candidates: list[Passage],
        hits: list[str],
        with_draft: bool,
    ) -> None:
        hops = [getattr(passage, "hop", 0) for passage in span.passages]
        anchor = span.passages[hops.index(max(hops))] if hops else Passage("", "")
        self._asked = set(terms(span.question))
        self._question = _Mentions(span.question)
        self._anchor = _Mentions(anchor.text)
        self._anchor_subject = _phrase(_subject(anchor))
        self._read = [_Mentions(text) for text in [*(p.text for p in span.passages), span.text * with_draft]]
        self._known_subjects = [set(terms(_subject(passage))) for passage in span.passages]
        self._anchor_lacks = self._asked - set(terms(anchor.titled_text))
        self._all_lack = self._asked.difference(*(terms(passage.titled_text) for passage in span.passages))
        self._hits = hits
        counts = Counter(term for passage in candidates for term in set(terms(passage.titled_text)))
        self._names = {
            _phrase(name): weight / math.sqrt(max(min(counts[term] for term in terms(name)), 1))
            for name, weight in names.items()
            if not any(set(terms(name)) <= known for known in [self._asked, *self._known_subjects])
        }

    def features(self, passage: Passage) -> dict[str, float]:
        subject, text = _subject(passage), _phrase(passage.titled_text)
        own, num_asked = set(text.split()), max(len(self._asked), 1)
        is_new = not any(set(terms(subject)) <= known for known in self._known_subjects)
        return {
            "linked": is_new * max(mentions.strength(subject) for mentions in self._read),
            "linked_by_anchor": is_new * self._anchor.strength(subject),
            "asked_about": self._question.strength(subject),
            "links_back": bool(self._anchor_subject.strip())
            and self._anchor_subject in _phrase(passage.text),
            "shares_name": max((weight for name, weight in self._names.items() if name in text), default=0.0),
            "adds_to_anchor": len(own & self._anchor_lacks) / num_asked,
            "adds_to_all": len(own & self._all_lack) / num_asked,
            "query_rank": 1 / (1 + self._hits.index(passage.id) / 3) if passage.id in self._hits else 0.0,
        }


class _Mentions:
    def __init__(self, text: str) -> None:
        self._names = [set(terms(name.text)) for name in find_names(text)]
        self._phrase = _phrase(text)

    def strength(self, subject: str) -> float:
        """1 for the very name, less for a longer or shorter form of it, and 0.5 for its words in passing."""
        if not (wanted := set(terms(subject))):
            return 0.0
        likeness = max((len(wanted & name) / len(wanted | name) for name in self._names), default=0.0)
        return likeness if likeness > 0.5 else 0.5 * (_phrase(subject) in self._phrase)


def _subject(passage: Passage) -> str:
    """What a passage is about: its innermost heading, or else the name that it opens with."""
    if passage.title:
        return re.sub(r"\s*\(.*\)$", "", passage.title.rpartition(" > ")[2])
    names = find_names(passage.text, 0, 120)
    return names[0].text if names and names[0].start < _OPENING_CHARS else ""


def _phrase(text: str) -> str:
    return f" {' '.join(terms(text))} "


def _logit(probability: float) -> float:
    return math.log(max(probability, 1e-9) / max(1 - probability, 1e-9))
