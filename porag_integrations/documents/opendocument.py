"""LibreOffice's texts, spreadsheets and presentations."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat

from ..errors import PoragError
from .archive import Archive, Element, whole_number
from .document import Block, Document, from_blocks, one_line, placed
from .equations import mathml_equation
from .limits import Limits
from .sheets import sheet_blocks
from .tables import Cell, grid_of, table_blocks
from .typography import Script, in_font, joined_runs, list_number

_UNREAD = {"tracked-changes", "note-citation", "creator", "creator-initials", "date", "desc", "title"}
_UNREAD |= {"ruby-text", "hidden-text", "page-number", "image", "number"}
_CHARACTERS = {"s": " ", "tab": "\t", "line-break": "\n"}
_NOTES = {"note": "Footnote", "annotation": "Comment", "notes": "Notes"}
_ROWS = "table-row|table-header-rows/table-row|table-rows/table-row|table-row-group//table-row"


def _script(style: dict[str, str]) -> Script:
    position = style.get("text-position", "0")
    if position.startswith("0"):
        return None
    return "subscript" if position.startswith(("sub", "-")) else "superscript"


class _Reader:
    def __init__(self, archive: Archive, parts: list[Element], limits: Limits) -> None:
        self._archive, self._limits = archive, limits
        self._styles = {style.get("name"): style for part in parts for style in part.iter("style")}
        numberings = [found for part in parts for found in part.iter("list-style", "outline-style")]
        self._numberings = {found.get("name", "Outline"): found for found in numberings}
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)
        self._label = ""

    def _style(self, element: Element) -> dict[str, str]:
        """The text properties of an element's style, with those that it inherits."""
        properties: dict[str, str] = {}
        name, seen = element.get("style-name"), set()
        while name in self._styles and name not in seen:
            seen.add(name)
            for found in self._styles[name].iterfind("text-properties"):
                properties = dict(found.items()) | properties
            if name == "Title":
                properties["is-title"] = "true"
            name = self._styles[name].get("parent-style-name")
        return properties

    def _number(self, numbering: str, level: int, restart: str | None = None) -> str:
        """Count one more item, and give its label."""
        definition = self._numberings.get(numbering, [])
        formats = {whole_number(found.get("level")): found for found in definition}
        if level not in formats or not formats[level].get("num-format"):
            return "•" if level in formats and formats[level].tag.endswith("bullet") else ""
        own, counts = formats[level], self._counts[numbering]
        following = counts[level] + 1 if level in counts else whole_number(own.get("start-value"))
        counts[level] = whole_number(restart, following)
        for deeper in [other for other in counts if other > level]:
            del counts[deeper]
        shown = range(level - whole_number(own.get("display-levels")) + 1, level + 1)
        numbers = [
            list_number(counts.get(at, 1), formats[at].get("num-format", "1"))
            for at in shown
            if at in formats
        ]
        return own.get("num-prefix", "") + ".".join(numbers) + own.get("num-suffix", "")

    def blocks(self, parent: Element, depth: int = 0) -> list[Block]:
        self._limits.enforce("nesting", depth)
        blocks = []
        for element in parent:
            if element.tag in ("p", "h"):
                blocks += self._paragraph(element, depth)
            elif element.tag == "list":
                blocks += self._list(element, depth)
            elif element.tag == "table":
                num_header_rows = len(element.findall("table-header-rows/table-row"))
                blocks += table_blocks([cells for _, cells in self.rows(element, depth)], num_header_rows)
            elif element.tag in _NOTES:
                blocks += self._note(element, depth)
            elif element.get("class") == "title":
                blocks.append(Block(" ".join(block.text for block in self.blocks(element, depth + 1)), 1))
            elif element.tag not in _UNREAD and element.get("display") != "none":
                blocks += self.blocks(element, depth + 1)
        return blocks

    def _note(self, note: Element, depth: int) -> list[Block]:
        text = one_line(" ".join(block.text for block in self.blocks(note, depth + 1)))
        return [Block(f"{_NOTES[note.tag]}: {text}")] if text else []

    def _list(self, element: Element, depth: int) -> list[Block]:
        # Only the outermost list names the numbering.
        lists = [element, *element.iterancestors("list")]
        numbering = lists[-1].get("style-name", "")
        continues = element.get("continue-numbering") == "true" or element.get("continue-list")
        if len(lists) == 1 and not continues:
            self._counts.pop(numbering, None)
        blocks = []
        for item in element:
            if item.tag == "list-item" and len(item) and item[0].tag != "list":
                self._label = self._number(numbering, len(lists), item.get("start-value"))
            blocks += self.blocks(item, depth + 1)
        return blocks

    def _paragraph(self, paragraph: Element, depth: int) -> list[Block]:
        label, self._label = self._label, ""
        style = self._style(paragraph)
        level = int("is-title" in style)
        if paragraph.tag == "h":
            level = whole_number(paragraph.get("outline-level")) + 1
            if not label and paragraph.get("is-list-header") != "true":
                label = self._number("Outline", level - 1)
        asides: list[Block] = []
        text = joined_runs(self._runs(paragraph, style, asides, depth)).strip()
        return [Block(f"{label} {text}".strip(), level), *asides] if text else asides

    def _runs(
        self, element: Element, style: dict[str, str], asides: list[Block], depth: int
    ) -> Iterator[tuple[str, Script]]:
        is_shown = style.get("display") != "none" and style.get("text-line-through-style", "none") == "none"

        def run(text: str | None) -> tuple[str, Script]:
            shown = re.sub(r"[ \t\n]+", " ", text) if text and is_shown else ""
            return in_font(shown, style.get("font-name", "").rstrip("1")), _script(style)

        yield run(element.text)
        for child in element:
            formula = self._archive.resolve("", child.xpath("string(object/@href)") + "/content.xml")
            if child.tag in _CHARACTERS:
                yield _CHARACTERS[child.tag], None
            elif child.tag in _NOTES:
                asides += self._note(child, depth)
            elif formula != "content.xml" and formula in self._archive:
                if (embedded := self._archive.xml(formula)).tag == "math":
                    yield mathml_equation(embedded), None
            elif child.tag in ("frame", "custom-shape", "g"):
                asides += self.blocks(child, depth + 1)
            elif child.tag not in _UNREAD:
                yield from self._runs(child, style | self._style(child), asides, depth)
            yield run(child.tail)

    def rows(self, table: Element, depth: int = 0) -> Iterator[tuple[int, list[Cell]]]:
        """(number, cells). A sheet ends in a million repeated empty rows, which count as one."""
        number = 1
        for row in table.xpath(_ROWS):
            cells: list[Cell] = []
            for element in row.iterfind("table-cell"):
                spans = [whole_number(element.get(f"number-{way}-spanned")) for way in ("columns", "rows")]
                count = min(whole_number(element.get("number-columns-repeated")), 16_384)
                cells += repeat(Cell(self.blocks(element, depth + 1), *spans), count)
            while cells and cells[-1] == Cell([]):
                cells.pop()
            count = whole_number(row.get("number-rows-repeated"))
            for offset in range(count if cells else 1):
                yield number + offset, cells
            number += count


