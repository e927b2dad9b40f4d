"""The readable text of an HTML page."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

from bs4 import BeautifulSoup, NavigableString, Tag
from bs4.dammit import EncodingDetector
from bs4.element import PreformattedString

from ..limits import Limits
from .decoding import decode
from .document import Document, from_blocks, one_line

_UNREAD = {"script", "style", "template", "noscript", "nav", "svg", "title", "iframe", "select"}
_CONTAINERS = {"div", "section", "article", "blockquote", "table", "ul", "ol", "dl", "span", "main"}
_BLOCKS = _CONTAINERS - {"span"} | {"p", "li", "dt", "dd", "tr", "pre", "hr", "caption", "figcaption"}
_BLOCKS |= {"header", "footer", "aside", "address", "details", "summary", "form", "figure"}
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_SPACE = re.compile(r"[ \t\n\f]+")


class _DepthGauge(HTMLParser):
    """Refuses a page before a tree is built of it."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self._limits, self._depth = limits, 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        # Spans and paragraphs are too often left open to count.
        if tag in _CONTAINERS and tag != "span":
            self._depth += 1
            self._limits.enforce("nesting", self._depth)

    def handle_endtag(self, tag: str) -> None:
        if tag in _CONTAINERS and tag != "span":
            self._depth = max(self._depth - 1, 0)


def load_html(data: bytes, limits: Limits) -> Document:
    text = decode(data, EncodingDetector.find_declared_encoding(data, is_html=True))
    _DepthGauge(limits).feed(text)
    # The doctype stops Beautiful Soup from warning about short or XML-like pages.
    soup = BeautifulSoup(f"<!DOCTYPE html>{text}", "html.parser")
    title = soup.title.get_text() if soup.title and not soup.title.find_parent("svg") else None
    return from_blocks(_blocks(soup), one_line(title))


def _is_unread(tag: Tag) -> bool:
    permalink = "headerlink" in tag.get_attribute_list("class")
    return tag.name in _UNREAD or tag.has_attr("hidden") or tag.get("role") == "navigation" or permalink


def _blocks(soup: BeautifulSoup) -> Iterator[tuple[int, str]]:
    """Walks with a stack, since unclosed tags nest deeper than Python recurses. A table row is one block."""
    pieces: list[str] = []
    level = rows = preformatted = 0
    stack: list[tuple[object, bool]] = [(soup, True)]
    while stack:
        node, entering = stack.pop()
        if isinstance(node, NavigableString) and not isinstance(node, PreformattedString):
            piece = str(node) if preformatted else _SPACE.sub(" ", node)
            starts_line = not pieces or pieces[-1].endswith((" ", "\n"))
            if piece := piece.lstrip(" ") if starts_line and not preformatted else piece:
                pieces.append(piece)
        if not isinstance(node, Tag) or _is_unread(node):
            continue
        step = 1 if entering else -1
        inline = (rows or level) and node.name not in ("tr", "table")
        if node.name in _LEVELS or (node.name in _BLOCKS and not inline):
            yield level, "".join(pieces)
            pieces, level = [], _LEVELS.get(node.name, 0) * entering
        elif node.name in ("td", "th") and entering and pieces:
            pieces.append("| " if pieces[-1].endswith(" ") else " | ")
        elif (node.name == "br" and entering) or (node.name in _BLOCKS and pieces and pieces[-1][-1] != " "):
            pieces.append("\n" if node.name == "br" else " ")
        rows += step * (node.name == "tr")
        preformatted += step * (node.name == "pre")
        if entering:
            stack.append((node, False))
            stack.extend((child, True) for child in reversed(node.contents))
    yield level, "".join(pieces)
