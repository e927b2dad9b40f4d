"""PDFs, drawn here with the faults that real producers have."""

import io
import random
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.enums import TA_JUSTIFY
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from porag_integrations import PoragError
from porag_integrations.index import Limits
from tests.index.helpers import everything, open_index, read, statuses, text_of, write_files

FERRY = "The ferry leaves the north quay at seven on weekdays and returns before the evening tide has turned."
MUSEUM = (
    "The museum on the hill opens at ten and closes at four, except on Mondays, when it stays shut all day."
)


def drawn(*pages):
    """A page is a list of (x, y, text), (x, y, text, size), or functions of the canvas."""
    canvas = Canvas(buffer := io.BytesIO())
    for items in pages:
        for item in items:
            if callable(item):
                item(canvas)
            else:
                x, y, text, size = (*item, 11)[:4]
                canvas.setFont("Helvetica", size)
                canvas.drawString(x, y, text)
        canvas.showPage()
    canvas.save()
    return buffer.getvalue()


def shown(*pages):
    return text_of("a.pdf", drawn(*pages))


def width(text):
    return pdfmetrics.stringWidth(text, "Helvetica", 11)


def column(x, text, top=700):
    return [(x, top - 14 * number, line) for number, line in enumerate(textwrap.wrap(text, 30))]


def cells(rows, xs=(60, 200, 340), top=700):
    return [(x, top - 15 * n, cell) for n, row in enumerate(rows) for x, cell in zip(xs, row, strict=False)]


@given(st.integers(0, 1_000), st.sampled_from([0, 5, 7]))
def test_columns_are_read_whole_in_whatever_order_they_are_drawn(seed, offset):
    """User case 46."""
    title = "A title that runs across the whole page, over both of the columns."
    items = [(60, 730, title), *column(60, FERRY), *column(240, MUSEUM, 700 - offset), *column(420, FERRY)]
    random.Random(seed).shuffle(items)
    assert shown(items).split() == f"{title} {FERRY} {MUSEUM} {FERRY}".split()


@pytest.mark.parametrize("column_width", [130, 150, 170])
def test_justified_columns_are_no_table_however_wide_their_spaces(column_width):
    text = f"{FERRY} Unless the harbourmaster has announced extraordinary circumstances. {MUSEUM} " * 2
    style = ParagraphStyle("justified", fontSize=11, leading=14, alignment=TA_JUSTIFY)

    def draw(canvas):
        for x in (60, 90 + column_width):
            paragraph = Paragraph(text, style)
            paragraph.wrapOn(canvas, column_width, 700)
            paragraph.drawOn(canvas, x, 300)

    assert shown([draw]).split() == (2 * text).split()


@pytest.mark.parametrize(
    "text",
    [
        "Visitors must sign in at the|desk and wear a badge.|Drivers wait in the yard and|call the store.",
        "Visitors must sign in at|Reception, near Gate Two.|Parking for staff is on|Level 3 until Monday.",
        "The pump is serviced in May.|Never run it dry.|The crane is tested in June.|Only Bo drives it.",
    ],
)
def test_short_columns(text):
    lines = text.split("|")
    assert shown(cells([lines[::2], lines[1::2]], xs=(60, 320))).split() == " ".join(lines).split()


def test_a_small_table_of_words_with_empty_cells():
    rows = [("Name", "Allergy", "Diet"), ("Ana", "nuts", ""), ("Bo", "", "vegan")]
    assert shown(cells(rows)) == "Name: Ana; Allergy: nuts\nName: Bo; Diet: vegan"


def test_a_single_row_after_a_page_break_keeps_its_labels():
    rows = [("Item", "Paid out", "Paid in"), ("Rent", "640.00", ""), ("Fee", "", "9.00"), ("Oil", "3.00", "")]
    last = [*cells([("Refund", "", "75.00")], top=500), (60, 470, FERRY)]
    assert f"Item: Refund; Paid in: 75.00\n\n{FERRY}" in shown(cells(rows, top=500), last)


@given(st.integers(0, 1_000))
def test_each_value_stays_under_its_header(seed):
    """User case 47."""
    chance = random.Random(seed)
    header = ("Item", "Paid out", "Paid in")
    rows = [[f"Thing{number}", "", ""] for number in range(5)]
    for row in rows:
        row[chance.choice((1, 2))] = f"{chance.randrange(1, 999)}.00"
    items = cells([header, *rows])
    chance.shuffle(items)
    expected = [f"Item: {row[0]}; {header[1] if row[1] else header[2]}: {row[1] or row[2]}" for row in rows]
    assert shown(items).split("\n") == expected


