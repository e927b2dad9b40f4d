"""Equations, in Office's markup or MathML, written on one line."""

from .archive import Element
from .typography import scripted


def _grouped(text: str) -> str:
    return text if text.isalnum() else f"({text})"


def _setting(element: Element, name: str, default: str) -> str:
    found = element.find(f"{element.tag}Pr/{name}")
    return default if found is None else found.get("val", default)


def office_equation(element: Element) -> str:
    if element.tag == "t":
        return element.text or ""
    if element.tag == "del":
        return ""
    parts = [(child.tag, office_equation(child)) for child in element if not child.tag.endswith("Pr")]
    named, texts = dict(parts), [text for _, text in parts]
    match element.tag:
        case "sup":
            return scripted("".join(texts), "superscript")
        case "sub" | "lim":
            return scripted("".join(texts), "subscript")
        case "f":
            return f"({_grouped(named.get('num', ''))}/{_grouped(named.get('den', ''))})"
        case "rad":
            return f"{scripted(named.get('deg', ''), 'superscript')}√({named.get('e', '')})"
        case "d":
            inside = _setting(element, "sepChr", "|").join(texts)
            return _setting(element, "begChr", "(") + inside + _setting(element, "endChr", ")")
        case "nary":
            return f"{_setting(element, 'chr', '∫')}{''.join(texts[:-1])} {named.get('e', '')}"
        case "func" | "mr":
            return " ".join(texts)
        case "m" | "eqArr" | "oMathPara":
            return "; ".join(texts)
    return "".join(texts)


def mathml_equation(element: Element) -> str:
    parts = [mathml_equation(child) for child in element if not child.tag.startswith("annotation")]
    match element.tag, parts:
        case "msup" | "mover", [base, raised]:
            return base + scripted(raised, "superscript")
        case "msub" | "munder", [base, lowered]:
            return base + scripted(lowered, "subscript")
        case "msubsup" | "munderover", [base, lowered, raised]:
            return base + scripted(lowered, "subscript") + scripted(raised, "superscript")
        case "mfrac", [numerator, denominator]:
            return f"({_grouped(numerator)}/{_grouped(denominator)})"
        case "mroot", [base, degree]:
            return f"{scripted(degree, 'superscript')}√({base})"
        case "msqrt", _:
            return f"√({''.join(parts)})"
        case "mtr", _:
            return " ".join(parts)
        case "mtable", _:
            return "; ".join(parts)
    return (element.text or "").strip() + "".join(parts)
