"""What a reader sees of an HTML page."""

import re
from contextlib import suppress

from lxml import etree
from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from .archive import drop_namespaces, whole_number
from .document import Block, Document, from_blocks, one_line
from .equations import mathml_equation
from .limits import Limits
from .tables import Cell, table_blocks
from .typography import Script, in_font, list_number, scripted, tick_box

_UNREAD = {"head", "script", "style", "template", "noscript", "nav", "svg", "title", "iframe", "datalist"}
_UNREAD |= {"del", "s", "strike", "rt", "rp", "-comment"}
_CONTAINERS = {"div", "section", "article", "blockquote", "table", "ul", "ol", "dl", "main"}
_BLOCKS = _CONTAINERS | {"p", "li", "dt", "dd", "tr", "td", "th", "pre", "hr", "caption", "figcaption"}
_BLOCKS |= {"header", "footer", "aside", "address", "details", "summary", "form", "figure"}
_BLOCKS |= {"center", "legend"}
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_SCRIPTS: dict[str, Script] = {"sup": "superscript", "super": "superscript", "sub": "subscript"}
_SPACE = re.compile(r"[ \t\n\f]+")
# XHTML may close any element in its opening tag. HTML would take the rest of the page for its content.
_SELF_CLOSED = re.compile(r"<(title|script|style|iframe|textarea)(\s[^<>]*)?/>")
_CSS_COMMENT = re.compile(r"/\*.*?\*/|<!--|-->|@(?:import|charset)[^;]*;", re.DOTALL)
_DECLARATION = re.compile(r"([\w-]+)\s*:\s*([^;!]+)")
_SMALL_SIZE = re.compile(r"smaller|0?\.[3-8]\d*r?em|[3-8]\d(\.\d+)?%")
_DISTANCE = re.compile(r"-?[0.]*[1-9][\d.]*(r?em|ex|pt|px|%)")
_PROPERTIES = re.compile(
    r"display|visibility|text-decoration|vertical-align|relative|font-family:\s*.?(symbol|wing)"
)


def _style_rules(css: str) -> list[tuple[str, str]]:
    """(selectors, declarations) outside @media and its like, which hold only for print or some screens."""
    rules, depth, selectors, previous = [], 0, "", ""
    for piece in re.split(r"([{}])", _CSS_COMMENT.sub("", css)):
        if piece == "{":
            depth += 1
            if depth == 1:
                selectors = previous.strip()
        elif piece == "}":
            depth = max(depth - 1, 0)
            if depth == 0 and not selectors.startswith("@"):
                rules.append((selectors, previous))
        previous = piece
    return rules


def _sheet_styles(page: LexborHTMLParser) -> dict[int, dict[str, str]]:
    """What the page's own style sheets declare, by node. Rules with ids and more classes count for more."""
    sheets = [sheet.text() for sheet in page.css("style") if sheet.attributes.get("media") != "print"]
    rules = [
        (selector, declarations.lower())
        for sheet in sheets
        for selectors, declarations in _style_rules(sheet)
        if _PROPERTIES.search(declarations.lower())
        for selector in selectors.split(",")
    ]
    styles: dict[int, dict[str, str]] = {}
    for selector, declarations in sorted(rules, key=lambda rule: (rule[0].count("#"), rule[0].count("."))):
        with suppress(SelectolaxError):  # Browsers also pass over a selector that they do not know.
            # Some pages hide everything until their script has run.
            for node in page.css(selector) if selector.strip() not in ("html", "body") else []:
                styles.setdefault(node.mem_id, {}).update(_DECLARATION.findall(declarations))
    return styles


def _is_unread(node: LexborNode, style: dict[str, str]) -> bool:
    attributes = node.attributes
    return (
        node.tag in _UNREAD
        or "hidden" in attributes
        or attributes.get("role") == "navigation"
        or not {"headerlink", "katex-html"}.isdisjoint((attributes.get("class") or "").split())
        or style.get("display") == "none"
        or style.get("visibility") in ("hidden", "collapse")
        or "line-through" in style.get("text-decoration", "") + style.get("text-decoration-line", "")
    )


def _script(style: dict[str, str]) -> Script:
    """Small text is also raised by a distance, or moved from its place, as e-books do it."""
    alignment = style.get("vertical-align", "")
    if alignment in _SCRIPTS or not _SMALL_SIZE.fullmatch(style.get("font-size", "")):
        return _SCRIPTS.get(alignment)
    if _DISTANCE.fullmatch(alignment):
        return "subscript" if alignment.startswith("-") else "superscript"
    if style.get("position") == "relative" and _DISTANCE.fullmatch(top := style.get("top", "")):
        return "superscript" if top.startswith("-") else "subscript"
    return None


def _form_value(node: LexborNode) -> str:
    if node.tag == "select":
        return ", ".join(option.text() for option in node.css("option[selected]"))
    kind = (node.attributes.get("type") or "text").lower()
    if kind in ("checkbox", "radio"):
        return tick_box("checked" in node.attributes)
    if kind in ("hidden", "password", "submit", "reset", "button"):
        return ""
    return node.attributes.get("value") or ""


def _equation(node: LexborNode) -> str:
    markup = (node.html or "").replace("&nbsp;", " ")
    root = etree.fromstring(
        markup, etree.XMLParser(recover=True, remove_comments=True, resolve_entities=False)
    )
    drop_namespaces(root)
    return mathml_equation(root)


