"""JSON, JSONL and Jupyter notebooks."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..errors import PoragError
from .document import Block, Document, from_blocks, one_line, placed
from .limits import Limits
from .markup import load_source, markdown_blocks
from .markup_hiding import shown_markdown
from .metadata import clean, convert_metadata
from .tables import labelled

_TEXT_KEYS = ("text", "content", "contents", "page_content", "body")
# No line of a JSONL file is a lone bracket.
_INDENTED_LIST = re.compile(r"\s*\[[ \t]*\n")
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')


def _nesting(text: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]{}]", _JSON_STRING.sub("", text)):
        depth += 1 if bracket in "[{" else -1
        deepest = max(deepest, depth)
    return deepest


def _parsed(text: str, limits: Limits, **options: Any) -> Any:
    if text.count("[") + text.count("{") > limits.nesting:
        limits.enforce("nesting", _nesting(text))
    return json.loads(text, strict=False, **options)


def _record(value: object, place: dict[str, int]) -> Block:
    if not isinstance(value, dict):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return Block(clean(text), metadata=place)
    nested = value.pop("metadata") if isinstance(value.get("metadata"), dict) else {}
    key = next((key for key in _TEXT_KEYS if one_line(value.get(key))), None)
    body = value.pop(key) if key else None
    fields = convert_metadata({**nested, **value})
    if body is None:
        body = labelled((name, _listed(item)) for name, item in fields.items())
    # "source" and "page" say where in the folder a passage is.
    fields = {f"record_{name}" if name in ("source", "page") else name: item for name, item in fields.items()}
    metadata = {**place, **fields, "row": place["row"]}
    return Block(clean(body), is_row=not key, metadata=metadata, title=one_line(fields.get("title")))


def _listed(value: object) -> object:
    return ", ".join(map(str, value)) if isinstance(value, list) else value


def load_jsonl(text: str, limits: Limits) -> Document:
    if _INDENTED_LIST.match(text):
        return load_json(text, limits)
    records: list[Block] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        try:
            records.append(_record(_parsed(line, limits), {"row": len(records) + 1, "line": number}))
        except ValueError as error:
            # Reading the rest would pass a file that was cut short for a shorter one.
            raise PoragError(f"line {number} is not JSON: {getattr(error, 'msg', error)}") from error
    return from_blocks(records)


def _is_nested(value: object) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict | list) for item in value)
    return isinstance(value, dict)


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, object]]:
    """Each plain value with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}" if path else key)
    elif _is_nested(value):
        for item in value:
            yield from _fields(item, path)
    elif isinstance(value, bool):
        yield path, json.dumps(value)
    elif value is not None:
        yield path, _listed(value)


def _tree(value: Any, path: str = "") -> Iterator[Block]:
    """A line for each plain value. An object in a list is a row, so that its values stay together."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _tree(item, f"{path}.{key}" if path else key)
    elif _is_nested(value):
        for number, item in enumerate(value, 1):
            place = {"row": number, "heading": path or None}
            yield Block(clean(labelled(_fields(item))), is_row=True, metadata=place, title=path or None)
    else:
        yield Block(clean(labelled(_fields(value, path))), is_row=True)


def load_json(text: str, limits: Limits) -> Document:
    try:
        value = _parsed(text, limits)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and text[: error.pos].strip().count("\n") == 0:
            return load_jsonl(text, limits)
        # Settings files often have comments, and are still worth reading.
        return load_source(text, limits).noting(f"read as plain text: line {error.lineno} is not JSON")
    if isinstance(value, list):
        return from_blocks(_record(item, {"row": number}) for number, item in enumerate(value, 1))
    return from_blocks(_tree(value))


def load_notebook(text: str, limits: Limits) -> Document:
    """The cells and what they printed. Pictures are left out."""
    try:
        notebook = _parsed(text, limits)
        cells = notebook["cells"]
    except (ValueError, KeyError, TypeError) as error:
        raise PoragError(f"a truncated notebook, or one older than format 4: {error}") from error
    blocks, has_hidden_text = [], False
    for number, cell in enumerate(cells, 1):
        source = clean("".join(cell.get("source", "")))
        if cell.get("cell_type") == "markdown":
            shown = shown_markdown(source, limits)
            has_hidden_text |= shown != source
            blocks += placed(markdown_blocks(shown), cell=number)
            continue
        printed = [
            clean("".join(output.get("text") or output.get("data", {}).get("text/plain", "")))
            for output in cell.get("outputs", [])
        ]
        blocks += placed(map(Block, [source, *printed]), cell=number)
    return from_blocks(blocks).hiding() if has_hidden_text else from_blocks(blocks)
