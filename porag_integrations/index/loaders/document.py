"""What every loader returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Section:
    """A span of a page that no passage crosses. `title` replaces the document's, for a record."""

    start: int
    end: int
    page: int | None = None
    heading: str | None = None
    title: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Document:
    """`pages` holds the text by page number, or under None. `note` tells the user what was left out."""

    pages: dict[int | None, str]
    sections: list[Section]
    title: str | None = None
    note: str | None = None


class Heading(NamedTuple):
    start: int
    end: int
    level: int
    text: str


def one_line(text: object) -> str | None:
    return " ".join(text.split()) or None if isinstance(text, str) else None


def outlined(text: str, headings: list[Heading], title: str | None = None, start: int = 0) -> Document:
    """One section under each heading, named by the path to it. A lone top heading is the title."""
    top = min((heading.level for heading in headings), default=0)
    tops = [heading for heading in headings if heading.level == top]
    lone = tops[0] if len(tops) == 1 and tops[0] is headings[0] else None
    if lone and title and lone.text in title:
        title = None  # "Install - Acme docs" adds little to "Install".
    title = title or (lone.text if lone else None)
    sections = [Section(start, headings[0].start if headings else len(text))]
    path: list[Heading] = []
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        path = [*(above for above in path if above.level < heading.level), heading]
        name = " > ".join(part.text for part in path if part.text and part.text != title) or heading.text
        end = following.start if following else len(text)
        # A heading with nothing under it would otherwise appear in no passage.
        childless = not following or following.level <= heading.level
        bare = childless and not text[heading.end : end].strip()
        sections.append(Section(heading.start if bare else heading.end, end, heading=name or None))
    return Document({None: text}, sections, title)


def from_blocks(blocks: Iterable[tuple[int, str]], title: str | None) -> Document:
    """Blocks are (heading level, or 0 for body text; text)."""
    parts, headings, offset = [], [], 0
    for level, block in blocks:
        if block := block.strip():
            if level:
                headings.append(Heading(offset, offset + len(block), level, one_line(block) or ""))
            parts.append(block)
            offset += len(block) + 2
    return outlined("\n\n".join(parts), headings, title)
