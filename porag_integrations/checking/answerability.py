"""Whether passages hold the answer to a question, judged before the language model runs.

The reranker knows the topic, and an extractive reader knows whether the very thing asked for is there. Both
are our own choice of model, whatever the index uses, since the fitted weights depend on them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..fitted import Features, fitted, logit
from ..index.reranking import DEFAULT_RERANKER, Reranker
from ..results import Passage
from ..text.words import terms
from .encoders import extract
from .facts import Fact, facts_of, in_words
from .mismatch import name_terms

_PASSAGES_READ = 2  # By the reader, which is the slow part.
_PASSAGES_RANKED = 4
_SUREST = 20.0
_ASKS_YES_OR_NO = re.compile(
    r"\W*(?:is|are|was|were|do|does|did|can|could|may|must|should|will|has|have)\b", re.I
)


@dataclass(frozen=True)
class Answerability:
    """`answer` is the reader's, `fact` holds it, and `margin` says how sure the reader is."""

    features: Features
    fact: Fact | None = None
    margin: float = 0.0
    answer: str = ""

    @property
    def score(self) -> float:
        return fitted("answerability")(self.features) if self.features else 0.0


@lru_cache(maxsize=1)
def _reranker() -> Reranker:
    return Reranker(DEFAULT_RERANKER, None)


def relevance(question: str, passages: Sequence[Passage]) -> list[Passage]:
    return _reranker().rerank(question, passages)


def weigh(question: str, passages: Sequence[Passage], chain: float) -> Answerability:
    """`chain` is the probability that the question needs several passages, each of which then scores low."""
    ranked = relevance(question, passages[:_PASSAGES_RANKED])
    if not ranked:
        return Answerability({})
    readings = [_read(question, passage) for passage in ranked[:_PASSAGES_READ]]
    margin, fact, answer = max(readings, key=lambda reading: reading[0])

    asked = set(terms(question))
    held = [set(terms(passage.titled_text)) for passage in ranked]
    everything = " ".join(passage.titled_text for passage in passages)
    missing = asked - set(terms(everything))
    asks_yes_or_no = bool(_ASKS_YES_OR_NO.match(question))  # The reader knows no such questions.
    signals = {
        "relevance": logit(ranked[0].score),
        "margin": 0.0 if asks_yes_or_no else margin,
    }
    features = signals | {f"chain_{name}": chain * value for name, value in signals.items()}
    features |= {
        "chain": chain,
        "best_share": max(len(asked & own) for own in held) / max(len(asked), 1),
        "missing_name": bool(name_terms(question) & missing),
        "in_table": fact is not None and fact.is_cell,
    }
    return Answerability(features, fact, signals["margin"], answer)


def _read(question: str, passage: Passage) -> tuple[float, Fact | None, str]:
    """The reader's margin, the fact in which its answer starts, and that answer."""
    asked, facts = set(terms(question)), facts_of(passage)
    # A table in words is long, so the reader gets the cells that share the most with the question.
    cells = sorted((fact for fact in facts if fact.is_cell), key=lambda cell: -len(asked & cell.terms))
    facts = [fact for fact in facts if not fact.is_cell or fact in cells[:8]]
    if not facts:
        return -_SUREST, None, ""
    found = extract(question, in_words(facts))
    ends = (len(in_words(facts[:count])) for count in range(1, len(facts) + 1))
    holder = next((fact for fact, end in zip(facts, ends, strict=True) if found.start < end), None)
    return max(min(found.margin, _SUREST), -_SUREST), holder, in_words(facts)[found.start : found.end]
