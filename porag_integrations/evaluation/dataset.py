"""What the runner and the scorer need from a set of questions."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ..errors import PoragError
from ..results import Answer, Passage


@dataclass(frozen=True)
class Question:
    """`gold_ids` name the passages that hold the evidence, `given_ids` those that came with the question."""

    id: str
    text: str
    answers: tuple[str, ...]
    gold_ids: tuple[str, ...] = ()
    given_ids: tuple[str, ...] = ()


def digest(value: object) -> str:
    """A short, stable name for JSON-ready content."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class Dataset(ABC):
    """Questions in file order, the passages to search by id, and the rules for scoring."""

    name: ClassVar[str]
    headline: ClassVar[str]
    default_options: ClassVar[Mapping[str, Any]]
    official_file: ClassVar[str] = "official.json"
    # Whether an unanswered question counts against a file of predictions, as in the official script.
    counts_missing: ClassVar[bool] = True
    has_outcomes: ClassVar[bool] = (
        False  # Whether its answers are text, to be judged right, wrong or refused.
    )

    def __init__(self, source: str) -> None:
        self.source = source
        self.questions: list[Question] = []
        self.corpus: dict[str, Passage] = {}
        self._by_id: dict[str, Question] = {}

    def __len__(self) -> int:
        return len(self.questions)

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self)} questions, {len(self.corpus)} passages>"

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the questions, answers or passages, and not with the file's name or layout."""
        questions = [(q.id, q.text, q.answers, q.gold_ids) for q in self.questions]
        return digest([self.name, questions, [(p.id, p.titled_text) for p in self.corpus.values()]])

    def _add(self, question: Question) -> None:
        if question.id in self._by_id:
            raise PoragError(f"{self.source} uses the id {question.id!r} for two questions.")
        self._by_id[question.id] = question
        self.questions.append(question)

    def find(self, question_id: str) -> Question | None:
        """The question with this id, if there is one."""
        return self._by_id.get(question_id)

    def has_evidence(self, question: Question, sources: Sequence[Passage]) -> bool:
        """Whether the passages read hold all the evidence for the answer."""
        return set(question.gold_ids) <= {source.id for source in sources}

    @abstractmethod
    def predict(self, question: Question, answer: Answer) -> Any:
        """An answer in the form that the benchmark scores."""

    @abstractmethod
    def judge(self, question: Question, prediction: Any) -> dict[str, float]:
        """The scores of one prediction. None stands for a failed or missing one."""

    def parse_official(self, documents: list[Any], path: Path) -> list[tuple[str, Any]]:
        """(question id, prediction) pairs from the JSON values in a file of the official format."""
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise PoragError(f"{path} must hold one JSON object that maps question ids to answers.")
        for question_id, text in documents[0].items():
            if not isinstance(text, str):
                raise PoragError(f"{path}: the answer for {question_id!r} must be a string.")
        return list(documents[0].items())

    def format_official(self, predictions: Mapping[str, Any]) -> str:
        """The text of a file that the benchmark's own script can score."""
        return json.dumps({key: value or "" for key, value in predictions.items()})
