"""What formatting means, put into plain characters: raised and lowered text, symbol fonts, list numbers."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

Script = Literal["superscript", "subscript"] | None

_PLAIN = "0123456789+-−–=()"
_SCRIPTS = {
    "superscript": str.maketrans(_PLAIN, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾"),
    "subscript": str.maketrans(_PLAIN, "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎"),
}
_NUMERIC = re.compile(rf"[{re.escape(_PLAIN)}\s,\[\]]*")
# Ordinals, trade marks and signs mean the same on the line.
_SAME_ON_THE_LINE = re.compile(r"(?i)st|nd|rd|th|er|re|ème|tm|\W*")
_SYMBOL = dict(
    zip(
        'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"$-@^\xa2\xa3\xa5\xab\xac\xad\xae\xaf\xb2\xb3\xb4'
        "\xb6\xb7\xb8\xb9\xba\xbb\xc6\xce\xd2\xd3\xd4\xd5\xd6\xd7\xde\xe2\xe3\xe4\xe5\xf2",
        "αβχδεφγηιϕκλµνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ∀∃−≅⊥′≤∞↔←↑→↓″≥×∂•÷≠≡≈∅∈®©™∏√⋅⇒®©™∑∫",
        strict=True,
    )
)
_DINGBATS = {
    "wingdings": dict(zip("\xa8opqr\xfe\xfdx\xfc\xfb\xe0\xe8\xdf(*JL", "☐☐☐☐☐☑☒☒✓✗→→←☎✉☺☹", strict=True)),
    "wingdings2": dict(zip("\xa3*RQSTPO", "☐☐☑☒☒☒✓✗", strict=True)),
    "wingdings3": {},
    "webdings": {"a": "✓", "c": "☐", "r": "✗"},
}
_ROMAN = dict(M=1000, CM=900, D=500, CD=400, C=100, XC=90, L=50, XL=40, X=10, IX=9, V=5, IV=4, I=1)  # noqa: C408


def tick_box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def scripted(text: str, script: Script) -> str:
    """10⁶ and H₂O; or x^n and x_i, since Unicode has few raised letters."""
    if script is None or not (core := text.strip()):
        return text
    if _NUMERIC.fullmatch(core):
        return text.translate(_SCRIPTS[script])
    if _SAME_ON_THE_LINE.fullmatch(core):
        return text
    sign = "^" if script == "superscript" else "_"
    return text.replace(core, f"{sign}{core}" if core.isalnum() else f"{sign}({core})")


def joined_runs(runs: Iterable[tuple[str, Script]]) -> str:
    """Editors split a word into runs at will, so neighbours of one kind are joined first."""
    groups = groupby((run for run in runs if run[0]), key=lambda run: run[1])
    return "".join(scripted("".join(text for text, _ in group), script) for script, group in groups)


def in_font(text: str, font: str | None) -> str:
    """Symbol fonts draw other characters than those stored: "m" is µ. Unknown pictures become bullets."""
    name = (font or "").lower().replace(" ", "").removesuffix("-regular").removesuffix("mt")
    if name != "symbol" and name not in _DINGBATS:
        return text
    # Word stores them either as they are, or moved to the private area at U+F000.
    codes = [chr(ord(letter) - 0xF000) if "\uf000" <= letter <= "\uf0ff" else letter for letter in text]
    if name == "symbol":
        return "".join(_SYMBOL.get(code, code) for code in codes)
    return "".join(_DINGBATS[name].get(code, "•") if " " < code <= "\xff" else code for code in codes)


def list_number(number: int, style: str) -> str:
    """`style` is how the first item looks: "1", "01", "a", "A", "i" or "I"."""
    if style in ("a", "A") and 0 < number < 1_000:
        return chr(ord(style) + (number - 1) % 26) * ((number - 1) // 26 + 1)
    if style in ("i", "I") and 0 < number < 4_000:
        numeral = ""
        for letters, value in _ROMAN.items():
            count, number = divmod(number, value)
            numeral += letters * count
        return numeral.lower() if style == "i" else numeral
    return f"{number:02}" if style == "01" else str(number)
