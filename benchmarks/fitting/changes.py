"""Making a true sentence false by one small change. Each function gives None where it does not apply."""

import random
import re

from porag_integrations.text.words import proper_names

_MONTHS = "January February March April June July August September October November December".split()  # noqa: SIM905
_UNITS = [
    ["minutes", "hours", "days", "weeks", "months", "years"],
    ["thousand", "million", "billion"],
    ["mm", "cm", "km", "miles", "feet", "metres", "inches"],
    ["µg", "mg", "kg", "ml"],
]


def negation(sentence: str, context: str, dice: random.Random) -> str | None:
    if re.search(r" (?:not|never) ", sentence):
        return re.sub(r" (?:not|never) ", " ", sentence, count=1)
    word = dice.choice(["not", "not", "never"])
    changed = re.sub(r"\b(is|are|was|were|can|must|will|should|may) ", rf"\1 {word} ", sentence, count=1)
    return changed if changed != sentence else None


def number(sentence: str, context: str, dice: random.Random) -> str | None:
    """Half of the time the new number is one that stands elsewhere in the passage."""
    if not (own := re.findall(r"\b\d+\b", sentence)):
        return None
    old = dice.choice(own)
    near = [other for other in re.findall(r"\b\d+\b", context) if len(other) == len(old) and other not in own]
    new = dice.choice(near) if near and dice.random() < 0.5 else str(int(old) + dice.randint(1, 9))
    return re.sub(rf"\b{old}\b", new, sentence, count=1)


def _swap(sentence: str, kind: list[str], before: str, dice: random.Random) -> str | None:
    if (found := re.search(rf"{before}({'|'.join(kind)})\b", sentence)) is None:
        return None
    new = dice.choice([word for word in kind if word != found[1]])
    return sentence[: found.start(1)] + new + sentence[found.end(1) :]


def date(sentence: str, context: str, dice: random.Random) -> str | None:
    return _swap(sentence, _MONTHS, r"\b", dice)


def unit(sentence: str, context: str, dice: random.Random) -> str | None:
    return next(filter(None, (_swap(sentence, kind, r"\d ", dice) for kind in _UNITS)), None)


def name(sentence: str, context: str, dice: random.Random) -> str | None:
    own = proper_names(sentence)
    others = [other for other in proper_names(context) if not set(other.split()) & set(sentence.split())]
    return sentence.replace(dice.choice(own), dice.choice(others), 1) if own and others else None


CHANGES = (unit, date, number, name, negation)  # The rarest first.