def test_amounts_set_to_the_right_of_their_header_and_a_wrapped_cell():
    rows = cells([("Item", "Sum"), ("Rent for the", ""), ("north quay", ""), ("Fuel", ""), ("Rope", "")])
    rows += [(260, 685, "640.00"), (266, 655, "75.00"), (272, 640, "9.00")]
    assert shown(rows).split("\n")[:2] == [
        "Item: Rent for the north quay; Sum: 640.00",
        "Item: Fuel; Sum: 75.00",
    ]


@pytest.mark.parametrize("is_ruled", [True, False])
@pytest.mark.parametrize("repeated_rows", [0, 1])
def test_a_table_keeps_its_header_over_page_breaks(is_ruled, repeated_rows):
    rows = [["Code", "Depot", "Stock"], *([f"P{number}", "Leith", str(number)] for number in range(120))]
    style = [("GRID", (0, 0), (-1, -1), 0.5, "black")] if is_ruled else []
    SimpleDocTemplate(buffer := io.BytesIO()).build([Table(rows, style=style, repeatRows=repeated_rows)])
    expected = [f"Code: P{number}; Depot: Leith; Stock: {number}" for number in range(120)]
    assert list(filter(None, text_of("a.pdf", buffer.getvalue()).split("\n"))) == expected


def test_merged_cells_of_a_ruled_table():
    """User case 63."""
    rows = [["Depot", "Item", "Stock"], ["Leith", "Rope", "14"], ["", "Anchor\nchain", "9"]]
    style = [("GRID", (0, 0), (-1, -1), 0.5, "black"), ("SPAN", (0, 1), (0, 2))]
    SimpleDocTemplate(buffer := io.BytesIO()).build([Table(rows, style=style)])
    assert text_of("a.pdf", buffer.getvalue()).endswith("\nDepot: Leith; Item: Anchor chain; Stock: 9")


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        pytest.param([(60, 700, "Check"), (63.5 + width("Check"), 700, "daily")], "Check daily", id="48"),
        pytest.param(
            [
                (60, 700, "Claim reim-"),
                (60, 686, "bursement for a ship-"),
                (60, 672, "to-shore or long-"),
                (60, 658, "term call by e-"),
                (60, 644, "mail. Send e-mail."),
            ],
            "Claim reimbursement for a ship-to-shore or long-term call by e-mail. Send e-mail.",
            id="49",
        ),
        pytest.param(
            [(60, 700, "Bell"), *((60, 686 - 14 * n, "x") for n in range(6)), (60.3, 700, "Bell")],
            "Bell x x x x x x",
            id="51",
        ),
        pytest.param([(60, 700, "M"), (70, 700, "¨"), (69, 700, "uller")], "Müller", id="52"),
        pytest.param([(60, 700, "10"), (72.3, 704, "6", 7), (76.2, 700, " litres")], "10⁶ litres", id="55"),
        pytest.param(
            [(60, 700, "size"), (84.5, 700, "t"), lambda canvas: canvas.line(80.5, 700, 84, 700)],
            "size_t",
            id="underscore",
        ),
        pytest.param([(60, 700, "Tanks . . . . . . . . 4")], "Tanks ... 4", id="leader"),
        pytest.param([(60, 700, "10"), (72.3, 705, "6"), (78.5, 700, " t")], "10⁶ t", id="raised only"),
        pytest.param(
            [(60, 700, "cost-"), (60, 686, "effective in 1990-"), (60, 672, "1995")],
            "cost-effective in 1990-1995",
            id="compound",
        ),
        pytest.param([(60, 700, "H"), (68, 698, "2", 7), (72, 700, "O")], "H₂O", id="subscript"),
        pytest.param(
            [(60, 700, "6030 days"), lambda canvas: canvas.line(60, 703, 60 + width("60"), 703)],
            "30 days",
            id="61",
        ),
        pytest.param(
            [(60, 700, "60 days"), lambda canvas: canvas.line(60, 698, 99, 698)], "60 days", id="rule"
        ),
        pytest.param(
            [lambda canvas: canvas.rotate(90), (99, -99, "Read it"), (99, -113, "sideways.")],
            "Read it sideways.",
            id="turned",
        ),
    ],
)
def test_letters_become_the_words_that_are_shown(items, expected):
    """The numbers are user cases."""
    assert shown(items) == expected


