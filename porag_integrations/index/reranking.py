"""Scoring passages against a query with a cross-encoder, or with the caller's function."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..documents.metadata import clean
from ..errors import PoragError
from ..results import Passage
from .models import SharedModel, plain_tokenizer, similar_lengths

DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"


class Reranker:
    def __init__(self, model: Any, device: str | None) -> None:
        if not (callable(model) or hasattr(model, "predict") or (isinstance(model, str) and model.strip())):
            raise PoragError(
                "A reranker is a model name, a CrossEncoder, a function from a query and texts to scores, "
                f"or None, not {model!r}."
            )
        self.name = model if isinstance(model, str) else getattr(model, "__qualname__", type(model).__name__)
        self._shared = SharedModel.of(model, "CrossEncoder", device)

    @cached_property
    def _tokenizer(self) -> Any:
        with self._shared.use() as model:
            return plain_tokenizer(model)

    def rerank(self, query: str, passages: Sequence[Passage]) -> list[Passage]:
        """Best first; ties keep their order."""
        texts = [clean(passage.titled_text) for passage in passages]
        distinct = list(dict.fromkeys(texts))
        scores = dict(zip(distinct, self._scores(query, distinct), strict=True)) if texts else {}
        scored = [replace(passage, score=scores[text]) for passage, text in zip(passages, texts, strict=True)]
        return sorted(scored, key=lambda passage: -passage.score)

    def _scores(self, query: str, texts: list[str]) -> list[float]:
        with self._shared.use() as model:
            result = (
                self._cross_encode(model, query, texts) if hasattr(model, "predict") else model(query, texts)
            )
        try:
            scores = [float(score) for score in result]
        except (TypeError, ValueError):
            scores = []
        if len(scores) != len(texts) or not all(0 <= score <= 1 for score in scores):
            raise PoragError("The reranker must return one score from 0 to 1 for each text.")
        return scores

    def _cross_encode(self, model: Any, query: str, texts: list[str]) -> Any:
        if getattr(model, "num_labels", 1) != 1:
            raise PoragError(f"A reranker gives one score, and this model has {model.num_labels} labels.")
        query_tokens = len(self._tokenizer.encode(query)) if self._tokenizer else 0
        logits = np.empty(len(texts))
        for group in similar_lengths(model, self._tokenizer, texts, query_tokens):
            pairs = [(query, texts[position]) for position in group]
            # Models differ in the activation that they apply, and float32 rounds good scores to a tie.
            logits[group] = model.predict(
                pairs, batch_size=len(pairs), activation_fn=lambda logit: logit, show_progress_bar=False
            )
        return np.exp(-np.logaddexp(0, -logits))
