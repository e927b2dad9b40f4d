"""Whether a run of a Word document can be seen."""

from .archive import Element, whole_number
from .legibility import BLACK, SMALLEST_POINTS, WHITE, Colour, blends_in, css_colour, hex_colour
from .word_styles import Styles, is_on, value_of

# A shape that floats behind the text, as on a cover, is taken to reach this many paragraphs down.
_NEAR_A_SHAPE = "(.|preceding-sibling::p[position() < 20])//*[@behindDoc = '1' or self::pict]"


class WordLooks:
    def __init__(self, body: Element, styles: Styles) -> None:
        self._styles = styles
        page = body.find("background")
        self._page = WHITE if page is None else None if len(page) else hex_colour(page.get("color"))

    def is_hidden(self, holders: list[Element], paragraph: Element) -> bool:
        """`holders` are the run and its styles."""
        if any(is_on(holders, f"rPr/{switch}") for switch in ("vanish", "strike", "dstrike")):
            return True
        if holders[0].find("t") is None:  # Its size and colour do nothing to a text box or a note.
            return False
        if whole_number(value_of(holders, "rPr/sz"), 22) < 2 * SMALLEST_POINTS:
            return True
        if value_of(holders, "rPr/textFill/solidFill/*/alpha") == "100000":  # Word's alpha is transparency.
            return True
        ink = hex_colour(value_of(holders, "rPr/color"))
        if (highlight := value_of(holders, "rPr/highlight")) not in (None, "none"):
            return blends_in(ink or BLACK, css_colour(highlight))
        # Without a colour, Word chooses one that stands out.
        if ink is None or not blends_in(ink, self._ground(holders, paragraph)):
            return False
        return not any(
            block.xpath(_NEAR_A_SHAPE)
            for block in paragraph.xpath("ancestor-or-self::*[self::p or self::tbl]")
        )

    def _ground(self, holders: list[Element], paragraph: Element) -> Colour | None:
        shadings = [
            next((found for holder in layer if (found := holder.find(path)) is not None), None)
            for layer, path in ((holders, "rPr/shd"), ([paragraph, *holders], "pPr/shd"))
        ]
        for outer in paragraph.iterancestors("tc", "tbl", "txbxContent"):
            shadings.append(outer.find("*/shd"))
            styles = self._styles.chain(value_of([outer], "tblPr/tblStyle"))
            if outer.tag == "txbxContent" or any(style.find(".//shd") is not None for style in styles):
                shadings.append(outer)
        for shading in shadings:
            if shading is None or shading.get("val") == "nil":
                continue
            if shading.get("val") != "clear":  # A pattern, a text box, or a table with a style of many fills.
                return None
            if shading.get("fill", "auto") != "auto":
                return hex_colour(shading.get("fill"))
        return self._page
