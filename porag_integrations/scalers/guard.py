"""Doing no harm: a method's choice must be as well supported as the plain answer."""

from collections.abc import Callable
from typing import Any

from ..runtime.program import Program
from ..validation import Checked
from .solver import Choice, Solver


class Guarded(Checked):
    """A base for our own methods. A user's scaler has the last word."""

    @property
    def is_guarded(self) -> bool:
        return True


def run_guarded(scaler: Any, solver: Solver) -> Program[Choice]:
    return guarded(scaler.run, solver) if getattr(scaler, "is_guarded", False) else scaler.run(solver)


def guarded(run: Callable[[Solver], Program[Choice]], solver: Solver) -> Program[Choice]:
    if not solver.is_checked:
        return (yield from run(solver))
    plain = yield from solver.plain()
    if solver.is_spent or plain.is_refusal:  # Among enough samples, one would invent an answer.
        return Choice(plain, [(plain, 1.0)])
    choice = yield from run(solver)
    is_listed = any(reply.text == plain.text for reply, _ in choice.scored)
    scored = choice.scored if is_listed else [*choice.scored, (plain, 0.0)]
    rival = choice.winner
    is_sound = rival.is_whole and rival.is_usable and not rival.is_refusal and solver.is_in_style(rival)
    is_as_supported = (rival.passes_check and bool(rival.claims)) or not plain.passes_check
    return Choice(rival if is_sound and is_as_supported else plain, scored)
