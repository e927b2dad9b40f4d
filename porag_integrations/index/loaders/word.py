"""The paragraphs and tables of a DOCX file, in reading order."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml.ns import qn

from ...errors import PoragError
from ..limits import Limits
from .document import Document, from_blocks, one_line

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_PARAGRAPH, _TABLE, _ROW, _CELL, _TEXT = map(qn, ("w:p", "w:tbl", "w:tr", "w:tc", "w:t"))
_CHARACTERS = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
# Properties, text that a tracked change took away, and the second copy of a text box.
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"
_UNREAD = {qn("w:pPr"), qn("w:del"), qn("w:moveFrom"), _FALLBACK}


def load_docx(data: bytes, limits: Limits) -> Document:
    if data.startswith(_OLE_SIGNATURE):
        raise PoragError("an encrypted Word file, or an old .doc under another extension")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # zipfile stops at the size that a member declares, so a false one gains nothing.
            limits.enforce("unpacked_bytes", sum(member.file_size for member in archive.infolist()))
    except zipfile.BadZipFile as error:
        raise PoragError("a truncated or damaged DOCX file") from error
    document = docx.Document(io.BytesIO(data))
    levels = {style.style_id: _level(style.name or "") for style in document.styles}
    title = one_line(document.core_properties.title)
    blocks = _blocks(document.element.body, levels, limits)
    return from_blocks(blocks, None if title == "Word Document" else title)


def _level(style_name: str) -> int:
    if heading := re.fullmatch(r"(?i)heading (\d)", style_name):
        return int(heading[1]) + 1
    return int(style_name.lower() == "title")


def _within(element: Any, tags: tuple[str, ...]) -> Iterator[Any]:
    """The nearest descendants with these tags, through wrappers such as content controls."""
    for child in element:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNREAD:
            yield from _within(child, tags)


def _text(paragraph: Any) -> str:
    pieces = []
    for node in _within(paragraph, (_TEXT, _PARAGRAPH, *_CHARACTERS)):
        pieces.append(
            f"\n{_text(node)}\n" if node.tag == _PARAGRAPH else _CHARACTERS.get(node.tag, node.text or "")
        )
    return "".join(pieces)


def _blocks(parent: Any, levels: dict[str, int], limits: Limits, depth: int = 0) -> Iterator[tuple[int, str]]:
    limits.enforce("nesting", depth)
    for element in _within(parent, (_PARAGRAPH, _TABLE)):
        if element.tag == _PARAGRAPH:
            yield levels.get(element.style, 0), _text(element)
            continue
        lines = []
        for row in _within(element, (_ROW,)):
            cells = [_blocks(cell, levels, limits, depth + 1) for cell in _within(row, (_CELL,))]
            texts = [one_line(" ".join(text for _, text in cell)) or "" for cell in cells]
            if any(texts):
                lines.append(" | ".join(texts))
        yield 0, "\n".join(lines)