def test_a_form_and_a_typed_note():
    """User case 50."""

    def fill(canvas):
        canvas.acroForm.textfield(name="holder", value="Imke Varnholt", x=130, y=694, height=20)
        canvas.acroForm.textfield(name="pin", value="1234", x=130, y=500, fieldFlags="password")
        canvas.acroForm.checkbox(name="fire", checked=False, x=60, y=636, size=14)
        canvas.acroForm.checkbox(name="flood", checked=True, x=60, y=621, size=14)
        canvas.textAnnotation("Check this", Rect=(10, 10, 30, 30))

    text = shown([(60, 700, "Holder:"), (80, 640, "Fire"), (80, 625, "Flood"), fill])
    assert " ".join(text.split()) == "Holder: Imke Varnholt ☐ Fire ☒ Flood Note: Check this"


def test_right_to_left_text():
    """User case 53. A PDF holds the letters from left to right."""
    encoding = pdfmetrics.Encoding("Hebrew", "WinAnsiEncoding")
    encoding.vector = list(encoding.vector)
    encoding.modifyRange(ord("a"), [f"afii{57664 + number}" for number in range(26)])
    pdfmetrics.registerEncoding(encoding)
    font = pdfmetrics.Font("Hebrew", "Courier", "WinAnsiEncoding")
    font.encoding = encoding
    pdfmetrics.registerFont(font)
    sentence = ["המחיר", "הוא", "250", "שקלים"]
    words = [
        word if word.isdigit() else "".join(chr(ord(letter) - ord("א") + ord("a")) for letter in word[::-1])
        for word in sentence[::-1]
    ]
    items = [lambda canvas: (canvas.setFont("Hebrew", 11), canvas.drawString(60, 700, " ".join(words)))]
    assert shown(items) == " ".join(sentence)


def test_running_lines_are_read_once_and_interrupt_no_sentence(tmp_path):
    """User case 54."""
    bodies = ["A tenant who leaves early must pay", "two months of rent. Keys go back.", "Pets need consent."]
    pages = [
        [(60, 800, "Harrow Lettings", 8), (60, 400, body), (60, 30, f"Page {number} of 3")]
        for number, body in enumerate(bodies, 1)
    ]
    with open_index() as index:
        index.add(write_files(tmp_path, {"lease.pdf": drawn(*pages)}))
        texts = {passage.page: passage.text for passage in everything(index)}
    assert texts == {
        1: "Harrow Lettings\n\nA tenant who leaves early must pay two months of rent.",
        2: "Keys go back.",
        3: "Pets need consent.",
    }


def test_a_running_footer_under_a_page_of_one_line():
    first = [(60, 80, "The tenant must pay"), (60, 40, "Acme Ltd - Page 1")]
    assert "must pay two months." in shown(first, [(60, 780, "two months."), (60, 40, "Acme Ltd - Page 2")])


def test_lines_that_only_look_alike_are_no_running_headers():
    pages = [
        [(60, 800, f"Invoice {1000 + n}"), (60, 400, "Thanks."), (60, 60, f"Total {7 * n}")] for n in range(4)
    ]
    text = shown(*pages)
    assert (text.count("Invoice"), text.count("Total")) == (4, 4)


def test_large_type_is_a_heading_for_the_pages_after_it():
    first = [(60, 780, "Guide", 20), (60, 740, "Travel", 14), *column(60, FERRY)]
    document = read("a.pdf", drawn(first, column(60, MUSEUM)))
    assert (document.title, [(part.page, part.heading) for part in document.sections]) == (
        "Guide",
        [(1, "Travel"), (2, "Travel")],
    )


def stamped_scan():
    picture = Image.new("L", (900, 300), "white")
    ImageDraw.Draw(picture).text(
        (40, 120), "The crane is inspected in June.", font=ImageFont.load_default(40)
    )
    page = [lambda canvas: canvas.drawImage(ImageReader(picture), 0, 0, 595, 198), (20, 10, "Received")]
    return drawn([lambda canvas: canvas.setPageSize((595, 198)), *page])


def test_without_ocr_a_stamped_scan_is_named(without_ocr):
    """User case 69."""
    assert "page 1: probably a scan; install the ocr extra" in read("a.pdf", stamped_scan()).note
    with pytest.raises(PoragError, match="ocr extra"):
        read("a.png", b"\x89PNG")


def test_a_scan_is_read_once_ocr_is_installed(tmp_path, without_ocr, monkeypatch):
    pytest.importorskip("rapidocr")
    Image.new("RGB", (800, 800), "blue").save(tmp_path / "sky.png")
    with open_index(limits=Limits(seconds=600)) as index:
        index.add(write_files(tmp_path, {"scan.pdf": stamped_scan()}))
        monkeypatch.undo()
        report = index.add(tmp_path)
        assert statuses(report) == {"scan.pdf": "updated", "sky.png": "skipped"}
        assert "page 1 read by OCR" in report.files[0].reason
        (passage,) = index.search("crane inspected", mode="keyword")
        assert "inspected in June" in passage.text and passage.page == 1
