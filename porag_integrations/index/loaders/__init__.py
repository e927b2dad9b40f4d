"""Files to text. A file that cannot be read raises a PoragError whose message is the reason."""

import os
from importlib import import_module
from pathlib import PurePath

from ...errors import PoragError
from ..limits import Limits
from .document import Document

__all__ = ["Document", "extract_text", "parse", "read_bytes", "unsupported"]

# Imported when first needed: most folders hold only some of these formats.
_LOADERS = {
    ("pdf", "load_pdf"): (".pdf",),
    ("word", "load_docx"): (".docx",),
    ("html", "load_html"): (".html", ".htm", ".xhtml"),
    ("markup", "load_markdown"): (".md", ".markdown", ".mdx"),
    ("markup", "load_rst"): (".rst",),
    ("markup", "load_text"): (".txt", ".text", ""),
    ("tables", "load_csv"): (".csv", ".tsv"),
    ("tables", "load_jsonl"): (".jsonl", ".ndjson"),
}
_BY_SUFFIX = {suffix: loader for loader, suffixes in _LOADERS.items() for suffix in suffixes}


def unsupported(path: str) -> str | None:
    suffix = PurePath(path).suffix.lower()
    return None if suffix in _BY_SUFFIX else f"{suffix!a} files are not supported"


def read_bytes(path: str, limits: Limits) -> bytes:
    try:
        limits.enforce("file_bytes", os.stat(path).st_size)
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise PoragError(error.strerror or str(error)) from error


def parse(data: bytes, path: str, limits: Limits) -> Document:
    if reason := unsupported(path):
        raise PoragError(reason)
    if not data:
        raise PoragError("an empty file")
    module, function = _BY_SUFFIX[PurePath(path).suffix.lower()]
    try:
        document = getattr(import_module(f".{module}", __name__), function)(data, limits)
    except PoragError:
        raise
    except ImportError as error:
        package = (error.name or "").partition(".")[0]
        package = {"docx": "python-docx", "bs4": "beautifulsoup4", "markdown_it": "markdown-it-py"}.get(
            package, package
        )
        raise PoragError(f"its parser is missing: run pip install {package}") from error
    except Exception as error:
        # Parsers meet damage with every kind of exception, and one file must not end the run.
        raise PoragError(f"a damaged file: {ascii(error)[:200]}") from error
    if not any(document.pages[part.page][part.start : part.end].strip() for part in document.sections):
        raise PoragError("an empty file: it has no text")
    return document


def extract_text(path: str | os.PathLike[str], page: int | None = None, limits: Limits | None = None) -> str:
    """The text that a passage's offsets point into: `extract_text(p.source, p.page)[p.start : p.end]`."""
    path, limits = os.fspath(path), limits or Limits()
    try:
        pages = parse(read_bytes(path, limits), path, limits).pages
    except PoragError as error:
        raise PoragError(f"Cannot read {path}: {error}.") from error
    if page is None:
        return "\n\n".join(pages.values())
    if page not in pages:
        raise PoragError(f"{path} has no page {page}.")
    return pages[page]
