"""LangChain's and LlamaIndex's documents, as objects and as Chroma rows, without importing either."""

import json
from collections.abc import Mapping
from typing import Any

from ..documents.metadata import clean, convert_metadata
from ..errors import PoragError
from .records import Record, text_owner

_LLAMAINDEX_KEYS = ("_node_content", "_node_type")


def _with_our_names(metadata: Mapping[str, Any]) -> dict[str, Any]:
    converted = convert_metadata(metadata)
    for ours, theirs in (("source", "file_path"), ("source", "file_name"), ("page", "page_label")):
        if ours not in converted and theirs in converted:
            value = converted[theirs]
            converted[ours] = int(value) if ours == "page" and str(value).isdecimal() else value
    return converted


def document_parts(document: Any) -> tuple[str, dict[str, Any], str | None]:
    """Text, metadata and id."""
    document = getattr(document, "node", document)
    if hasattr(document, "page_content"):
        return document.page_content, _with_our_names(document.metadata), getattr(document, "id", None)
    if hasattr(document, "get_content") and hasattr(document, "node_id"):
        return document.get_content(), _with_our_names(document.metadata), document.node_id
    raise PoragError(
        f"Expected a LangChain Document or a LlamaIndex node, not {type(document).__name__}. "
        "Use add_texts for strings and add for files."
    )


def _node(metadata: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(metadata["_node_content"]))
    except (KeyError, ValueError, TypeError):
        return {}


def foreign_record(row_id: str, text: str, metadata: Mapping[str, Any]) -> Record:
    node = _node(metadata)
    visible = {key: value for key, value in metadata.items() if key not in _LLAMAINDEX_KEYS}
    start, end = node.get("start_char_idx"), node.get("end_char_idx")
    return Record(row_id, text_owner(row_id), clean(text), _with_our_names(visible), start, end)


def embedded_text(text: str, metadata: Mapping[str, Any]) -> str:
    """What the row's writer gave its embedder: by default LlamaIndex puts the metadata first."""
    node = _node(metadata)
    hidden = node.get("excluded_embed_metadata_keys", ())
    lines = [f"{key}: {value}" for key, value in node.get("metadata", {}).items() if key not in hidden]
    return "\n".join([*lines, "", text]) if lines else text
