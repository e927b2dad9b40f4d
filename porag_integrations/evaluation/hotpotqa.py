"""HotpotQA (Yang et al., 2018, arXiv 1809.09600): two-hop questions, scored on answers and sentences."""

import html
import json
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ..errors import PoragError
from ..results import Answer, Passage
from .dataset import Dataset, Question, digest
from .files import read_records, reading_record, text_field
from .overlap import overlap_scores, precision_recall, squad_words, without_citations
from .supporting import Paragraph, supporting_facts

_ALL_OR_NOTHING = (["yes"], ["no"], ["noanswer"])


def _pairs(value: Any, second_column: str) -> Any:
    """The official files hold pairs; the hub holds two columns."""
    return zip(value["title"], value[second_column], strict=True) if isinstance(value, dict) else value


class HotpotQA(Dataset):
    name = "hotpotqa"
    has_outcomes = True
    headline = "f1"
    default_options = MappingProxyType({"answer_style": "short", "min_relevance": 0})

    def __init__(self, source: str, config: str | None = None, split: str | None = None) -> None:
        super().__init__(source)
        self._paragraphs: dict[str, Paragraph] = {}
        self._facts: dict[str, set[tuple[str, int]]] = {}
        for number, record in enumerate(read_records(source, config, split, ("distractor", "validation")), 1):
            with reading_record(source, number, "labelled HotpotQA question"):
                self._read(record)

    def _read(self, record: Any) -> None:
        question_id = text_field(record, "_id", "id")
        text, answer = text_field(record, "question"), text_field(record, "answer")
        facts = [(title, number) for title, number in _pairs(record["supporting_facts"], "sent_id")]
        given = {}
        for title, sentences in _pairs(record["context"], "sentences"):
            # Opaque, so that an index built without titles cannot learn them from the ids.
            given[title] = passage_id = digest([title, sentences])
            self._paragraphs[passage_id] = Paragraph(title, tuple(sentences))
            body = " ".join(sentence.strip() for sentence in sentences if sentence.strip())
            shown = html.unescape(title)
            self.corpus[passage_id] = Passage(passage_id, body or shown, title=shown)
        # In the fullwiki setting a gold paragraph may be absent. It gets an id that no passage has.
        gold = dict.fromkeys(given.get(title, digest(title)) for title, _ in facts)
        self._add(Question(question_id, text.strip(), (answer,), tuple(gold), tuple(given.values())))
        self._facts[question_id] = set(facts)

    def predict(self, question: Question, answer: Answer) -> dict[str, Any]:
        text = without_citations(answer.text)
        read = [self._paragraphs[source.id] for source in answer.sources if source.id in self._paragraphs]
        return {"answer": text, "sp": [list(fact) for fact in supporting_facts(question.text, text, read)]}

    def judge(self, question: Question, prediction: Any) -> dict[str, float]:
        prediction = prediction or {}
        answer = facts = (0.0, 0.0, 0.0)
        if "answer" in prediction:
            ours, gold = squad_words(prediction["answer"]), squad_words(question.answers[0])
            if ours == gold or not (ours in _ALL_OR_NOTHING or gold in _ALL_OR_NOTHING):
                answer = (ours == gold, *precision_recall(ours, gold))
        if "sp" in prediction:
            chosen, wanted = {(title, n) for title, n in prediction["sp"]}, self._facts[question.id]
            facts = (chosen == wanted, *precision_recall(chosen, wanted))
        em, precision, recall = (a * b for a, b in zip(answer, facts, strict=True))
        return {
            **overlap_scores(*answer),
            **overlap_scores(*facts, prefix="sp_"),
            **overlap_scores(em, precision, recall, prefix="joint_"),
        }

    def parse_official(self, documents: list[Any], path: Path) -> list[tuple[str, Any]]:
        parts = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
        if not isinstance(parts.get("answer"), dict) or not isinstance(parts.get("sp", {}), dict):
            raise PoragError(f'{path} must hold {{"answer": {{id: text}}, "sp": {{id: [[title, n]]}}}}.')
        predictions: dict[str, dict[str, Any]] = {}
        for part in ("answer", "sp"):
            for question_id, value in parts.get(part, {}).items():
                predictions.setdefault(question_id, {})[part] = value
        return list(predictions.items())

    def format_official(self, predictions: Mapping[str, Any]) -> str:
        made = {key: value for key, value in predictions.items() if value}
        return json.dumps(
            {part: {key: value[part] for key, value in made.items()} for part in ("answer", "sp")}
        )