def load_opendocument(data: bytes, limits: Limits) -> Document:
    archive = Archive(data, "OpenDocument", limits)
    if "META-INF/manifest.xml" in archive and b"encryption-data" in archive.read("META-INF/manifest.xml"):
        raise PoragError("an encrypted OpenDocument file")
    content = archive.xml("content.xml")
    styles = [archive.xml("styles.xml")] if "styles.xml" in archive else []
    reader = _Reader(archive, [*styles, content], limits)
    blocks = []
    for text in content.iterfind("body/text"):
        pages = [page for part in styles for page in part.iter("master-page")]
        margins = dict.fromkeys(block.text for page in pages for block in reader.blocks(page))
        blocks += [*map(Block, margins), *reader.blocks(text)]
    for sheet in content.iterfind("body/spreadsheet/table"):
        rows = dict(reader.rows(sheet))
        filled = {
            number: row for number, row in zip(rows, grid_of(list(rows.values())), strict=True) if any(row)
        }
        blocks += sheet_blocks(sheet.get("name", ""), filled)
    for number, slide in enumerate(content.iterfind("body/presentation/page"), 1):
        titled = sorted(reader.blocks(slide), key=lambda block: not block.level)
        blocks += placed([Block("", level=1), *titled], slide=number)
    return from_blocks(blocks, archive.title("meta.xml"))
