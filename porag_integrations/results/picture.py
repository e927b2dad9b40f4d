"""An answer as HTML: its text shaded by confidence, and each search with what it brought."""

from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, FileSystemLoader

from .printable import printable


def draw(answer: Any, question: str, is_page: bool) -> str:
    pieces, end = [], 0
    for token in answer.tokens:
        pieces += [
            (answer.text[end : token.start], 1),
            (answer.text[token.start : token.end], token.probability),
        ]
        end = token.end
    pieces = [piece for piece in [*pieces, (answer.text[end:], 1)] if piece[0]]
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    template = templates.get_template("picture.html")
    page = template.render(answer=answer, question=question, is_page=is_page, pieces=pieces, place=_place)
    return printable(page.strip())


def _place(source: Any) -> str:
    name = PurePath(source.source or "").name
    return f"{name}, page {source.page}" if source.page else name
