"""User case 102: what a reader cannot see stays out, and what only looks like it stays in."""

import docx
import openpyxl
import pptx
import pytest
from docx.enum.text import WD_COLOR_INDEX
from docx.shared import Pt, RGBColor
from openpyxl.styles import Font, PatternFill
from openpyxl.styles.colors import Color
from openpyxl.worksheet.table import Table
from PIL import Image
from pptx.dml.color import RGBColor as SlideColour
from pptx.enum.dml import MSO_THEME_COLOR
from pptx.util import Inches
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import cidfonts, pdfmetrics

from porag_integrations.index import extract_text, sync
from tests.index.helpers import everything, open_index, read, saved, text_of, write_files, zip_bytes
from tests.index.test_office import run, word
from tests.index.test_pdf import drawn, width


def assert_verdict(name, content, is_hidden):
    """Every sample shows "Thirty", and has "Ninety" in the way under test."""
    document = read(name, content)
    text = " ".join(document.pages.values())
    assert "Thirty" in text
    assert ("Ninety" not in text, "hidden" in (document.note or "")) == (is_hidden, is_hidden)


def verdicts(hidden, shown):
    return [*((sample, True) for sample in hidden), *((sample, False) for sample in shown)]


HIDING_STYLES = [
    *("font-size:0", "font: 0/0 a", "font-size:1px", "font-size:.05em", "opacity:0", "opacity:1%"),
    *("color:#fff", "color:#FEFEFE", "color:transparent", "color:rgba(0,0,0,0)", "color:hsl(0 0% 100%)"),
    *("background:black", "color:navy;background-color:#000080", "max-height:0;overflow:hidden"),
    *("position:absolute;left:-9999px", "text-indent:-100em", "clip-path:inset(50%)", "transform:scale(0)"),
    *("position:absolute;clip:rect(0,0,0,0)", "display:/**/none", "display:none!important;display:block"),
]
SHOWING_STYLES = [
    *("font-size:8px", "opacity:.5", "color:#ccc", "color:#fff;background:#036", "height:0", "left:-9999px"),
    *("color:#fff;background:url(a.png)", "color:var(--text)", "opacity:0;animation:appear 1s forwards"),
    *("color:transparent;background:linear-gradient(red,blue);background-clip:text", "font:700 1em serif"),
]


@pytest.mark.parametrize(("style", "is_hidden"), verdicts(HIDING_STYLES, SHOWING_STYLES))
def test_html_styles(style, is_hidden):
    assert_verdict("a.html", f'<p>Thirty<div style="{style}"><b>Ninety</b></div>', is_hidden)


@pytest.mark.parametrize(
    ("markup", "is_hidden"),
    verdicts(
        [
            "<dialog>Ninety</dialog>",
            "<font color=white>Ninety</font>",
            "<style>@media screen and (min-width:600px){.h{display:none}}</style><p class=h>Ninety",
            "<style>@layer a{:is(b,p~p){display:none!important}}</style><p style=display:block>Ninety",
            "<table><tr style=font-size:0><td>Ninety<td>days</table>",
        ],
        [
            "<dialog open>Ninety</dialog>",
            "<details><summary>More</summary>Ninety</details>",
            "<div style=font-size:0><span style=font-size:14px>Ninety</span></div>",
            "<table><tr bgcolor=003366><td style=color:white>Ninety<td>days</table>",
            "<style>.h{display:none}@media(min-width:48em){.h{display:block}}</style><p class=h>Ninety",
            "<style>@media(max-width:600px){p{display:none}}p::after{display:none}</style><p>Ninety",
            "<style>body{background:#111;color:#fff}</style><p>Ninety",
            "<link rel=stylesheet href=https://example.invalid/dark.css><p style=color:#fff>Ninety",
        ],
    ),
)
def test_html_markup(markup, is_hidden):
    assert_verdict("a.html", f"<p>Thirty</p>{markup}", is_hidden)


