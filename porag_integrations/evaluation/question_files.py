"""Reading a user's questions from CSV, JSON or JSONL, as people and spreadsheets save them."""

import ast
import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from ..documents.delimited import csv_delimiter, csv_rows
from ..documents.tables import SNIFFED_ROWS
from ..errors import PoragError
from ..results import Passage
from .dataset import Question, digest
from .files import parse_json, read_text

# Matched against names in lower case, with only their letters left: "Answer 2" is "answer".
_ROLES = {
    "id": re.compile(r"(q|question)?id"),
    "question": re.compile(r"questions?(text)?|query|prompt|(user)?input|q"),
    "answer": re.compile(
        r"(expected|gold|golden|correct|right|reference|accepted|alternative|alt)?answers?(text|aliases)?"
        r"|expected(output)?|groundtruths?|reference|a"
    ),
    "source": re.compile(r"(expected|gold)?sources?"),
    "passage": re.compile(r"(reference|retrieved)?(passages?|contexts?|documents?)|evidence"),
}
# Names that count only where no column says "question" or "answer": beside those they mean something else.
_LOOSE_NAMES = {"query", "prompt", "input", "userinput", "q", "reference", "a"}

_Record = tuple[str, list[tuple[str, Any]]]  # where it stands in the file, and its (name, value) pairs


def read_questions(
    path: Path, encoding: str | None = None, corpus: dict[str, Passage] | None = None
) -> list[Question]:
    """Rows that repeat a question add right answers to it. Their passages go into `corpus`, if given."""
    text = read_text(path, encoding)
    if text.lstrip().startswith("```"):  # Pasted from a chat. The lines stay, so that their numbers hold.
        text = re.sub(r"(?m)^```\w* *$", "", text)
    suffix = path.suffix.lower()
    looks_like_json = suffix not in (".csv", ".tsv") and text.lstrip().startswith(("{", "["))
    is_json = looks_like_json or suffix in (".json", ".jsonl", ".ndjson")
    questions: dict[tuple[str, str], Question] = {}
    for place, fields in _json_records(text, path) if is_json else _table_records(text, path):
        question = _question(fields, f"{path}, {place}")
        if corpus is not None:
            given = {passage.id: passage for passage in _passages(fields, f"{path}, {place}")}
            corpus |= given
            question = replace(question, given_ids=tuple(given))
        key = (question.id, question.text)
        earlier = questions.get(key) or replace(question, id=question.id or str(len(questions) + 1))
        questions[key] = replace(
            earlier,
            answers=tuple(dict.fromkeys(earlier.answers + question.answers)),
            gold_ids=tuple(dict.fromkeys(earlier.gold_ids + question.gold_ids)),
            given_ids=tuple(dict.fromkeys(earlier.given_ids + question.given_ids)),
        )
    return list(questions.values())


def _columns(names: Iterable[str]) -> dict[str, list[int]]:
    """The places of the columns that play each role."""
    letters = [re.sub(r"[\W\d_]", "", name.lower()) for name in names]
    columns = {}
    for role, pattern in _ROLES.items():
        places = [place for place, name in enumerate(letters) if pattern.fullmatch(name)]
        columns[role] = [place for place in places if letters[place] not in _LOOSE_NAMES] or places
    return columns


def _is_header(names: Iterable[str]) -> bool:
    columns = _columns(names)
    return bool(columns["question"] and columns["answer"])


def _clean(value: object) -> str:
    """Without what copying from pages, terminals and fixed-width exports leaves behind."""
    text = re.sub(r"\x1b\[[\d;]*m|\0", "", str(value)).replace("\xa0", " ")
    return unicodedata.normalize("NFC", text).strip()


def _question(fields: list[tuple[str, Any]], place: str) -> Question:
    columns = _columns(name for name, _ in fields)
    values = {role: [fields[column][1] for column in columns[role]] for role in columns}
    texts = [text for value in values["question"] if isinstance(value, str) and (text := _clean(value))]
    if len(texts) != 1:
        found = ", ".join(repr(name) for name, _ in fields)
        problem = "more than one question" if texts else "the question is empty or missing"
        raise PoragError(f"{place}: {problem}. The fields are {found}.")
    answers = _alternatives(values["answer"], place)
    if not values["answer"]:
        raise PoragError(
            f"{place}: {texts[0][:60]!r} has no answer field. An empty one means that there is none."
        )
    question_id = next((str(value).strip() for value in values["id"] if value is not None), "")
    return Question(question_id, texts[0], tuple(answers), tuple(_alternatives(values["source"], place)))


