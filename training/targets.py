"""What the reward heads learn to predict: fidelity to the evidence, and quality against the reference."""

from collections.abc import Sequence
from typing import Any

import torch
from rouge_score.rouge_scorer import RougeScorer
from torch import Tensor

from porag_integrations import Passage
from porag_integrations.evaluation.qa import answer_scores
from porag_integrations.index.embedding import DEFAULT_EMBEDDER, Embedder
from porag_integrations.index.records import unit
from porag_integrations.text.words import answer_words

_SPARE_WORDS = 2  # A reply may be this much longer than the reference at no cost.
# Of full fidelity, for words that are in the passages but do not answer. More teaches a model to copy titles.
_WRONG_SPAN_SHARE = 0.05


class _AnyScript:
    """ROUGE's own tokenizer drops everything but ASCII."""

    tokenize = staticmethod(answer_words)


_ROUGE = RougeScorer(["rouge1", "rouge2", "rougeL"], tokenizer=_AnyScript())


def fidelity(reply: str, answers: Sequence[str], passages: Sequence[Passage]) -> float:
    """From 0 to 1. Plain ROUGE against the passages would pay most for copying one, so it is shaped.

    We take ROUGE's precision, count the reference as evidence (no passage says "yes"), charge for length,
    and pay in full only for the span that answers.
    """
    if not (size := len(answer_words(reply))):
        return 0.0
    rouge = _ROUGE.score("\n".join([*(passage.titled_text for passage in passages), *answers]), reply)
    kinds = ["rouge1", "rougeL", "rouge2"] if size > 1 else ["rouge1", "rougeL"]
    grounding = sum(rouge[kind].precision for kind in kinds) / len(kinds)
    brevity = min((max(len(answer_words(text)) for text in answers) + _SPARE_WORDS) / size, 1.0)
    rightness = _WRONG_SPAN_SHARE + (1 - _WRONG_SPAN_SHARE) * answer_scores(reply, answers)["f1"]
    return grounding * brevity * rightness


class Targets:
    """`embedder` is anything that an `Index` takes as one."""

    def __init__(self, embedder: Any = None) -> None:
        self._embedder = Embedder(DEFAULT_EMBEDDER if embedder is None else embedder, None, None, None)

    def __call__(self, replies: Sequence[str], answers: Sequence[str], passages: Sequence[Passage]) -> Tensor:
        """[replies, 2]: fidelity and quality."""
        texts = list(dict.fromkeys(text for text in [*answers, *replies] if text.strip()))
        vectors = dict(zip(texts, unit(self._embedder.documents(texts)), strict=True))

        def quality(reply: str) -> float:
            if not reply.strip():
                return 0.0
            likeness = max(0.0, *(float(vectors[reply] @ vectors[answer]) for answer in answers))
            scores = answer_scores(reply, answers)
            return (likeness + scores["em"] + scores["f1"]) / 3

        pairs = {reply: (fidelity(reply, answers, passages), quality(reply)) for reply in set(replies)}
        return torch.tensor([pairs[reply] for reply in replies], dtype=torch.float32)
