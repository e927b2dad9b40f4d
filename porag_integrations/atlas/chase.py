"""The default query: look for the name that the model has just read and knows nothing about.

A passage that completes an answer often shares no word with the question, so a reranker alone misses it. We
gather candidates with the question plus LRP's words and with each name read. A log-linear model then gives
each pair of a passage read and another the probability that it is the evidence. Its weights were fitted on
HotpotQA's training questions, with and without titles.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

from ..checks import Checked, Share
from ..results import Passage
from ..runtime.program import Program
from ..search.library import Library
from ..text.words import find_names, find_words, terms
from .queries import Finding, Lrp, best_words
from .span import Signal, Span
from .ties import Ties, subject_of

_WEIGHTS = {
    "link": 3.8,  # One names the other's subject.
    "shared_name": 2.7,  # Both hold a rare name that is not in the question.
    "first_asked": 1.0,  # The question names its subject.
    "second_asked": 0.6,
    "both_asked": 2.5,
    "first_coverage": 5.9,  # Its share of the question's terms, by rarity.
    "second_coverage": -5.1,
    "added_coverage": 19.0,  # The share that only the second has.
    "names_covered": 1.9,  # The share of the question's names that either has.
    "rank": 2.1,  # The second's, in a search for the question,
    "steered_rank": 2.9,  # and how much LRP's words raise it.
    "first_leads": 2.4,
    "both_read": 1.2,
}
_NO_PAIR = 12.0  # The score of "none of these pairs".
_NAMES_IN_QUERY = 3
_ANCHORS = 6  # The most passages read that a pair may start from.

Pairs = dict[tuple[str, str], dict[str, float]]  # Features, by the two passages' ids.


@dataclass(frozen=True)
class NameChase(Checked):
    """Brings the candidates that are evidence with `min_probability` or more: a weak one only distracts.

    Passages already read that fall below `keep_probability` are reported as needless. With `lrp=None` it uses
    nothing from the language model: the baseline for what LRP adds.
    """

    lrp: Lrp | None = field(default_factory=Lrp)
    min_probability: Share = 0.1
    keep_probability: Share = 0.35

    @property
    def pooling(self) -> float | None:
        return self.lrp.pooling if self.lrp else None

    def search(self, span: Span, signal: Signal, library: Library, k: int) -> Program[Finding]:
        query, candidates, pairs = yield from self._gather(span, signal, library, k)
        chances, no_pair = _chances(pairs)
        likely = [passage for passage in candidates if chances[passage.id] >= self.min_probability]
        best = sorted(likely, key=lambda passage: -chances[passage.id])[:k]
        if library.reranks:
            scores = library.relevance(span.question, best)
            best = [replace(passage, score=score) for passage, score in zip(best, scores, strict=True)]
        # If no pair is right, a passage read is as likely to help as not. A longer chain is more than a pair.
        judged = [] if span.hop else _anchors(span)
        needless = [p.id for p in judged if chances[p.id] + no_pair / 2 < self.keep_probability]
        return Finding(query, best, needless)

    def _gather(
        self, span: Span, signal: Signal, library: Library, k: int
    ) -> Program[tuple[str, list[Passage], Pairs]]:
        """The query, the unread candidates, and the pairs that they and the passages read could form."""
        names, words = self._leads(span, signal)
        query = span.question if self.lrp is None else (yield from self.lrp.phrase(words, span))
        depth = max(8, 2 * k) + len(span.passages)
        plain, steered = library.skim(span.question, depth + 2), library.skim(query, depth)
        pool = {passage.id: passage for passage in [*steered, *plain]}
        # Another's retriever may be slow or billed by the call.
        for name in names[: 24 if library.is_index else _NAMES_IN_QUERY]:
            pool |= {p.id: p for p in library.skim(name, 3, "keyword") if p.id not in pool}
        holds = span.branch.job.conversation.holds
        read = {key for passage in span.passages for key in (passage.id, passage.titled_text)}
        fresh = (p for p in pool.values() if not read & {p.id, p.titled_text} and not holds(p))
        unread = list({passage.titled_text: passage for passage in fresh}.values())
        anchors = _anchors(span)
        return query, unread, Ties(span.question, [*anchors, *unread]).pairs(anchors, plain, steered)

    def _leads(self, span: Span, signal: Signal) -> tuple[list[str], list[str]]:
        """The names in the context, best first, and the words to add to the question."""
        asked = set(terms(span.question))
        subjects = [set(terms(subject_of(passage))) for passage in span.passages[:1]]
        placed = [name for name in span.in_context(find_names) if terms(name.text)]
        if self.lrp is None:
            placed = [name for name in placed if name.positions.start < len(span.prompt.encoded.tokens)]
            return list(dict.fromkeys(name.text for name in placed)), []

        relevance = self.lrp.relevance(span, signal.position).tolist()
        relevance += [max(relevance)] * (span.end - signal.position)  # The doubted word and what follows it.

        def rank(positions: range) -> float:
            return max(relevance[position] for position in positions)

        def is_new(text: str) -> bool:
            return not any(set(terms(text)) <= known for known in [asked, *subjects])

        ranked = sorted(placed, key=lambda name: (is_new(name.text), rank(name.positions)), reverse=True)
        names = list(dict.fromkeys(name.text for name in ranked))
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


def _chances(pairs: Pairs) -> tuple[dict[str, float], float]:
    """The probability that each passage is in the right pair, and that no pair is right."""
    scores = [sum(_WEIGHTS[name] * value for name, value in features.items()) for features in pairs.values()]
    total = math.exp(_NO_PAIR) + sum(map(math.exp, scores))
    chances: dict[str, float] = defaultdict(float)
    for pair, score in zip(pairs, scores, strict=True):
        for passage_id in pair:
            chances[passage_id] += math.exp(score) / total
    return chances, math.exp(_NO_PAIR) / total


def _anchors(span: Span) -> list[Passage]:
    """The latest hop's passages lead. Before anything is read, a candidate pairs with an empty passage."""
    return sorted(span.passages, key=lambda p: -getattr(p, "hop", 0))[:_ANCHORS] or [Passage("", "")]
