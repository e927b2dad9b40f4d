"""Plain text, Markdown and reStructuredText. The text is kept as written, so offsets point into the file."""

import re
from itertools import accumulate, pairwise

from markdown_it import MarkdownIt

from ..limits import Limits
from .decoding import decode
from .document import Document, Heading, Section, one_line, outlined

_TITLE_LINE = re.compile(r"\s*([^\n]{0,79}[^\s.,;:!?。])[ \t]*\n[ \t]*\n\s*\S")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=[\w-]+:)(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_FRONT_TITLE = re.compile(r"^title:[ \t]*(.+)$", re.MULTILINE)
_ADORNMENT = re.compile(r"([!-/:-@\[-`{-~])\1+")


def _line_offsets(lines: list[str], start: int = 0) -> list[int]:
    return list(accumulate((len(line) + 1 for line in lines), initial=start))


def load_text(data: bytes, limits: Limits) -> Document:
    """A short first line that stands alone, and is not a sentence, is the title."""
    text = decode(data)
    if opening := _TITLE_LINE.match(text[:1_000]):
        return Document({None: text}, [Section(opening.end(1), len(text))], one_line(opening[1]))
    return outlined(text, [])


def load_markdown(data: bytes, limits: Limits) -> Document:
    text, start, title = decode(data), 0, None
    if front := _FRONT_MATTER.match(text):
        start = front.end()
        if named := _FRONT_TITLE.search(front[1]):
            title = one_line(named[1].strip().strip("'\""))
    offsets = _line_offsets(text[start:].split("\n"), start)
    inline = MarkdownIt()
    tokens = MarkdownIt().disable("inline").parse(text[start:])
    headings = []
    for token, content in pairwise(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            pieces = inline.parseInline(content.content[:1_000])[0].children or []
            name = "".join(
                piece.content or " " * ("break" in piece.type)
                for piece in pieces
                if piece.type != "html_inline"
            )
            end = min(offsets[token.map[1]], len(text))
            headings.append(Heading(offsets[token.map[0]], end, int(token.tag[1]), one_line(name) or ""))
    return outlined(text, headings, title, start)


def load_rst(data: bytes, limits: Limits) -> Document:
    """Levels follow the order in which styles of underline first appear."""
    text = decode(data)
    lines = text.split("\n")
    offsets = _line_offsets(lines)
    levels: dict[tuple[str, bool], int] = {}
    headings: list[Heading] = []
    for number in range(1, len(lines)):
        rule, name = lines[number].rstrip(), lines[number - 1].rstrip()
        if not _ADORNMENT.fullmatch(rule) or not name or _ADORNMENT.fullmatch(name):
            continue
        above = lines[number - 2].rstrip() if number > 1 else ""
        free = not headings or headings[-1].end <= offsets[max(number - 2, 0)]
        overlined = above == rule and free
        if len(rule) < min(len(name), 4) or not (
            overlined or ((not above or not free) and name == name.lstrip())
        ):
            continue
        level = levels.setdefault((rule[0], overlined), len(levels) + 1)
        start, end = offsets[number - 1 - overlined], min(offsets[number + 1], len(text))
        headings.append(Heading(start, end, level, one_line(name) or ""))
    return outlined(text, headings)