class _Reader:
    """Gathers text until an element ends the block."""

    def __init__(self, styles: dict[int, dict[str, str]], limits: Limits, depth: int = 0) -> None:
        self._styles, self._limits, self._depth = styles, limits, depth
        self._blocks: list[Block] = []
        self._pieces: list[str] = []
        self._label = ""
        self._is_preformatted = False

    def read(self, node: LexborNode) -> list[Block]:
        self._children(node)
        self._end_block()
        return self._blocks

    def _apart(self, node: LexborNode) -> list[Block]:
        return _Reader(self._styles, self._limits, self._depth).read(node)

    def _text_of(self, node: LexborNode) -> str:
        return " ".join(block.text for block in self._apart(node))

    def _style(self, node: LexborNode) -> dict[str, str]:
        own = _DECLARATION.findall((node.attributes.get("style") or "").lower())
        return {name: value.strip() for name, value in [*self._styles.get(node.mem_id, {}).items(), *own]}

    def _shown(self, parent: LexborNode, *tags: str) -> list[LexborNode]:
        return [
            node for node in parent.iter() if node.tag in tags and not _is_unread(node, self._style(node))
        ]

    def _end_block(self) -> None:
        if (text := "".join(self._pieces)).strip():
            self._blocks.append(Block(self._label + text))
            self._label = ""
        self._pieces = []

    def _write(self, text: str) -> None:
        if not self._is_preformatted:
            text = _SPACE.sub(" ", text)
            if not self._pieces or self._pieces[-1].endswith((" ", "\n")):
                text = text.lstrip(" ")
        if text:
            self._pieces.append(text)

    def _children(self, parent: LexborNode) -> None:
        number = whole_number(parent.attributes.get("start")) - 1
        for node in parent.iter(include_text=True):
            if node.tag == "-text":
                self._write(node.text_content or "")
            elif node.is_element_node and not _is_unread(node, style := self._style(node)):
                if node.tag == "li" and parent.tag == "ol":
                    self._end_block()
                    number = whole_number(node.attributes.get("value"), number + 1)
                    self._label = f"{list_number(number, parent.attributes.get('type') or '1')}. "
                self._element(node, style)

    def _element(self, node: LexborNode, style: dict[str, str]) -> None:
        tag = node.tag or ""
        font = (node.attributes.get("face") or style.get("font-family", "")).split(",")[0].strip("'\" ")
        script = _SCRIPTS.get(tag) or _script(style)
        if tag == "br":
            self._pieces.append("\n")
        elif tag in ("input", "select"):
            self._write(f" {_form_value(node)} ")
        elif tag == "math":
            self._write(_equation(node))
        elif tag in _LEVELS:
            self._end_block()
            if text := self._text_of(node):
                self._blocks.append(Block(text, _LEVELS[tag]))
        elif tag in _BLOCKS:
            self._block(node)
        else:
            start = len(self._pieces)
            self._children(node)
            if (script or font) and (text := "".join(self._pieces[start:])):
                self._pieces[start:] = [scripted(in_font(text, font), script)]

    def _block(self, node: LexborNode) -> None:
        self._end_block()
        outer = self._depth, self._is_preformatted
        if node.tag in _CONTAINERS:
            self._depth += 1
            self._limits.enforce("nesting", self._depth)
        if node.tag == "pre":
            self._is_preformatted = True
        if node.tag == "table" and node.attributes.get("role") != "presentation":
            self._table(node)
        else:
            self._children(node)
        self._end_block()
        self._depth, self._is_preformatted = outer
        if node.tag == "li":
            self._label = ""

    def _table(self, table: LexborNode) -> None:
        self._blocks += [Block(self._text_of(caption)) for caption in self._shown(table, "caption")]
        groups = [group for tag in ("thead", "tbody", "tfoot") for group in self._shown(table, tag)]
        grid, is_header = [], []
        for group in groups:
            rows = self._shown(group, "tr")
            for number, row in enumerate(rows):
                cells = self._shown(row, "td", "th")
                grid.append([self._cell(cell, len(rows) - number) for cell in cells])
                is_header.append(group.tag == "thead" or all(cell.tag == "th" for cell in cells))
        self._blocks += table_blocks(grid, [*is_header, False].index(False))

    def _cell(self, cell: LexborNode, num_rows_left: int) -> Cell:
        num_columns, num_rows = (whole_number(cell.attributes.get(name)) for name in ("colspan", "rowspan"))
        return Cell(self._apart(cell), num_columns or 1, min(num_rows or num_rows_left, num_rows_left))


def html_blocks(text: str, limits: Limits, css: str = "") -> tuple[list[Block], str | None]:
    """The blocks and the title. `css` comes from style sheets outside the page."""
    text = _SELF_CLOSED.sub(r"<\1\2></\1>", text)
    page = LexborHTMLParser(f"{text}<style>{css}</style>" if css else text)
    title = page.css_first("title:not(svg title)")
    blocks = _Reader(_sheet_styles(page), limits).read(page.body) if page.body else []
    return blocks, one_line(title.text()) if title else None


def load_html(text: str, limits: Limits) -> Document:
    return from_blocks(*html_blocks(text, limits))
