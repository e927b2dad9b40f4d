"""The colours of an Office theme, and the fills of DrawingML."""

from collections.abc import Callable, Mapping

from .archive import Archive, Element
from .legibility import Colour, css_colour, hex_colour

Palette = Mapping[str, Colour | None]
FILLS = "solidFill|noFill|gradFill|blipFill|pattFill|grpFill"
CLEAR = Colour(0, 0, 0, 0)


def fill_colour(fill: Element, palette: Palette) -> Colour | None:
    """Of one of FILLS, or of any element that holds a colour."""
    if fill.tag == "noFill":
        return CLEAR
    if not (found := fill.xpath("srgbClr|sysClr|schemeClr|prstClr")):
        return None
    stated = found[0]
    name = stated.get("lastClr") or stated.get("val")
    read: dict[str, Callable[[str], Colour | None]] = {"schemeClr": palette.get, "prstClr": css_colour}
    colour = read.get(stated.tag, hex_colour)(name)
    if colour is None or stated.xpath("*[not(self::alpha)]"):  # Lightened or darkened.
        return None
    alpha = stated.xpath("string(alpha/@val)") or "100%"
    return colour._replace(opacity=float(alpha[:-1]) / 100 if alpha.endswith("%") else int(alpha) / 100_000)


def theme_palette(archive: Archive, part: str) -> Palette:
    """By names such as lt1 and accent2, from the theme that `part` links to."""
    themes = map(archive.xml, archive.links(part, "theme").values())
    return {
        entry.tag: fill_colour(entry, {}) for theme in themes for entry in theme.iterfind("*/clrScheme/*")
    }
