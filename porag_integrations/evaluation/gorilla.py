"""Gorilla's APIBench (Patil et al., 2023, arXiv 2305.15334): choose the API call that does a task."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ..errors import PoragError, unknown
from ..results import Answer, Passage
from .api_calls import CallMatcher, extract_call
from .dataset import Dataset, Question, digest
from .files import (
    is_hub_source,
    load_with_datasets,
    parse_json,
    read_json,
    reading_record,
    refuse_hub_options,
    text_field,
)

# Each hub, and how the names of its question files start in the published data.
_HUBS = {"torchhub": "torchhub", "huggingface": "huggingface", "tensorflowhub": "tensorflow"}
_DESCRIPTION_CHARACTERS = 240
_INSTRUCTION_MARKER = re.compile(r"#{2,} ?Instruction:?|^\{'Instruction':")
_OUTPUT_MARKER = re.compile(r"#{2,} ?Output|, ?'Output':|<<<domain>>>|\{'domain':")


def _instruction(code: str) -> str:
    """The task and its input, without the worked answer that follows them."""
    task = _INSTRUCTION_MARKER.sub("", _OUTPUT_MARKER.split(code)[0])
    return re.sub(r"\s*#{2,} ?Input:", "\nInput:", task).strip()


def _hub_of(calls: Sequence[str]) -> str:
    for hub, sign in (("torchhub", "torch.hub.load"), ("tensorflowhub", "tfhub.dev")):
        if 2 * sum(sign in call for call in calls) > len(calls):
            return hub
    return "huggingface"


def _find_pool(questions: Path, hub: str) -> Path:
    name = f"{hub}_api.jsonl"
    for folder in (questions.parent, questions.resolve().parent.parent / "api"):
        if (folder / name).is_file():
            return folder / name
    raise PoragError(f"Gorilla needs its API pool: put {name} beside {questions}, or name it with --apis.")


def _read_from_hub(source: str, name: str) -> list[Any]:
    # As lines of text, because the fields change type from row to row, which Arrow cannot hold.
    root = source if Path(source).is_dir() else f"hf://datasets/{source}"
    lines = load_with_datasets(source, "text", data_files=f"{root}/{name}", split="train")
    return parse_json("\n".join(line["text"] for line in lines), Path(name))


class Gorilla(Dataset):
    name = "gorilla"
    headline = "accuracy"
    official_file = "official.jsonl"
    counts_missing = False
    default_options = MappingProxyType(
        {
            # The short style asks for a few words, and the longest calls have 200 characters.
            "answer_style": "full",
            "max_new_tokens": 96,
            "min_relevance": 0,
            "instructions": "Reply with the one Python API call that does the task, and nothing else.",
        }
    )

    def __init__(
        self, source: str, config: str | None = None, split: str | None = None, apis: str | Path | None = None
    ) -> None:
        super().__init__(source)
        from_hub = is_hub_source(source)
        if not from_hub:
            refuse_hub_options(source, config, split)
            records = read_json(Path(source))
        elif config in _HUBS:
            records = _read_from_hub(source, f"{_HUBS[config]}_{split or 'eval'}.json")
        else:
            raise unknown("Gorilla config", config, _HUBS)
        tasks, calls, self._gold_domains = [], [], {}
        for number, record in enumerate(records, 1):
            with reading_record(source, number, "Gorilla question"):
                tasks.append(_instruction(text_field(record, "code")))
                calls.append(text_field(record, "api_call"))
                self._gold_domains[str(number)] = text_field(record["api_data"], "domain")
        if not records:
            return
        self._hub = config or _hub_of(calls)
        if from_hub and not apis:
            passages = self._read_pool(_read_from_hub(source, f"{self._hub}_api.jsonl"), source)
        else:
            path = Path(apis) if apis else _find_pool(Path(source), self._hub)
            passages = self._read_pool(read_json(path), path)
        for number, (task, call) in enumerate(zip(tasks, calls, strict=True), 1):
            self._add(Question(str(number), task, (call,), tuple(passages.get(call, ()))))

    def _read_pool(self, rows: list[Any], source: object) -> dict[str, list[str]]:
        """Fill the corpus, and return the ids of the passages that describe each call."""
        if not rows:
            raise PoragError(f"{source} holds no APIs.")
        passages: dict[str, list[str]] = {}
        for number, row in enumerate(rows, 1):
            with reading_record(source, number, "Gorilla API"):
                call, domain = text_field(row, "api_call"), text_field(row, "domain")
            description = textwrap.shorten(str(row.get("description", "")), _DESCRIPTION_CHARACTERS)
            text = f"{row.get('functionality', '')} ({domain}). {description}\nCall: {call}".strip()
            title = str(row.get("api_name") or "") or None
            if (passage_id := digest([title, text])) not in self.corpus:
                self.corpus[passage_id] = Passage(passage_id, text, title=title)
                passages.setdefault(call, []).append(passage_id)
        self._pool_domains = [row["domain"] for row in rows]
        self._matcher = CallMatcher([row["api_call"] for row in rows], self._hub)
        return passages

    def has_evidence(self, question: Question, sources: Sequence[Passage]) -> bool:
        # The pool describes some calls many times over, and any one description will do.
        return any(source.id in question.gold_ids for source in sources)

    def predict(self, question: Question, answer: Answer) -> str:
        # Prose and code fences would derail the parser, so start at the first thing that is called.
        call = re.search(r"(?<![\w.])[A-Za-z_][\w.]*\([^`]*", answer.text)
        # The official scripts drop the last character of a response with no bracket: let it be a newline.
        return f"api_call: {(call[0] if call else answer.text).strip()}\n"

    def judge(self, question: Question, prediction: Any) -> dict[str, float]:
        code = None if prediction is None else extract_call(prediction)
        if code is None and self._hub != "torchhub":  # Only Torch Hub's script insists on the marker.
            code = prediction
        if code is None:
            return {"accuracy": 0.0, "hallucination": 0.0, "wrong_call": 1.0, "strict_accuracy": 0.0}
        match = self._matcher.first_match(code)
        correct = match is not None and self._pool_domains[match] == self._gold_domains[question.id]
        return {
            "accuracy": float(correct),
            "hallucination": float(match is None),
            "wrong_call": float(match is not None and not correct),
            "strict_accuracy": float(self._matcher.same_api(code, question.answers[0])),
        }

    def parse_official(self, documents: list[Any], path: Path) -> list[tuple[str, Any]]:
        predictions = []
        for number, row in enumerate(documents, 1):
            with reading_record(path, number, "Gorilla response"):
                text = text_field(row, "text")
                # Responses that go with a sample keep the ids of the whole file, beside their place in it.
                place = int(row["dev_index"]) + 1 if "dev_index" in row else int(row["question_id"])
                predictions.append((str(place), text))
        return predictions

    def format_official(self, predictions: Mapping[str, Any]) -> str:
        rows = ({"question_id": int(key), "text": text or ""} for key, text in predictions.items())
        return "".join(json.dumps(row) + "\n" for row in rows)
