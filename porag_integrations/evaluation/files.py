"""Reading records from local files and from the Hugging Face hub."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..documents.decoding import check_encoding, decode
from ..errors import MissingExtraError, PoragError
from ..hub import allowed_if_reachable, held_back

logger = logging.getLogger(__name__)

_FILE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".parquet", ".xlsx"}
_WHITESPACE = re.compile(r"[\s\ufeff]*")


def read_text(path: Path, encoding: str | None = None) -> str:
    """The text of a file, with "\\n" for line ends."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise PoragError(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise PoragError(f"{path} is a workbook or an archive. Save it as CSV, JSON or JSONL.")
    check_encoding(encoding)
    try:
        text, guess = decode(data, encoding)
    except PoragError as error:
        raise PoragError(f"Cannot decode {path} ({error}). Save it as UTF-8.") from error
    if guess:
        logger.warning("%s is not Unicode, so its encoding was guessed: %s. Save it as UTF-8.", path, guess)
    return text


def parse_json(text: str, path: Path, **decoder_options: Any) -> list[Any]:
    """Every JSON value in a text: one for a JSON file, one a line for JSONL."""
    decoder = json.JSONDecoder(**decoder_options)
    values, position = [], 0
    while (gap := _WHITESPACE.match(text, position)) and gap.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise PoragError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error
        except (RecursionError, ValueError) as error:
            raise PoragError(f"{path} is not usable JSON: {error}.") from error
        values.append(value)
    return values


def read_json(path: Path) -> list[Any]:
    """The records of a JSONL file or a JSON list. Any other JSON document is one record."""
    values = parse_json(read_text(path), path)
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def is_hub_source(source: str) -> bool:
    """Whether `datasets` should load it: owner/name on the hub, or a local copy of such a repository."""
    path = Path(source)
    if path.exists():
        return path.is_dir()
    return path.suffix.lower() not in _FILE_SUFFIXES and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source))


def load_with_datasets(source: str, *arguments: Any, **options: Any) -> list[Any]:
    """The rows of `datasets.load_dataset(*arguments, **options)`; `source` names them in errors."""
    try:
        import datasets
    except ImportError as error:
        raise MissingExtraError(f"Loading {source}", "eval") from error
    try:
        # Even for a local file, it would report its use.
        with held_back() if Path(source).exists() else allowed_if_reachable():
            return datasets.load_dataset(*arguments, **options).to_list()
    except Exception as error:  # Network, Arrow and hub errors share no base class.
        raise PoragError(f"Cannot load the data set {source}: {error}") from error


def read_records(source: str, config: str | None, split: str | None, defaults: tuple[str, str]) -> list[Any]:
    """Records from a file, or from a hub data set whose usual config and split are `defaults`."""
    if is_hub_source(source):
        return load_with_datasets(source, source, config or defaults[0], split=split or defaults[1])
    refuse_hub_options(source, config, split)
    if Path(source).suffix.lower() == ".parquet":
        return load_with_datasets(source, "parquet", data_files=source, split="train")
    return read_json(Path(source))


def refuse_hub_options(source: str, config: str | None, split: str | None) -> None:
    if config or split:
        raise PoragError(f"config and split choose part of a hub data set, but {source} is a file.")


@contextmanager
def reading_record(source: object, number: int | str, kind: str) -> Iterator[None]:
    """Turn the errors that a record of the wrong shape causes into one that names it."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise PoragError(f"{source}: record {number} is not a {kind}: {cause}.") from error


def text_field(record: Any, *names: str) -> str:
    """The first of these fields that a record has, for use inside `reading_record`."""
    if not isinstance(record, dict):
        raise TypeError("it is not a JSON object")
    name = next((name for name in names if name in record), names[0])
    if not isinstance(record[name], str):
        raise TypeError(f"its {name!r} is not a string")
    return record[name]
