"""Bytes to text. chardet chooses the encoding, and says what is not text at all."""

import re
import unicodedata
from typing import NamedTuple

import chardet

from ..errors import PoragError

# Terminal colours and DOS's end-of-file mark, which would make a log look like binary data.
_NOISE = re.compile(rb"\x1b\[[0-9;]*[mK]|\x1a\Z")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f]")
# Below this, chardet has seen too little to choose, as in "£2", and the commonest encoding is the best bet.
_CHANCE_CONFIDENCE = 0.015
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-32")


class Decoded(NamedTuple):
    """`guess` names the encoding, where the bytes did not settle it."""

    text: str
    guess: str | None


def check_encoding(encoding: object) -> None:
    try:
        if encoding is not None:
            "a".encode(encoding)  # type: ignore[arg-type]
    except (LookupError, TypeError, ValueError) as error:
        raise PoragError(f"encoding must be a name such as 'cp1250', not {encoding!r}.") from error


def detect(data: bytes) -> chardet.DetectionDict:
    data = _NOISE.sub(b"", data)
    era = chardet.EncodingEra.MODERN_WEB
    return chardet.detect(
        data, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True, compat_names=False
    )


def decode(data: bytes, encoding: str | None = None) -> Decoded:
    """Text with \\n for every line end. `encoding` is for what is not Unicode, since folders mix both."""
    found = detect(data)
    chosen = found["encoding"]
    if encoding and chosen not in _UNICODE:
        chosen = encoding
    elif chosen and not chosen.startswith("utf") and found["confidence"] < _CHANCE_CONFIDENCE:
        chosen = "cp1252"
    if chosen is None:
        kind = "a PDF" if data.startswith(b"%PDF-") else f"binary data ({found['mime_type']})"
        raise PoragError(f"{kind}, not text")
    try:
        text = data.decode(chosen)
    except UnicodeError as error:
        raise PoragError(f"truncated or damaged text, or not {chosen}: {error}") from error
    is_certain = encoding or chosen.startswith("utf") or data.isascii()
    text = re.sub(r"\x1b\[[0-9;]*[mK]", "", text.lstrip("\ufeff").rstrip("\0\x1a"))
    text = _CONTROL.sub(" ", text).replace("\r\n", "\n").replace("\r", "\n")
    # A Mac may store é as e and an accent.
    return Decoded(unicodedata.normalize("NFC", text), None if is_certain else chosen)
