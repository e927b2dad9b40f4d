"""PubMedQA (Jin et al., 2019, arXiv 1909.06146): yes, no or maybe, from an abstract with no conclusion."""

import re
from types import MappingProxyType
from typing import Any

import numpy as np

from ..results import Answer, Passage
from .dataset import Dataset, Question
from .files import read_records, reading_record, text_field

LABELS = ("yes", "no", "maybe")
_LABEL = re.compile(rf"\b({'|'.join(LABELS)})\b")


def macro_f1(pairs: np.ndarray) -> float:
    """The mean F1 of the labels that occur in rows of (gold, predicted) positions in LABELS.

    Any other prediction is -1: a miss for the gold label, and no class of its own.
    """
    gold, predicted = pairs.T
    scores = [
        2 * np.sum((gold == label) & (predicted == label)) / occurrences
        for label in range(len(LABELS))
        if (occurrences := np.sum(gold == label) + np.sum(predicted == label))
    ]
    return float(np.mean(scores))


class PubMedQA(Dataset):
    name = "pubmedqa"
    headline = "accuracy"
    default_options = MappingProxyType(
        {"answer_style": "short", "min_relevance": 0, "instructions": "Answer with yes, no or maybe."}
    )

    def __init__(self, source: str, config: str | None = None, split: str | None = None) -> None:
        super().__init__(source)
        records = read_records(source, config, split, ("pqa_labeled", "train"))
        # The official file is one object keyed by PubMed id; on the hub the id is a column.
        if len(records) == 1 and isinstance(records[0], dict) and "pubid" not in records[0]:
            records = [{"pubid": k, **v} if isinstance(v, dict) else v for k, v in records[0].items()]
        for number, record in enumerate(records, 1):
            with reading_record(source, number, "labelled PubMedQA question"):
                self._read(record)

    def _read(self, record: Any) -> None:
        text, label = text_field(record, "QUESTION", "question"), text_field(record, "final_decision")
        if label not in LABELS:
            raise ValueError(f"its label {label!r} is not yes, no or maybe")
        pubmed_id = str(record["pubid"])
        sections = record["CONTEXTS"] if "CONTEXTS" in record else record["context"]["contexts"]
        # No title: the article's title is the question, and its conclusion gives the label away.
        self.corpus[pubmed_id] = Passage(pubmed_id, " ".join(sections))
        self._add(Question(pubmed_id, text.strip(), (label,), (pubmed_id,), (pubmed_id,)))

    def predict(self, question: Question, answer: Answer) -> str:
        # A refusal such as "no passage answers this" must not earn the label "no".
        label = None if answer.finish_reason == "no_evidence" else _LABEL.search(answer.text.lower())
        return label[0] if label else ""

    def judge(self, question: Question, prediction: Any) -> dict[str, float]:
        return {"accuracy": float(prediction == question.answers[0])}
