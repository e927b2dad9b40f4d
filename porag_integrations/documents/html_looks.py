"""Whether an HTML element can be seen, and how its text looks."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from .css import FONT_PIXELS, SCREEN_PIXELS, Style, pixels
from .legibility import BLACK, FAINTEST_OPACITY, SMALLEST_POINTS, WHITE, Colour, blends_in, css_colour

_STRUCK = ("del", "s", "strike")
_FAR_PIXELS = 999
_CLIPPED = re.compile(r"rect\(([01](px)?[, ]*){4}\)|inset\((50|100)%\)|circle\(0(px|%)?\)")
_SHRUNK_OR_SENT_AWAY = re.compile(r"scale[xy]?\(0(\.0*)?[,)]|translate[xy]?\(-\d{4}")
_NO_BACKGROUND = ("", "none", "transparent", "inherit", "initial", "unset", "0 0")


def _at_most(style: Style, most: float, *names: str) -> bool:
    return any((length := pixels(style.get(name))) is not None and length <= most for name in names)


def _is_off_screen(style: Style) -> bool:
    if _at_most(style, -_FAR_PIXELS, "text-indent", "margin-left", "margin-top"):
        return True
    if style.get("position") not in ("absolute", "fixed", "relative"):
        return False
    is_far_right = any((pixels(style.get(side)) or 0) > 4 * SCREEN_PIXELS for side in ("left", "right"))
    return is_far_right or _at_most(style, -_FAR_PIXELS, "left", "top", "right")


def _is_shut(style: Style) -> bool:
    is_cut = any(style.get(f"overflow{axis}") in ("hidden", "clip", "auto") for axis in ("", "-x", "-y"))
    # Padding gives a box of no height its shape.
    is_padded = "%" in style.get("padding-bottom", "") + style.get("padding-top", "")
    sizes = {name: value for name, value in style.items() if not value.endswith("%") or value == "0%"}
    return is_cut and not is_padded and _at_most(sizes, 1, "height", "max-height", "width", "max-width")


def is_hidden(node: LexborNode, style: Style) -> bool:
    """With everything in it. What is struck out counts as hidden."""
    if node.tag in _STRUCK or "hidden" in node.attributes:
        return True
    if node.tag == "dialog" and "open" not in node.attributes:
        return True
    if not style:
        return False
    fades_in = style.get("animation", style.get("animation-name", "none")) != "none"
    opacity = pixels(style.get("opacity"), em=1)
    return bool(
        style.get("display") == "none"
        or style.get("visibility") in ("hidden", "collapse")
        or style.get("content-visibility") == "hidden"
        or "line-through" in style.get("text-decoration", "") + style.get("text-decoration-line", "")
        or (opacity is not None and opacity <= FAINTEST_OPACITY and not fades_in)
        or _CLIPPED.fullmatch(style.get("clip-path") or style.get("clip", ""))
        or (_SHRUNK_OR_SENT_AWAY.search(style.get("transform", "")) and not fades_in)
        or style.get("scale") == "0"
        or _is_off_screen(style)
        or _is_shut(style)
    )


def _attribute_colour(text: str) -> Colour | None:
    return css_colour(text) or css_colour(f"#{text}")


class Look(NamedTuple):
    """What an element inherits. Unlike hiding, a child can undo it."""

    font_pixels: float = FONT_PIXELS
    ink: Colour | None = BLACK
    ground: Colour | None = WHITE

    @property
    def is_legible(self) -> bool:
        return self.font_pixels * 0.75 >= SMALLEST_POINTS and not blends_in(self.ink, self.ground)

    def inside(self, node: LexborNode, style: Style) -> "Look":
        size = self.font_pixels
        if style.get("font-size", "inherit") != "inherit":
            stated = pixels(style["font-size"], size)
            size = FONT_PIXELS if stated is None else stated
        return Look(size, self._ink(node, style), self._ground(node, style))

    def _ink(self, node: LexborNode, style: Style) -> Colour | None:
        if "text" in (style.get("background-clip"), style.get("-webkit-background-clip")):
            return None  # The letters are filled with a picture.
        if style.get("color", "inherit") not in ("inherit", "currentcolor"):
            return css_colour(style["color"])
        if stated := node.attributes.get({"font": "color", "body": "text"}.get(node.tag or "", "-")):
            return _attribute_colour(stated)
        return None if node.tag == "a" and "color" not in style else self.ink

    def _ground(self, node: LexborNode, style: Style) -> Colour | None:
        if style.get("background-image", "none") != "none" or "background" in node.attributes:
            return None
        if style.get("background-color", "") not in _NO_BACKGROUND:
            return css_colour(style["background-color"])
        if stated := node.attributes.get("bgcolor"):
            return _attribute_colour(stated)
        # Text that is placed may lie over a picture, as a banner's does.
        is_placed = style.get("position", "static") != "static"
        return None if is_placed or "dark" in style.get("color-scheme", "") else self.ground
