"""Whether a slide shows a shape, and what lies behind its text."""

from typing import NamedTuple

from .archive import Archive, Element, whole_number
from .legibility import SMALLEST_POINTS, Colour, blends_in
from .office_colours import CLEAR, FILLS, fill_colour, theme_palette

_SHAPES = (
    "cSld/spTree/*[self::sp or self::pic or self::grpSp or self::graphicFrame or self::AlternateContent]"
)


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def meets(self, other: "_Box") -> bool:
        across = self.left <= other.right and other.left <= self.right
        return across and self.top <= other.bottom and other.top <= self.bottom

    def covers(self, other: "_Box") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom


class SlideLooks:
    """`size` is the presentation's sldSz element, if it has one."""

    def __init__(self, archive: Archive, part: str, slide: Element, size: Element | None) -> None:
        # The slide, its layout and its master, from each of which it takes what those before leave open.
        self._pages = [slide]
        for kind in ("slideLayout", "slideMaster"):
            if linked := next(iter(archive.links(part, kind).values()), None):
                self._pages.append(archive.xml(part := linked))
        theme = theme_palette(archive, part)
        maps = [found for page in self._pages for found in page.xpath("clrMapOvr/overrideClrMapping|clrMap")]
        self._palette = {
            **theme,
            **{name: theme.get(role) for found in maps[:1] for name, role in found.items()},
        }
        self._area = None if size is None else _Box(0, 0, float(size.get("cx")), float(size.get("cy")))
        self._shapes = slide.xpath(_SHAPES)
        self._is_animated = bool(slide.xpath("timing//spTgt"))

    def _holders(self, shape: Element) -> list[Element]:
        """A shape, and the placeholders that it inherits from."""
        if (own := shape.find("*/nvPr/ph")) is None:
            return [shape]
        keys = [("idx", own.get("idx", "0"), "0"), ("type", own.get("type", "body"), "body")]
        inherited = [
            other
            for page, (name, value, default) in zip(self._pages[1:], keys, strict=False)
            for other in page.xpath("cSld/spTree/sp[*/nvPr/ph]")
            if other.find("*/nvPr/ph").get(name, default) == value
        ]
        return [shape, *inherited]

    def _box(self, shape: Element) -> _Box | None:
        for holder in self._holders(shape):
            for frame in holder.xpath("(*/xfrm|xfrm)[off and ext]"):
                x, y, width, height = (
                    float(frame.xpath(f"string(*/@{name})")) for name in ("x", "y", "cx", "cy")
                )
                return _Box(x, y, x + width, y + height)
        return None

    def _fill(self, shape: Element) -> Colour | None:
        if shape.tag != "sp":
            return None
        for holder in self._holders(shape):
            for fill in holder.xpath("spPr/*[contains(name(), 'Fill')]"):
                return fill_colour(fill, self._palette)
        return None if shape.xpath("style/fillRef[@idx != '0']") else CLEAR

    def is_out_of_sight(self, shape: Element) -> bool:
        """Beside the slide, or wholly under a filled rectangle. An animation may bring either into view."""
        if self._is_animated or shape not in self._shapes or (box := self._box(shape)) is None:
            return False
        for later in self._shapes[self._shapes.index(shape) + 1 :]:
            is_rectangle = later.xpath("spPr[prstGeom/@prst = 'rect' and not(xfrm/@rot)]")
            if not is_rectangle or later.xpath("*/cNvPr[@hidden = '1']"):
                continue
            cover, fill = self._box(later), self._fill(later)
            if cover and cover.covers(box) and fill and fill.opacity == 1:
                return True
        return self._area is not None and not box.meets(self._area)

    def _ground(self, shape: Element) -> Colour | None:
        if (fill := self._fill(shape)) != CLEAR:
            return fill
        if shape not in self._shapes or (box := self._box(shape)) is None:
            return None
        printed = [other for page in self._pages[1:] for other in page.xpath(f"{_SHAPES}[not(*/nvPr/ph)]")]
        for other in [*printed, *self._shapes[: self._shapes.index(shape)]]:
            if self._fill(other) != CLEAR and box.meets(self._box(other) or box):
                return None
        for page in self._pages:
            for fill in page.xpath("cSld/bg/bgPr/*[1]|cSld/bg/bgRef"):
                is_plain = fill.tag == "solidFill" or fill.get("idx") == "1001"
                return fill_colour(fill, self._palette) if is_plain else None
        return self._palette.get("bg1")

    def is_illegible(self, run: Element) -> bool:
        if (style := run.find("rPr")) is None:
            return False
        if whole_number(style.get("sz"), 1_800) < 100 * SMALLEST_POINTS:
            return True
        if not (fills := style.xpath(FILLS)) or style.xpath("ln/solidFill"):  # An outline shows the letters.
            return False
        shape = next(run.iterancestors("sp"), None)
        if (highlight := style.find("highlight")) is not None:
            ground = fill_colour(highlight, self._palette)
        else:
            ground = None if shape is None else self._ground(shape)
        return blends_in(fill_colour(fills[0], self._palette), ground)
