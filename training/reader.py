"""An extractive reader, deepset/tinyroberta-squad2 (CC BY 4.0). It vets the questions that a model writes."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from porag_integrations.index.models import SharedModel, load_named

READER_MODEL = "deepset/tinyroberta-squad2"
_MAX_TOKENS = 384
_MAX_QUESTION_CHARS = 400
_MAX_ANSWER_TOKENS = 40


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


def extract(question: str, text: str) -> Extract:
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
