"""Texts that the caller hands us, checked as a whole before any is stored."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np

from ..documents.limits import Limits
from ..documents.metadata import clean, convert_metadata
from ..errors import PoragError
from ..results.passage import LEAD
from .chunking import Chunker
from .records import Record, digest_of, text_owner


def listed(name: str, items: Any) -> list[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise PoragError(f"{name} must be a list, not {type(items).__name__}.")
    return list(items)


def checked_id(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer | UUID) or value == "":
        raise PoragError(f"An id must be a string that is not empty, not {value!r}.")
    return clean(str(value))


@dataclass(frozen=True)
class Text:
    id: str
    text: str
    metadata: dict[str, Any]

    def records(self, chunker: Chunker | None) -> list[Record]:
        """One passage keeps the text's id; several are numbered after it."""
        whole = Record(self.id, text_owner(self.id), self.text, self.metadata, 0, len(self.text))
        pieces = chunker.split(self.text, whole.passage().title) if chunker else []
        if chunker is None or len(pieces) == 1:
            return [whole]
        records = []
        for number, (start, text, lead) in enumerate(pieces, 1):
            metadata = {**self.metadata, LEAD: lead} if lead else dict(self.metadata)
            records.append(
                Record(f"{self.id}#{number}", whole.owner, text, metadata, start, start + len(text))
            )
        return records


def checked_texts(texts: Any, metadatas: Any, ids: Any, split: bool, limits: Limits) -> list[Text]:
    texts = listed("texts", texts)
    metadatas = [None] * len(texts) if metadatas is None else listed("metadatas", metadatas)
    ids = [None] * len(texts) if ids is None else listed("ids", ids)
    for name, items in (("metadatas", metadatas), ("ids", ids)):
        if len(items) != len(texts):
            raise PoragError(f"There are {len(texts)} texts but {len(items)} {name}.")
    checked = []
    for position, (text, metadata, given_id) in enumerate(zip(texts, metadatas, ids, strict=True)):
        if not isinstance(text, str):
            raise PoragError(f"texts[{position}] must be a string, not {type(text).__name__}.")
        if len(text) > limits.file_bytes:
            raise PoragError(f"texts[{position}] is over the file_bytes limit of {limits.file_bytes:,}.")
        text, metadata = clean(text), convert_metadata(metadata)
        if not split and not text.strip() and not metadata.get("title"):
            raise PoragError(f"texts[{position}] is blank, and cannot be a passage.")
        text_id = digest_of(text, metadata).hex() if given_id is None else checked_id(given_id)
        checked.append(Text(text_id, text, metadata))
    return checked