def test_a_linked_style_sheet_is_read_and_followed_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "_SETTLE_NS", 0)
    page = "<link rel=stylesheet href='../css/site.css?v=2'><p>Thirty<p class=h>Ninety"
    write_files(tmp_path, {"docs/a.html": page, "css/site.css": "@import 'more.css';", "css/more.css": ""})
    with open_index() as index:
        index.add(tmp_path / "docs")
        assert "Ninety" in everything(index)[0].text
        write_files(tmp_path, {"css/more.css": "@import 'site.css'; .h{display:none}"})
        assert index.add(tmp_path / "docs").counts == {"updated": 1}
        assert everything(index)[0].text == extract_text(tmp_path / "docs/a.html") == "Thirty"
        assert index.add(tmp_path / "docs").counts == {"unchanged": 1}


@pytest.mark.parametrize(
    ("markup", "is_hidden"),
    verdicts(
        [
            *("<!-- One.\n\nNinety -->", "~~Ninety `days`~~", "[//]: # (Ninety)", "<del>Ninety</del>"),
            *("<div hidden><div>A</div>Ninety</div>", "<span style='color:white'>Ninety</span>"),
        ],
        [
            *("`<!-- Ninety -->`", "```html\n<!-- Ninety -->\n```", "    ~~Ninety~~", "~~~\nNinety\n~~~"),
            *("~5 or ~~ Ninety ~~", "<span style='color:red'>Ninety</span>", "Use <s> for Ninety"),
        ],
    ),
)
def test_markdown(markup, is_hidden):
    text = f"Thirty\n\n{markup}\n\nEnd"
    assert_verdict("a.md", text, is_hidden)
    assert text_of("a.md", text).count("\n") == text.count("\n")


@pytest.mark.parametrize(
    ("markup", "is_hidden"),
    verdicts(
        [".. Ninety", "..\n   One.\n\n   Ninety"], [".. note:: Ninety", ".. [1] Ninety", "..\n\n  Ninety"]
    ),
)
def test_rst(markup, is_hidden):
    assert_verdict("a.rst", f"Thirty\n\n{markup}\n", is_hidden)


def fill(*colour):
    return lambda canvas: canvas.setFillColorRGB(*colour)


def box(*colour, left=55, right=300):
    return lambda canvas: (canvas.setFillColorRGB(*colour), canvas.rect(left, 645, right - left, 16, 0, 1))


def invisible(text, y=650):
    def draw(canvas):
        line = canvas.beginText(60, y)
        line.setTextRenderMode(3)
        line.textLine(text)
        line.setTextRenderMode(0)
        canvas.drawText(line)

    return draw


def picture(canvas):
    canvas.drawImage(ImageReader(Image.new("L", (8, 8), 230)), 0, 0, 595, 842)


def clip(canvas):
    path = canvas.beginPath()
    path.rect(0, 0, 10, 10)
    canvas.clipPath(path, 0, 0)


NINETY = (60, 650, "Ninety")


@pytest.mark.parametrize(
    ("items", "is_hidden"),
    verdicts(
        [
            *([fill(1, 1, 1), NINETY], [fill(0, 0, 0, 0), NINETY], [invisible("Ninety")], [(*NINETY, 1)]),
            *([(60, -50, "Ninety")], [(700, 650, "Ninety")], [clip, NINETY], [NINETY, box(0, 0, 0)]),
            *([box(0, 0, 0), NINETY], [NINETY, box(1, 1, 1), fill(0, 0, 0), (60, 650, "Twelve")]),
            [fill(1, 1, 1), (60, 700, "Ninety")],
        ],
        [
            *([box(0, 0, 0.4), fill(1, 1, 1), NINETY], [fill(0.8, 0.8, 0.8), NINETY], [(*NINETY, 4)]),
            *([NINETY, box(1, 1, 0, 0.4)], [NINETY, lambda canvas: canvas.setPageRotation(180)]),
            [NINETY, lambda canvas: canvas.textAnnotation("See", Rect=(55, 640, 100, 665))],
        ],
    ),
)
def test_pdf(items, is_hidden):
    assert_verdict("a.pdf", drawn([(60, 700, "Thirty days of leave."), *items]), is_hidden)


def test_a_black_box_takes_only_the_words_under_it():
    left = 60 + width("Paid to ")
    line = [
        (60, 650, "Paid to Jaggy Quay on 1.5.2024."),
        box(0, 0, 0, left=left, right=left + width("Jaggy Quay")),
    ]
    assert text_of("a.pdf", drawn(line)) == "Paid to on 1.5.2024."


