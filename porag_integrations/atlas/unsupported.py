"""A trigger and a query that need no more of the model: a failed check, and a search for that sentence."""

from dataclasses import dataclass, replace

from ..fitted import harder
from ..results import Claim, Passage
from ..runtime.program import Program
from ..search.library import Library
from ..text.words import find_words, terms
from ..validation import Checked, Share
from .queries import Finding
from .span import Signal, Span


@dataclass(frozen=True)
class Unsupported(Checked):
    """Fires on a sentence whose doubt, 1 less its score, is over `threshold`. Each is rewritten once."""

    threshold: Share = 0.5

    def scaled(self, factor: float) -> "Unsupported":
        return Unsupported(harder(self.threshold, factor))

    def check(self, span: Span) -> Signal | None:
        if span.is_rewrite or not span.claims:
            return None
        claim = min(span.claims, key=lambda claim: claim.score)
        if (doubt := 1 - claim.score) <= self.threshold:
            return None
        return Signal("unsupported", _doubtful_word(claim, span), span.start, doubt, self.threshold)


def _doubtful_word(claim: Claim, span: Span) -> str:
    """Its first content word that its quotes lack, or else that the passages do."""
    texts = [quote.text for quote in claim.quotes] or [passage.titled_text for passage in span.passages]
    known = set(terms(" ".join([span.question, *texts])))
    words = [word.text for word in find_words(claim.text) if word.is_content]
    return next((word for word in words if not set(terms(word)) <= known), words[0] if words else "")


@dataclass(frozen=True)
class Draft(Checked):
    """Searches for the question with the drafted sentence, and brings only what scores `min_relevance`.

    With no reranker, the score is the share of the query's terms that a passage holds.
    """

    min_relevance: Share = 0.5

    def search(self, span: Span, signal: Signal, library: Library, k: int) -> Program[Finding]:
        yield from ()
        query = f"{span.question} {span.text.strip()}"
        return Finding(query, relevant(library, query, k + len(span.passages), self.min_relevance))


def relevant(library: Library, query: str, k: int, min_relevance: float) -> list[Passage]:
    found = library.search(query, k)
    if not library.reranks:
        wanted = set(terms(query))
        shares = [len(wanted & set(terms(p.titled_text))) / max(len(wanted), 1) for p in found]
        found = [replace(passage, score=share) for passage, share in zip(found, shares, strict=True)]
    return [passage for passage in found if passage.score >= min_relevance]
