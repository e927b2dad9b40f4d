"""From a file's document to its stored passages, each with what it is about and where it stands."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from ..documents import Document, is_known_format
from ..documents.document import Section
from ..documents.metadata import convert_metadata
from ..results.passage import ABOUT, LEAD
from .chunking import Chunker
from .records import EMBEDDED_ABOUT, FileState, Record, digest_of, file_owner

# The share of a passage that the file's name and its front matter may take.
_ABOUT_SHARE = 0.2


def _letters(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _about(file_name: str, title: str | None, document: Document, chunker: Chunker) -> str:
    # The ending of Apache-2.0 or main.py says something, and that of a known format does not.
    name = PurePath(file_name).stem if is_known_format(file_name) else file_name
    name = name.replace("_", " ")
    adds_nothing = len(name) < 2 or f" {_letters(name)} " in f" {_letters(title or '')} "
    parts = [] if adds_nothing else [name]
    if document.about:
        parts.append(f"({document.about})")
    return chunker.shortened(" ".join(parts), _ABOUT_SHARE)


def _section_records(
    source: str, document: Document, section: Section, state: FileState, chunker: Chunker
) -> Iterator[Record]:
    names = dict.fromkeys(filter(None, (section.title or document.title, section.heading)))
    title = chunker.shortened(" > ".join(names)) or None
    about = embedded_about = _about(PurePath(source).name, title, document, chunker)
    ours = {"source": source, "page": section.page, "title": title, ABOUT: about or None}
    if state.former_name:
        embedded_about = _about(state.former_name, title, document, chunker)
    ours[EMBEDDED_ABOUT] = None if embedded_about == about else embedded_about
    optional = {"heading": section.heading, "encoding": state.encoding}
    given = {name: value for name, value in optional.items() if value}
    metadata = convert_metadata({**document.metadata, **section.metadata, **given, **ours})

    text = document.pages[section.page][section.start : section.end]
    rows = [(start - section.start, end - section.start) for start, end in section.rows]
    line, counted = section.first_line, 0
    for piece in chunker.split(text, " > ".join(filter(None, (embedded_about, title))), rows):
        own = dict(metadata)
        if line:
            line, counted = line + text.count("\n", counted, piece.start), piece.start
            own["line"] = line
        if piece.lead:
            own[LEAD] = piece.lead
        start = section.start + piece.start
        passage_id = digest_of(source, section.page, start, piece.text).hex()[:20]
        yield Record(passage_id, file_owner(source), piece.text, own, start, start + len(piece.text))


def file_records(source: str, document: Document, state: FileState, chunker: Chunker) -> list[Record]:
    sections = document.sections
    return [
        record for part in sections for record in _section_records(source, document, part, state, chunker)
    ]
