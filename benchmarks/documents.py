"""How well tables are found, and what reading a PDF costs beside embedding it.

    python benchmarks/documents.py --tatqa DATA/tatqa
    python benchmarks/documents.py --tables
    python benchmarks/documents.py --pdf manual.pdf

Times are CPU time on one thread, with the parsers' process included. The PDF needs 300 pages or more.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import docx
import openpyxl
import psutil
import pypdfium2
import torch
from sentence_transformers import SentenceTransformer

from porag_integrations.index import Index, extract_text

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
FEW_PAGES, MANY_PAGES = 30, 300


def cpu_seconds(work: Callable[[], object]) -> float:
    def clock() -> float:
        children = psutil.Process().children(recursive=True)
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)

    started = clock()
    work()
    return clock() - started


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def tatqa(folder: Path) -> None:
    corpus, questions = read_jsonl(folder / "corpus_dev.jsonl"), read_jsonl(folder / "dev.jsonl")
    with Index(device="cpu") as index:
        metadatas = [{"title": document["title"], "source": document["id"]} for document in corpus]
        index.add_texts([document["text"] for document in corpus], metadatas)
        has_evidence, has_answer, num_quoted = 0, 0, 0
        for question in questions:
            found = index.search(question["question"], 4)
            has_evidence += set(question["evidence"]) <= {passage.source for passage in found}
            if question["type"] == "span":
                texts = [passage.text for passage in found if passage.source in question["evidence"]]
                has_answer += any(answer in text for answer in question["answers"] for text in texts)
                num_quoted += 1
        print(f"{len(corpus)} documents, {len(index)} passages")
    print(f"The evidence is among 4 passages: {has_evidence} of {len(questions)}")
    print(f"A passage of it holds the answer: {has_answer} of the {num_quoted} whose answer is one span")


def save_tables(rows: list[list[str]], folder: Path) -> None:
    (folder / "parts.csv").write_text("\n".join(map(",".join, rows)))
    (folder / "parts.html").write_text("<table>" + "".join("<tr><td>" + "<td>".join(row) for row in rows))
    ruled = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    (folder / "parts.md").write_text("\n".join(f"| {' | '.join(row)} |" for row in ruled))
    book, document = openpyxl.Workbook(), docx.Document()
    table = document.add_table(0, len(rows[0]))
    for row in rows:
        book.active.append(row)
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    book.save(folder / "parts.xlsx")
    document.save(str(folder / "parts.docx"))


def tables() -> None:
    header = ["Part", "Depot", "Stock"]
    rows = [[f"P-{1000 + number}", f"Quay {number % 7}", str(7 * number % 991)] for number in range(500)]
    part = rows[-1][0]
    with tempfile.TemporaryDirectory() as folder:
        save_tables([header, *rows], Path(folder))
        for file in sorted(Path(folder).iterdir()):
            with Index(device="cpu") as index:
                index.add(file)
                found = [passage.titled_text for passage in index.search(f"What is the stock of {part}?", 4)]
            ranks = [rank for rank, text in enumerate(found, 1) if part in text]
            has_header = bool(ranks) and all(name in found[ranks[0] - 1] for name in header)
            print(f"{file.suffix}: the last row is at rank {ranks}; with its header: {has_header}")


def save_pages(source: Path, pages: range, target: Path) -> Path:
    with pypdfium2.PdfDocument(source) as whole, pypdfium2.PdfDocument.new() as part:
        part.import_pages(whole, list(pages))
        part.save(target)
    return target


def pdf(source: Path, embeds: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Every tenth page, so that both files are equally dense.
        few = save_pages(source, range(0, MANY_PAGES, MANY_PAGES // FEW_PAGES), Path(folder, "few.pdf"))
        many = save_pages(source, range(MANY_PAGES), Path(folder, "many.pdf"))
        extract_text(few)  # Imports the parser.
        # Equal work in turns, so that a change in the machine's speed falls on both.
        repeats, shorts, longs = MANY_PAGES // FEW_PAGES, [], []
        for _ in range(3):
            shorts += [cpu_seconds(lambda: extract_text(few)) for _ in range(repeats)]
            longs.append(cpu_seconds(lambda: extract_text(many)))
        short, long = statistics.mean(shorts), statistics.mean(longs)
        print(f"Reading {FEW_PAGES} pages: {short:.2f} s; {MANY_PAGES}: {long:.2f} s ({long / short:.1f}x)")
        if not embeds:
            return
        with Index(embedder=SentenceTransformer(EMBEDDER, device="cpu"), reranker=None) as index:
            embedding = cpu_seconds(lambda: index.add(many)) - long
            print(f"Cutting, embedding and storing {len(index)} passages: {embedding:.1f} s")
        print(f"Reading takes {long / embedding:.2f} of that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tatqa", type=Path, help="A folder with dev.jsonl and corpus_dev.jsonl.")
    parser.add_argument("--tables", action="store_true", help="Ask for the last of 500 rows.")
    parser.add_argument("--pdf", type=Path, help="A PDF with a text layer.")
    parser.add_argument("--read-only", action="store_true", help="Do not embed the PDF.")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.tatqa:
        tatqa(arguments.tatqa)
    if arguments.tables:
        tables()
    if arguments.pdf:
        pdf(arguments.pdf, not arguments.read_only)


if __name__ == "__main__":
    main()
