"""The default trigger and query: the check of a drafted sentence, and a search for that sentence."""

from dataclasses import dataclass, field, replace

from ..checking.mismatch import numbers
from ..fitted import harder
from ..results import Claim
from ..runtime.program import Program
from ..search.library import Library
from ..text.words import find_words, terms
from ..validation import Checked, Share
from .mlag import Mlag
from .queries import Finding
from .span import Signal, Span


@dataclass(frozen=True)
class Unsupported(Checked):
    """Fires on a sentence whose doubt, 1 less its score, is over `threshold`. Each is rewritten once at most.

    It also fires on a first sentence that passes over the answer of the extractive reader, if that is sure by
    a logit of `reader_margin`. Where nothing is checked, `otherwise` stands in.
    """

    threshold: Share = 0.5
    reader_margin: float = 5.0
    otherwise: Mlag | None = field(default_factory=Mlag)

    def scaled(self, factor: float) -> "Unsupported":
        otherwise = self.otherwise.scaled(factor) if self.otherwise else None
        return Unsupported(harder(self.threshold, factor), self.reader_margin * factor, otherwise)

    def check(self, span: Span) -> Signal | None:
        if span.claims is None:
            has_attention = "attention" not in span.branch.job.backend.lacks
            return self.otherwise.check(span) if self.otherwise and has_attention else None
        if span.is_rewrite or not span.claims:
            return None
        claim = min(span.claims, key=lambda claim: claim.score)
        doubt, word = 1 - claim.score, _doubtful_word(claim, span)
        if doubt > self.threshold and claim.status == "contradicted":
            deciding = " ".join(quote.text for quote in claim.quotes[:2])
            return Signal("contradicted", word, span.start, doubt, self.threshold, reminder=deciding)
        found = span.reader_answer
        if (
            found
            and found.fact
            and found.margin > self.reader_margin
            and _passes_over(span.text, found.answer)
        ):
            cause = (found.answer, span.start, found.margin, self.reader_margin)
            return Signal("overlooked", *cause, reminder=found.fact.text)
        if doubt > self.threshold:
            return Signal("unsupported", word, span.start, doubt, self.threshold)
        return None


def _passes_over(draft: str, answer: str) -> bool:
    """Whether a draft lacks most of an answer's terms, or all of its numbers."""
    if numbers(answer) and not numbers(answer) & numbers(draft):
        return True
    expected = set(terms(answer))
    return len(expected & set(terms(draft))) < len(expected) / 2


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
        found = library.search(query, k + len(span.passages))
        if not library.reranks:
            wanted = set(terms(query))
            shares = [len(wanted & set(terms(p.titled_text))) / max(len(wanted), 1) for p in found]
            found = [replace(passage, score=share) for passage, share in zip(found, shares, strict=True)]
        return Finding(query, [passage for passage in found if passage.score >= self.min_relevance])
