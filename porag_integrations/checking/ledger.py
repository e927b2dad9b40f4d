"""The claims of a reply as it grows, and what `grounding="strict"` leaves of it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..results import Claim, Passage
from ..text.words import ends_sentence
from .claims import find_statements
from .judge import Judge

_FENCE = re.compile(r"^[ \t]*(?:```+|~~~+)\w*(?=[^`\n]*$)", re.M)


class Ledger:
    """Each sentence is judged once, so that a stream never has to take back what it has shown."""

    def __init__(self, judge: Judge, question: str) -> None:
        self._judge, self._question = judge, question
        self._verdicts: dict[tuple[int, int], Claim | None] = {}
        self.copied = ""  # What the model says that its answer rests on.

    @property
    def has_gaps(self) -> bool:
        """Whether some sentence could not be checked."""
        return None in self._verdicts.values()

    def claims(self, text: str, passages: Sequence[Passage], is_whole: bool = True) -> list[Claim]:
        statements = find_statements(text, self._question)
        if not is_whole and not ends_sentence(text, " "):
            statements = [statement for statement in statements if statement.end < len(text.rstrip())]
        for statement in statements:
            if (statement.start, statement.end) not in self._verdicts:
                claim = self._judge.claim(text, replace(statement, copied=self.copied), passages)
                self._verdicts[statement.start, statement.end] = claim
        return [claim for s in statements if (claim := self._verdicts[s.start, s.end])]

    def forget_after(self, num_chars: int) -> None:
        self._verdicts = {place: claim for place, claim in self._verdicts.items() if place[1] <= num_chars}


def only_supported(text: str, claims: Sequence[Claim], is_whole: bool = True) -> tuple[str, list[Claim]]:
    """The text without its failing claims and what leads up to each, and the claims in their new places.

    For an unfinished text, the result is a prefix of what the finished one will give.
    """
    kept, moved, position, end_of_kept = "", [], 0, 0
    for claim in claims:
        if claim.is_supported:
            kept += _fences_between(text[:end_of_kept], text[:position])
            kept = (kept + text[position : claim.end]).lstrip()
            moved.append(replace(claim, start=len(kept) - len(claim.text), end=len(kept)))
            end_of_kept = claim.end
        position = claim.end
    if is_whole:
        has_lost_nothing = len(moved) == len(claims)
        kept += text[position:] if has_lost_nothing else _fences_between(text[:end_of_kept], "")
    return kept.lstrip(), moved


def _fences_between(before: str, after: str) -> str:
    """What leads out of the code block in which `before` ends, and into that in which `after` does.

    A fence that was dropped with a claim would turn all later code into prose, and prose into code.
    """
    left, entered = _FENCE.findall(before), _FENCE.findall(after)
    if left == entered:
        return ""
    closing = "\n" + re.sub(r"\w", "", left[-1]) if len(left) % 2 else ""
    opening = "\n" + entered[-1] if len(entered) % 2 else ""
    return closing + opening
