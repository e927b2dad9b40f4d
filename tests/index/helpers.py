"""A cheap embedder, and documents to index."""

import io
import random
import re
import subprocess
import sys
import zipfile
import zlib
from functools import cache
from pathlib import Path

import docx
import numpy as np
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from porag_integrations.documents import parse
from porag_integrations.index import Index, Limits


@cache
def word_vector(word, seed, dimension):
    return np.random.default_rng([zlib.crc32(word.encode()), seed]).standard_normal(dimension)


class WordEmbedder:
    """Sums a random vector for each word, and remembers what it was given."""

    def __init__(self, model_name="words", seed=0, dimension=32):
        self.model_name, self.seed, self.dimension = model_name, seed, dimension
        self.documents, self.queries = [], []

    def vector(self, text):
        words = re.findall(r"\w+", text.lower()) or [""]
        return sum(word_vector(word, self.seed, self.dimension) for word in words).tolist()

    def embed_documents(self, texts):
        self.documents += texts
        return [self.vector(text) for text in texts]

    def embed_query(self, text):
        self.queries.append(text)
        return self.vector(text)


def open_index(path=None, **options):
    return Index(path, **{"embedder": WordEmbedder(), "reranker": None, **options})


def everything(index, where=None, mode="vector", query="anything"):
    return index.search(query, 10**6, where, mode=mode)


def numbered_texts(start, stop):
    """Distinct texts; each has its own word, `item<number>`."""
    return [
        f"item{number} " + " ".join(f"w{word}" for word in random.Random(number).sample(range(300), 5))
        for number in range(start, stop)
    ]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read(name, content):
    return parse(content.encode() if isinstance(content, str) else content, name, Limits())


def text_of(name, content):
    return "\n\n".join(read(name, content).pages.values())


def zip_bytes(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def saved(document):
    """The bytes of a python-docx, python-pptx or openpyxl document."""
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def statuses(report):
    return {Path(line.path).name: line.status for line in report}


def python_process(*arguments, **options):
    """Another Python that can import these helpers."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[2], text=True, stdout=subprocess.PIPE, **options
    )


def _names(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def pdf_bytes(pages, title=None, password=None):
    """A page of None holds a picture and no text."""
    writer = PdfWriter()
    font = _names(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = _names(Font=_names(F1=font))
        stream = DecodedStreamObject()
        picture = b"q 600 0 0 800 0 0 cm BI /W 2 /H 1 /BPC 8 /CS /G ID \x80\x40 EI Q"
        stream.set_data(picture if text is None else f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if title:
        writer.add_metadata({"/Title": title})
    if password is not None:
        writer.encrypt(password, "owner", algorithm="RC4-128")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def docx_bytes(nested_tables=0):
    document = docx.Document()
    document.add_heading("Price list", 0)
    document.add_heading("Fruit", 1)
    document.add_paragraph("Prices are per kilo.")
    table = document.add_table(2, 2)
    for position, text in enumerate(["Item", "Price", "Quince", "7 euros"]):
        table.cell(*divmod(position, 2)).text = text
    for _ in range(nested_tables):
        table = table.cell(0, 0).add_table(1, 1)
    document.add_paragraph("Delivery is free.")
    return saved(document)
