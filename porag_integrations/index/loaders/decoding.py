"""Bytes to text, with the same result however the text was saved."""

import codecs
import re
from contextlib import suppress

from ...errors import PoragError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SIGNATURES = {b"%PDF-": "a PDF", b"PK\x03\x04": "a ZIP or Office file", b"{\\rtf": "an RTF file"}
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_HIGH_RUN = re.compile(rb"[\x80-\xff]{3,}")
_HIGH = re.compile(rb"[\x80-\xff]")
_BINARY = "binary data, not text"


def decode(data: bytes, declared: str | None = None) -> str:
    """Text with no byte order mark and with \\n for every line end."""
    text = _decode(data, declared).lstrip("\ufeff").rstrip("\0\x1a")
    # Exports and logs hold the odd control character; binary data is full of them.
    if len(_CONTROL.findall(text)) > min(len(text) // 20, 2 + len(text) // 100):
        raise PoragError(_BINARY)
    return _CONTROL.sub(" ", _COLOUR.sub("", text)).replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes, declared: str | None) -> str:
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            raise PoragError(f"{kind} under another extension")
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                raise PoragError(
                    f"truncated or damaged {error.encoding} text, at byte {error.start}"
                ) from error
    if unmarked := _unmarked_utf16(data):
        with suppress(UnicodeDecodeError):
            return data.decode(unmarked)
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8")
    if b"\0" in data:
        raise PoragError(_BINARY)
    # Browsers read a page that says Latin-1 as cp1252, and so does `_legacy`.
    if declared and not re.fullmatch(r"(?i)iso.?8859.?1|latin.?1|(us.)?ascii|utf.*", declared):
        with suppress(LookupError, ValueError):
            return data.decode(declared)
    return _legacy(data)


def _unmarked_utf16(data: bytes) -> str | None:
    """Spaces and Latin letters put a zero in every other byte."""
    sample = data[:4096]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 20 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _legacy(data: bytes) -> str:
    lenient = data.decode("utf-8", "replace")
    broken = lenient.count("\ufffd")
    if len(lenient) - len(lenient.encode("ascii", "ignore")) - broken > 2 * broken:
        raise PoragError(f"truncated or damaged UTF-8 text, at character {lenient.index(chr(0xFFFD))}")
    # Western text has its accents one or two at a time. Detectors often mistake it, above all when short.
    in_runs = sum(map(len, _HIGH_RUN.findall(data)))
    if in_runs < len(_HIGH.findall(data)) / 3 or in_runs <= 4:
        with suppress(UnicodeDecodeError):
            return data.decode("cp1252")
    from charset_normalizer import from_bytes

    best = from_bytes(data).best()
    if best is None or best.encoding.startswith("utf"):
        raise PoragError("binary data, or text in an unknown encoding; save it as UTF-8")
    return str(best)