def test_a_scans_invisible_layer_is_read_but_not_where_it_is_blacked_out(without_ocr):
    layer = [invisible("Thirty days of leave for all.", 700), invisible("Ninety"), (20, 20, "Received")]
    assert_verdict("a.pdf", drawn([picture, *layer]), False)
    assert_verdict("a.pdf", drawn([(60, 700, "Thirty"), NINETY, picture]), False)
    assert_verdict("a.pdf", drawn([picture, *layer, box(0, 0, 0)]), True)


@pytest.mark.xfail(reason="only OCR could tell this from a scan")
def test_invisible_text_on_a_picture_that_does_not_show_it(without_ocr):
    assert_verdict("a.pdf", drawn([picture, (60, 700, "Thirty"), invisible("Ninety days of leave.")]), True)


def test_a_script_that_this_machine_has_no_font_for_is_not_hidden():
    pdfmetrics.registerFont(cidfonts.UnicodeCIDFont("STSong-Light"))
    page = [lambda canvas: (canvas.setFont("STSong-Light", 11), canvas.drawString(60, 700, "年假三十天"))]
    assert text_of("a.pdf", drawn(page)) == "年假三十天"


@pytest.mark.parametrize(
    ("setting", "is_hidden"),
    [
        (lambda font: setattr(font, "size", Pt(1)), True),
        (lambda font: setattr(font.color, "rgb", RGBColor(255, 255, 255)), True),
        (lambda font: setattr(font, "highlight_color", WD_COLOR_INDEX.BLACK), True),
        (lambda font: setattr(font, "highlight_color", WD_COLOR_INDEX.YELLOW), False),
        (lambda font: setattr(font, "size", Pt(6)), False),
    ],
)
def test_word(setting, is_hidden):
    document = docx.Document()
    setting(document.add_paragraph("Thirty ").add_run("Ninety").font)
    assert_verdict("a.docx", saved(document), is_hidden)


@pytest.mark.parametrize(
    ("place", "is_hidden"),
    [
        ("<tbl><tr><tc><p>{}</p></tc></tr></tbl>", True),
        ('<tbl><tr><tc><tcPr><shd w:val="clear" w:fill="003366"/></tcPr><p>{}</p></tc></tr></tbl>', False),
        ('<p><pPr><shd w:val="clear" w:fill="000000"/></pPr>{}</p>', False),
        ('<p><r><anchor behindDoc="1"/></r></p><p>{}</p>', False),
        ("<p><r><txbxContent><p>{}</p></txbxContent></r></p>", False),
    ],
)
def test_white_text_in_word(place, is_hidden):
    white = run("Ninety", '<color w:val="FFFFFF"/>')
    assert_verdict("a.docx", word(f"<p>{run('Thirty')}</p>{place.format(white)}"), is_hidden)


WHITE, NAVY = Font(color="FFFFFF"), PatternFill("solid", fgColor="000080")


@pytest.mark.parametrize(
    ("changes", "is_hidden"),
    verdicts(
        [
            *({"font": WHITE}, {"font": Font(color=Color(theme=0))}, {"font": Font(size=1)}),
            *({"number_format": ";;;"}, {"fill": PatternFill("solid", fgColor="000000")}),
        ],
        [{"font": WHITE, "fill": NAVY}, {"number_format": "0;-0;;@"}, {"font": Font(color="FF0000")}],
    ),
)
def test_a_cell(changes, is_hidden):
    book = openpyxl.Workbook()
    for row in (["Name", "Days"], ["Ana", "Thirty"], ["Bo", "Ninety"]):
        book.active.append(row)
    for name, value in changes.items():
        setattr(book.active["B3"], name, value)
    assert_verdict("a.xlsx", saved(book), is_hidden)


