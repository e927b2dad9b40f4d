"""A query that follows what the model has just read: LRP's words steer a search on from the passages."""

from dataclasses import dataclass, field, replace

from ..results import Passage
from ..runtime.program import Program
from ..search.library import Library
from ..search.pool import Pool
from ..text.words import find_words, terms
from ..validation import Checked, Share
from .queries import Finding, Lrp, best_words
from .span import Signal, Span

_ANCHORS = 2  # The passages read that a search goes on from.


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

    @property
    def needs(self) -> str | None:
        return self.lrp.needs if self.lrp else None

    def search(self, span: Span, signal: Signal, library: Library, k: int) -> Program[Finding]:
        pool = Pool(library, span.question, k)
        query = span.question
        if self.lrp is not None:
            query = yield from self.lrp.phrase(_leads(self.lrp, span, signal), span)
            pool.search(query)
        for anchor in sorted(span.passages, key=lambda passage: -getattr(passage, "hop", 0))[:_ANCHORS]:
            pool.follow(anchor)

        holds = span.branch.job.conversation.holds
        chances = pool.chances(span.passages, need=1.0)  # A trigger has said that something is missing.
        best = [p for p, chance in chances if chance >= self.min_probability and not holds(p)][:k]
        if library.reranks:
            scores = library.relevance(span.question, best)
            best = [replace(passage, score=score) for passage, score in zip(best, scores, strict=True)]
        return Finding(query, best, [] if span.hop else self._needless(pool, span.passages, best))

    def _needless(self, pool: Pool, read: list[Passage], new: list[Passage]) -> list[str]:
        """The first passage stays: it is what the new ones were found from."""
        chances = pool.chances([*read[:1], *new], need=1.0)
        doubtful = {passage.id for passage, chance in chances if chance < self.keep_probability}
        return [passage.id for passage in read if passage.id in doubtful]


def _leads(lrp: Lrp, span: Span, signal: Signal) -> list[str]:
    """The words before the trigger that matter most to it, other than the question's own."""
    asked = set(terms(span.question))
    relevance = lrp.relevance(span, signal.position).tolist()
    candidates = [
        word
        for word in span.in_context(find_words)
        if word.positions.stop <= signal.position and not set(terms(word.text)) <= asked
    ]
    best = best_words(candidates, lambda word: max(relevance[place] for place in word.positions), lrp.top_k)
    return [word.text for word in best]