def _passages(fields: list[tuple[str, Any]], place: str) -> list[Passage]:
    cells = [fields[column][1] for column in _columns(name for name, _ in fields)["passage"]]
    passages = []
    for item in (item for cell in cells for item in (cell if isinstance(cell, list) else [cell])):
        title = _clean(item.get("title") or "") if isinstance(item, dict) else ""
        texts = _alternatives(item, place, splits=False)  # A passage may hold a table.
        passages += [Passage(digest([title, text]), text, title=title or None) for text in texts]
    if not passages:
        raise PoragError(
            f"{place}: there is no passage. Add a 'passages' column, or give an index to search."
        )
    return passages


def _alternatives(value: Any, place: str, splits: bool = True) -> list[str]:
    """The strings in a list, in a cell that holds a list, or in a cell that parts them with "|".

    As in a Markdown table, a bar after a backslash is a part of the text.
    """
    if isinstance(value, list):
        return [text for item in value for text in _alternatives(item, place, splits)]
    if isinstance(value, dict):  # SQuAD's layout
        if "text" not in value:
            raise PoragError(
                f"{place}: an answer, a source or a passage must be text or a list, not an object."
            )
        return _alternatives(value["text"], place, splits)
    if isinstance(value, bool):
        return ["yes", "true"] if value else ["no", "false"]
    text = "" if value is None else _clean(value)
    if re.match(r"\[\s*['\"\]]", text):
        try:
            return [part for item in ast.literal_eval(text) if (part := _clean(item))]
        except (ValueError, SyntaxError, TypeError):
            pass  # Text that merely starts like a list.
    parts = [part.replace("\\|", "|") for part in re.split(r"(?<!\\)\|", text)] if splits else [text]
    return [part.strip() for part in parts if part.strip()]


def _json_records(text: str, path: Path) -> Iterator[_Record]:
    # Numbers stay as they were typed: 2.50 is not 2.5 to a comparison of words.
    records = parse_json(text, path, parse_float=str, parse_int=str, parse_constant=lambda _: None)
    if len(records) == 1:
        records = _unwrap(records[0])
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise PoragError(f"{path}, record {number}: expected an object with a question and an answer.")
        if any(value not in (None, "") for value in record.values()):
            yield f"record {number}", list(record.items())


def _unwrap(document: Any) -> list[Any]:
    """The records of one JSON document: a list, a list under a key, columns, or records by id."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if _is_header(document):
        if not all(isinstance(value, list | dict) and len(value) == len(values[0]) for value in values):
            return [document]
        columns = [value.values() if isinstance(value, dict) else value for value in values]
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(value, dict) for value in values):
        return [{"id": key, **value} for key, value in document.items()]
    return [document]


def _from_header(text: str, path: Path) -> tuple[str, str]:
    """The text with the lines above its header left blank, and the separator that splits the header."""
    lines = ((number, line) for number, line in enumerate(text.split("\n")) if line.strip())
    for number, line in islice(lines, SNIFFED_ROWS):
        separator = csv_delimiter(line, _is_header)
        if len(line) < csv.field_size_limit() and any(
            _is_header(row) for _, row in csv_rows(line, separator)
        ):
            return "\n" * number + text.split("\n", number)[-1], separator
    raise PoragError(
        f"{path} has no header with a 'question' and an 'answer' column, "
        "separated by commas, semicolons, tabs or '|'."
    )


def _table_records(text: str, path: Path) -> Iterator[_Record]:
    body, separator = _from_header(text, path)
    # Strict, or one unclosed quote would swallow the rows after it. Padding after a quote is harmless.
    padding = rf'(?<=[^"\s{separator}]") +(?={re.escape(separator)}|\n|\Z)'
    rows = csv_rows(re.sub(padding, "", body), separator, strict=True)
    try:
        _, header = next(rows)
        width = max(place for place, name in enumerate(header, 1) if name)
        for line, cells in rows:
            if any(cells[width:]):
                raise PoragError(
                    f"{path}, line {line}: more cells than the header has. "
                    f"Put quotes around text that contains {separator!r}."
                )
            if cells != header:
                yield f"line {line}", list(zip(header, chain(cells, repeat("")), strict=False))
    except csv.Error as error:
        raise PoragError(f"{path}, {error}. Check the quotes in that row.") from error
