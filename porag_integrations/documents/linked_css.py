"""The style sheets that an HTML file links to, where they lie on the disk beside it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from selectolax.lexbor import LexborHTMLParser

from .css import is_for_screen
from .limits import Limits

_LINK = re.compile(rb"<link\s[^<>]*>", re.IGNORECASE)
_IMPORT = re.compile(r"""@import\s*(?:url\(\s*)?["']?([^"')\s;]+)["']?\)?([^;]*);""")


def sheet_links(page: LexborHTMLParser) -> list[str]:
    links = [link.attributes for link in page.css("link[rel='stylesheet' i][href]")]
    return [link["href"] or "" for link in links if is_for_screen(link.get("media"))]


def _imports(text: str) -> list[str]:
    return [target for target, media in _IMPORT.findall(text) if is_for_screen(media)]


def _sheets(targets: list[str], folder: Path, seen: set[str], limits: Limits) -> Iterator[str]:
    """Nothing is fetched. A sheet that cannot be read may set any background, so that is left open."""
    for target in targets:
        name = unquote(re.split(r"[?#]", target)[0]).replace("\0", "")
        if (path := os.path.normpath(folder / name)) in seen:
            continue
        seen.add(path)
        is_local = not re.match(r"[/\\]|\w+:", name) and os.path.isfile(path) and os.access(path, os.R_OK)
        if is_local and os.path.getsize(path) <= limits.file_bytes:
            text = Path(path).read_text("utf-8-sig", "replace")
            yield from _sheets(_imports(text), Path(path).parent, seen, limits)
            yield text
        else:
            yield "html { background: url(unknown) }"


def linked_css(data: bytes, path: str, limits: Limits) -> str | None:
    """None if the page links to none."""
    data = data.replace(b"\0", b"")  # Tags in UTF-16 then read as ASCII.
    links = LexborHTMLParser(b"".join(_LINK.findall(data)).decode(errors="replace"))
    if not (targets := _imports(data.decode(errors="replace")) + sheet_links(links)):
        return None
    if not os.path.isabs(path):  # An attachment has no folder.
        targets = ["/"]
    return "\n".join(_sheets(targets, Path(path).parent, set(), limits))
