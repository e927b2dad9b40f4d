"""When text is too small or too pale to be read, in any format."""

from typing import NamedTuple

from tinycss2.color4 import Color, parse_color

SMALLEST_POINTS = 2
FAINTEST_OPACITY = 0.05
# Out of 255. Light grey on white, as #eee is, can still be read.
LEAST_CONTRAST = 12


class Colour(NamedTuple):
    """Each channel from 0 to 255. Wherever a colour may be None, that means one that we cannot tell."""

    red: float
    green: float
    blue: float
    opacity: float = 1


WHITE, BLACK = Colour(255, 255, 255), Colour(0, 0, 0)


def css_colour(text: str | None) -> Colour | None:
    found = parse_color(text or "")
    if not isinstance(found, Color) or found.space not in ("srgb", "hsl", "hwb"):
        return None
    red, green, blue = (255 * (channel or 0) for channel in found.to("srgb").coordinates)
    return Colour(red, green, blue, found.alpha)


def hex_colour(text: str | None) -> Colour | None:
    """As Office writes one: RRGGBB, perhaps after two digits that it ignores."""
    return css_colour(f"#{text[-6:]}") if text else None


def blends_in(ink: Colour | None, ground: Colour | None) -> bool:
    if ink is None:
        return False
    if ink.opacity <= FAINTEST_OPACITY:
        return True
    if ground is None or ground.opacity < 1:
        return False
    return ink.opacity * max(abs(a - b) for a, b in zip(ink[:3], ground[:3], strict=True)) < LEAST_CONTRAST
