"""The text layer of a PDF, page by page."""

import io
import re
import unicodedata
from contextlib import suppress
from typing import Any

from pypdf import PdfReader
from pypdf.errors import DependencyError, LimitReachedError

from ...errors import PoragError
from ..limits import Limits
from ..metadata import clean
from .document import Document, Section, one_line

_LIGATURE = re.compile("[\ufb00-\ufb06]")
# What a font without a map to Unicode comes out as.
_UNREADABLE = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_PLACEHOLDER_TITLE = re.compile(
    r"(?i)untitled.*|\(anonymous\)|microsoft \w+ - .*|.*\.(docx?|pdf|dvi|tex|indd)"
)


def load_pdf(data: bytes, limits: Limits) -> Document:
    if b"%PDF-" not in data[:1_024]:
        raise PoragError("not a PDF, despite its extension")
    if b"%%EOF" not in data[-65_536:]:
        raise PoragError("a truncated PDF")
    try:
        reader = PdfReader(io.BytesIO(data))
        # Many PDFs only restrict printing or editing, and open with an empty password.
        if reader.is_encrypted and not reader.decrypt(""):
            raise PoragError("an encrypted PDF that needs a password")
        limits.enforce("pages", len(reader.pages))
        pages = _pages(reader, limits)
    except DependencyError as error:
        raise PoragError(f"an encrypted PDF that needs another package: {error}") from error
    except LimitReachedError as error:
        raise PoragError(f"over pypdf's limits: {error}") from error
    blank = [str(number) for number, text in pages.items() if not text.strip()]
    if len(blank) == len(pages):
        raise PoragError("no readable text: probably a scan, which needs OCR first")
    note = f"no readable text on page {', '.join(blank[:20])}{', ...' * (len(blank) > 20)}" if blank else None
    sections = [Section(0, len(text), number) for number, text in pages.items()]
    return Document(pages, sections, _title(reader), note)


def _pages(reader: PdfReader, limits: Limits) -> dict[int | None, str]:
    pages: dict[int | None, str] = {}
    unpacked = 0
    for number, page in enumerate(reader.pages, 1):
        contents: Any = page.get_contents()
        unpacked += 0 if contents is None else len(contents.get_data())
        limits.enforce("unpacked_bytes", unpacked)
        text = clean(page.extract_text()).replace("\r\n", "\n").replace("\r", "\n")
        text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        readable, unreadable = _UNREADABLE.subn(" ", text)
        pages[number] = "" if unreadable > len(text) / 4 else readable
    return pages


def _title(reader: PdfReader) -> str | None:
    # Damaged properties are no reason to lose the text.
    with suppress(Exception):
        title = one_line(reader.metadata.title) if reader.metadata else None
        if title and not _PLACEHOLDER_TITLE.fullmatch(title):
            return clean(title)
    return None