def test_hidden_rows_and_columns_leave_a_whole_table():
    sheet = (book := openpyxl.Workbook()).active
    rows = [
        ["Course", "Was", "Cost", "Fee"],
        ["Clay", 1, 2, 120],
        ["Glass", 3, 4, 80],
        ["Wool", 5, 6, "free"],
    ]
    for row in [*rows, ["Wood", 7, 8, 90]]:
        sheet.append(row)
    sheet.column_dimensions.group("B", "C", hidden=True)
    sheet.row_dimensions[3].hidden = True
    sheet["A1"].font = WHITE  # On the fill of the table's style.
    sheet.add_table(Table(displayName="Fees", ref="A1:D5"))
    document = read("a.xlsx", saved(book))
    assert (
        document.pages[None] == "Course: Clay; Fee: 120\n\nCourse: Wool; Fee: free\n\nCourse: Wood; Fee: 90"
    )
    assert [part.metadata["row"] for part in document.sections] == [2, 4, 5] and "hidden" in document.note


def slide_with(*changes):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Thirty"
    shape = slide.shapes.add_textbox(Inches(1), Inches(3), Inches(4), Inches(1))
    shape.text_frame.text = "Ninety"
    for change in changes:
        change(slide, shape, shape.text_frame.paragraphs[0].runs[0].font)
    return saved(deck)


def paint(fill):
    fill.solid()
    fill.fore_color.rgb = SlideColour(0, 0, 64)


def white(slide, shape, font):
    font.color.theme_color = MSO_THEME_COLOR.BACKGROUND_1


def cover(inches):
    return lambda slide, *_: paint(
        slide.shapes.add_shape(1, Inches(1), Inches(3), Inches(inches), Inches(1)).fill
    )


def bring_to_front(slide, shape, font):
    slide.shapes._spTree.append(shape._element)


@pytest.mark.parametrize(
    ("changes", "is_hidden"),
    [
        ([lambda slide, shape, font: setattr(shape, "left", Inches(-9))], True),
        ([lambda slide, shape, font: setattr(font, "size", Pt(1))], True),
        ([white], True),
        ([cover(4)], True),
        ([lambda slide, shape, font: setattr(shape, "left", Inches(-0.1))], False),
        ([white, lambda slide, shape, font: paint(shape.fill)], False),
        ([white, lambda slide, shape, font: paint(slide.background.fill)], False),
        ([white, cover(4), bring_to_front], False),
        pytest.param([cover(2)], True, marks=pytest.mark.xfail(reason="we do not lay out a slide's letters")),
    ],
)
def test_slides(changes, is_hidden):
    assert_verdict("a.pptx", slide_with(*changes), is_hidden)


def ods_row(*cells, attributes=""):
    filled = "".join(f"<table-cell><p>{cell}</p></table-cell>" for cell in cells)
    return f"<table-row {attributes}>{filled}</table-row>"


@pytest.mark.parametrize(
    ("kind", "body", "is_hidden"),
    [
        ("text", '<p>Thirty<span style-name="White">Ninety</span></p>', True),
        ("text", '<p>Thirty<span style-name="Tiny">Ninety</span></p>', True),
        ("text", '<p style-name="Navy">Thirty<span style-name="White">Ninety</span></p>', False),
        ("presentation", '<page><p>Thirty</p></page><page style-name="Off"><p>Ninety</p></page>', True),
        ("presentation", '<page><p>Thirty</p><frame x="-9cm" width="2cm"><p>Ninety</p></frame></page>', True),
        (
            "spreadsheet",
            f'<table>{ods_row("Thirty")}</table><table style-name="Off">{ods_row("Ninety")}</table>',
            True,
        ),
        (
            "spreadsheet",
            "<table>{}{}</table>".format(
                ods_row("Thirty"), ods_row("Ninety", attributes='visibility="filter"')
            ),
            True,
        ),
        (
            "spreadsheet",
            f'<table><table-column visibility="collapse"/>{ods_row("Ninety", "Thirty")}</table>',
            True,
        ),
    ],
)
def test_opendocument(kind, body, is_hidden):
    styles = (
        '<style name="White"><text-properties color="#ffffff"/></style>'
        '<style name="Tiny"><text-properties font-size="1pt"/></style>'
        '<style name="Navy"><paragraph-properties background-color="#000080"/></style>'
        '<style name="Off"><table-properties display="false"/>'
        '<drawing-page-properties visibility="hidden"/></style>'
    )
    content = f"<content>{styles}<body><{kind}>{body}</{kind}></body></content>"
    assert_verdict("a.odt", zip_bytes({"content.xml": content}), is_hidden)
