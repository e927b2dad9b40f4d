"""The two small models that checking stands on. Each loads on first use, once in a process."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..errors import PoragError
from ..index.models import SharedModel, load_named, plain_tokenizer, similar_lengths

ENTAILMENT_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
MULTILINGUAL_ENTAILMENT_MODEL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
READER_MODEL = "deepset/tinyroberta-squad2"
_MAX_TOKENS = 384
_MAX_QUESTION_CHARS = 400
_MAX_ANSWER_TOKENS = 40


@lru_cache(maxsize=4)
def cross_encoder(name: str, device: str | None = None) -> SharedModel:
    """Kept alive between requests, which hold no model of their own."""
    return SharedModel.of(name, "CrossEncoder", device, "checker")


@lru_cache(maxsize=4)
def _tokenizer(name: str, device: str | None) -> Any:
    with cross_encoder(name, device).use() as model:
        return plain_tokenizer(model)


def entailment(
    name: str, pairs: Sequence[tuple[str, str]], device: str | None = None
) -> list[tuple[float, float]]:
    """For each (premise, statement), the probabilities of entailment and of contradiction."""
    with cross_encoder(name, device).use() as model:
        labels = {label.lower(): place for place, label in model.model.config.id2label.items()}
        logits = np.empty((len(pairs), len(labels)))
        for group in similar_lengths(model, _tokenizer(name, device), [" ".join(pair) for pair in pairs]):
            batch = [pairs[place] for place in group]
            found = model.predict(
                batch, batch_size=len(batch), show_progress_bar=False, activation_fn=lambda raw: raw
            )
            logits[group] = np.reshape(found, (len(batch), -1))
    if len(labels) == 1:
        logits = np.concatenate([np.zeros_like(logits), logits], axis=1)
    chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    if len(labels) <= 2:  # A detector of supported and unsupported, such as MiniCheck.
        return [(float(row[labels.get("entailment", 1)]), 0.0) for row in chances]
    if not {"entailment", "contradiction"} <= labels.keys():
        raise PoragError(f"The checker {name!r} has the labels {', '.join(labels)}, not those of entailment.")
    return [(float(row[labels["entailment"]]), float(row[labels["contradiction"]])) for row in chances]


@dataclass(frozen=True)
class Extract:
    """The characters that best answer a question. `margin` is their logit less that of no answer."""

    margin: float
    start: int
    end: int


@cache
def _reader() -> tuple[SharedModel, Any]:
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    def load(name: str, **options: Any) -> Any:
        return AutoModelForQuestionAnswering.from_pretrained(name, **options).eval()

    model = SharedModel(load_named(READER_MODEL, load, "reader"), "", None)
    return model, load_named(READER_MODEL, AutoTokenizer.from_pretrained, "reader")


@lru_cache(maxsize=256)  # A scaler's branches ask the same.
def extract(question: str, text: str) -> Extract:
    import torch

    shared, tokenizer = _reader()
    with shared.use() as model, torch.inference_mode():
        question = question[-_MAX_QUESTION_CHARS:]
        options = {"max_length": _MAX_TOKENS, "return_offsets_mapping": True, "return_tensors": "pt"}
        encoded = tokenizer(question, text, truncation="longest_first", **options)
        offsets = encoded.pop("offset_mapping")[0].tolist()
        output = model(**encoded)
        starts, ends = output.start_logits[0], output.end_logits[0]
        in_text = torch.tensor([part == 1 for part in encoded.sequence_ids()])
        allowed = (in_text[:, None] & in_text[None]).triu().tril(_MAX_ANSWER_TOKENS)  # [start, end]
        scores = (starts[:, None] + ends[None]).masked_fill(~allowed, -1e3)
        first, last = divmod(int(scores.argmax()), len(ends))
        return Extract(float(scores.max() - starts[0] - ends[0]), offsets[first][0], offsets[last][1])
