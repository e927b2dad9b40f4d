"""What a Word paragraph or run inherits from its styles, and the numbers that Word counts out for lists."""

import re
from collections import defaultdict

from .archive import Element, whole_number
from .typography import in_font, list_number

_NUMBER_STYLES = {
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "decimalZero": "01",
}
_BODY_TEXT_LEVEL = 9


def value_of(holders: list[Element], path: str, attribute: str = "val") -> str | None:
    """From the first holder that sets it. A switch without a value, such as <w:vanish/>, gives "1"."""
    for holder in holders:
        if (found := holder.find(path)) is not None and (attribute == "val" or found.get(attribute)):
            return found.get(attribute, "1")
    return None


def is_on(holders: list[Element], path: str) -> bool:
    return value_of(holders, path) not in (None, "0", "false", "off")


class Styles:
    def __init__(self, styles: list[Element]) -> None:
        self._styles = {style.get("styleId"): style for style in styles}

    def chain(self, style_id: str | None) -> list[Element]:
        """A style, and then those that it is based on."""
        chain: list[Element] = []
        while style_id and (style := self._styles.get(style_id)) is not None and style not in chain:
            chain.append(style)
            style_id = value_of([style], "basedOn")
        return chain

    def heading_level(self, paragraph: Element) -> int:
        """1 for the title, 2 for Heading 1 and so on; 0 for body text."""
        style_id = value_of([paragraph], "pPr/pStyle")
        for holder in [paragraph, *self.chain(style_id)]:
            if outline := value_of([holder], "pPr/outlineLvl"):
                level = whole_number(outline, _BODY_TEXT_LEVEL)
                return level + 2 if level < _BODY_TEXT_LEVEL else 0
            name = (value_of([holder], "name") or "").lower()
            if name == "subtitle":
                return 0
            if heading := re.fullmatch(r"title|heading (\d)", name):
                return 1 + int(heading[1] or 0)
        return 0


class Numbering:
    """Call `label` for each paragraph in order."""

    def __init__(self, definitions: list[Element]) -> None:
        self._abstract = {
            item.get("abstractNumId"): item for item in definitions if item.tag == "abstractNum"
        }
        self._lists = {item.get("numId"): item for item in definitions if item.tag == "num"}
        # Lists that share a definition count on from each other, unless one says to start again.
        self._counts: dict[Element, dict[int, int]] = defaultdict(dict)
        self._restarted: set[tuple[Element, int]] = set()

    def _definition(self, instance: Element) -> Element:
        definition = self._abstract.get(value_of([instance], "abstractNumId"), instance)
        if style := value_of([definition], "numStyleLink"):
            linked = (other for other in self._abstract.values() if value_of([other], "styleLink") == style)
            return next(linked, definition)
        return definition

    def label(self, holders: list[Element]) -> str:
        """`holders` are a paragraph and its styles."""
        if (instance := self._lists.get(value_of(holders, "pPr/numPr/numId"))) is None:
            return ""
        definition = self._definition(instance)

        def formats(level: int) -> list[Element]:
            own = instance.findall(f"lvlOverride[@ilvl='{level}']/lvl")
            return own + definition.findall(f"lvl[@ilvl='{level}']")

        def first_number(level: int) -> int:
            return whole_number(value_of(formats(level), "start"))

        level = whole_number(value_of(holders, "pPr/numPr/ilvl"), 0)
        counts = self._counts[definition]
        restart = value_of([instance], f"lvlOverride[@ilvl='{level}']/startOverride")
        if restart and (instance, level) not in self._restarted:
            self._restarted.add((instance, level))
            counts[level] = whole_number(restart)
        else:
            counts[level] = counts.get(level, first_number(level) - 1) + 1
        for deeper in [other for other in counts if other > level]:
            if value_of(formats(deeper), "lvlRestart") != "0":
                del counts[deeper]

        def number(placeholder: re.Match[str]) -> str:
            shown = int(placeholder[1]) - 1
            style = value_of(formats(shown), "numFmt") or ""
            if style == "none":
                return ""
            if is_on(formats(level), "isLgl"):
                style = "decimal"
            return list_number(counts.setdefault(shown, first_number(shown)), _NUMBER_STYLES.get(style, "1"))

        pattern = value_of(formats(level), "lvlText") or ""
        if value_of(formats(level), "numFmt") == "bullet":
            bullet = in_font(pattern, value_of(formats(level), "rPr/rFonts", "ascii"))
            return bullet if bullet in ("☐", "☑", "☒", "✓", "✗") else "•"
        return re.sub(r"%([1-9])", number, pattern)
