"""Doing no harm: where answers are checked, a method's choice has to beat the plain answer."""

from collections.abc import Callable
from typing import Any

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..validation import Checked
from .grounds import Grounds
from .solver import Choice, Solver

_MARGIN = 0.2  # In trust. benchmarks/fitting/trust.py shows what each value does.


class Guarded(Checked):
    """A base for our own methods. A user's scaler has the last word."""

    @property
    def is_guarded(self) -> bool:
        return True


def run_guarded(scaler: Any, solver: Solver) -> Program[Choice]:
    return guarded(scaler.run, solver) if getattr(scaler, "is_guarded", False) else scaler.run(solver)


def guarded(run: Callable[[Solver], Program[Choice]], solver: Solver) -> Program[Choice]:
    if solver.grounds is None:
        return (yield from run(solver))
    plain = yield from solver.plain()
    if solver.is_spent:
        return Choice(plain, [(plain, 1.0)])
    choice = yield from run(solver)
    is_listed = any(reply.text == plain.text for reply, _ in choice.scored)
    scored = choice.scored if is_listed else [*choice.scored, (plain, 0.0)]
    is_better = _beats(choice.winner, plain, solver.grounds) and solver.is_in_style(choice.winner)
    return Choice(choice.winner if is_better else plain, scored)


def passes_check(reply: Reply) -> bool:
    return all(claim.is_supported for claim in reply.claims)


def _beats(rival: Reply, plain: Reply, grounds: Grounds) -> bool:
    passes, plain_passes = passes_check(rival), passes_check(plain)
    if not rival.is_whole or (plain_passes and not passes):
        return False
    margin = 0.0 if passes and rival.claims and not plain_passes else _MARGIN
    return grounds.trust(rival) > grounds.trust(plain) + margin
