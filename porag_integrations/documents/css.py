"""What style sheets declare for an HTML page's elements, on a desktop's screen."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import tinycss2
from selectolax.lexbor import LexborHTMLParser, SelectolaxError

Style = dict[str, str]
SCREEN_PIXELS, FONT_PIXELS = 1_280, 16.0
_UNITS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "rem": FONT_PIXELS}
_UNITS |= {"vw": SCREEN_PIXELS / 100, "vh": 8}
_LENGTH = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))([a-z%]*)")
# Matching a selector takes time, so rules that declare none of these are passed over.
_PROPERTIES = re.compile(
    r"display|(content-)?visibility|opacity|animation.*|text-(decoration.*|indent)|vertical-align|position"
    r"|font(-family|-size)?|color(-scheme)?|(-webkit-)?background(-color|-image|-clip)?|overflow.*"
    r"|(max-)?(width|height)|(margin-)?(left|top)|right|clip(-path)?|transform|scale"
)
_PSEUDO_ELEMENT = re.compile(r"::|:(before|after|first-l)")
_WIDTH = re.compile(r"\( *(?:(min|max)-width *:|width *([<>])=?) *([^ )]+) *\)")


class _Rule(NamedTuple):
    weight: tuple[bool, int, int]
    selector: str
    style: Style


def pixels(length: str | None, em: float = FONT_PIXELS) -> float | None:
    """A percentage counts as one of `em`."""
    if not (found := _LENGTH.fullmatch(length or "")):
        return None
    unit = (_UNITS | {"em": em, "ex": em / 2, "%": em / 100}).get(found[2])
    return None if unit is None else float(found[1]) * unit


def _holds(condition: str) -> bool:
    if width := _WIDTH.fullmatch(condition):
        is_lower_bound = width[1] == "min" or width[2] == ">"
        return ((pixels(width[3]) or 0) <= SCREEN_PIXELS) == is_lower_bound
    return condition in ("", "all", "screen") or condition.replace(" ", "").endswith(
        (":light)", ":landscape)")
    )


def is_for_screen(media: str | None) -> bool:
    for query in (media or "").lower().split(","):
        query = query.strip().removeprefix("only ")
        conditions = re.split(r"\s+and\s*", query.removeprefix("not "))
        if all(map(_holds, conditions)) != query.startswith("not "):
            return True
    return False


def _declared(content: Any, is_important: bool) -> Style:
    style = {}
    for item in tinycss2.parse_blocks_contents(content):
        if item.type == "declaration" and item.important == is_important:
            value = tinycss2.serialize(token for token in item.value if token.type != "comment")
            style[item.lower_name] = value.strip().lower()
    return style


def _selectors(prelude: list[Any]) -> list[str]:
    marked = ("\0" if token == "," else token.serialize() for token in prelude if token.type != "comment")
    return [selector.strip() for selector in "".join(marked).split("\0")]


def _rules(items: Iterable[Any]) -> Iterator[_Rule]:
    for item in items:
        if item.type == "qualified-rule":
            for is_important in (False, True):
                if any(map(_PROPERTIES.fullmatch, style := _declared(item.content, is_important))):
                    for selector in _selectors(item.prelude):
                        num_classes = selector.count(".") + selector.count("[")
                        yield _Rule((is_important, selector.count("#"), num_classes), selector, style)
        elif item.type == "at-rule" and item.content:
            condition = tinycss2.serialize(item.prelude).strip()
            if (item.lower_at_keyword == "media" and is_for_screen(condition)) or (
                item.lower_at_keyword in ("supports", "layer") and not condition.startswith("not")
            ):
                yield from _rules(tinycss2.parse_blocks_contents(item.content))


@lru_cache(maxsize=8)  # The pages of a site, and the chapters of a book, share their sheets.
def _sheet_rules(sheet: str) -> list[_Rule]:
    rules = _rules(tinycss2.parse_stylesheet(sheet))
    return [rule for rule in rules if not _PSEUDO_ELEMENT.search(rule.selector)]


class Cascade:
    """Rules with ids and more classes count for more. `linked` is the text of sheets outside the page."""

    def __init__(self, page: LexborHTMLParser, linked: str) -> None:
        own = [sheet.text() for sheet in page.css("style") if is_for_screen(sheet.attributes.get("media"))]
        self._styles: dict[tuple[int, bool], Style] = {}
        rules = (rule for sheet in (linked, *own) for rule in _sheet_rules(sheet))
        for weight, selector, style in sorted(rules, key=lambda rule: rule.weight):
            with suppress(SelectolaxError):  # Browsers also pass over a selector that they do not know.
                for node in page.css(selector) if selector else []:
                    _update(self._styles.setdefault((node.mem_id, weight[0]), {}), style)

    def style(self, node: Any) -> Style:
        style: Style = {}
        for is_important in (False, True):
            _update(style, self._styles.get((node.mem_id, is_important), {}))
            if inline := node.attributes.get("style"):
                _update(style, _declared(inline, is_important))
        return style


def _update(style: Style, later: Style) -> None:
    """Shorthands are stored under the one part that we use, so that either form overrides the other."""
    for name, value in later.items():
        if name == "font":
            sizes = (size for size in re.split(r"[\s/]", value) if size == "0" or not size.isdecimal())
            name, value = "font-size", next((size for size in sizes if _LENGTH.fullmatch(size)), "medium")
        style["background-color" if name == "background" else name] = value
