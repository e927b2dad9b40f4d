"""PlanSearch (D.9): observe, derive, plan and answer, several times over; the answers then vote."""

import re
from dataclasses import dataclass

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..validation import Count, Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import repeat

_BULLET = re.compile(r"^\s*(?:\d+[.)]|[-*])\s*")


@dataclass(frozen=True)
class PlanSearch(Guarded):
    samples: Samples = 3  # N
    temperature: Weight = 0.6
    observations: Count = 2  # n1
    derived_observations: Count = 1  # n2
    step_tokens: Count = 32

    def run(self, solver: Solver) -> Program[Choice]:
        return repeat(solver, self.samples, self.temperature, self._once)

    def _once(self, solver: Solver) -> Program[Reply]:
        request = f"List {self.observations} observations that bear on the question."
        found, last = yield from self._list(solver.part(0.3), request, self.observations, None)  # eq. 72
        request = f"{_listed(found)}\n\nList {self.derived_observations} more that follow from these."
        derived, last = yield from self._list(
            solver.part(0.3), request, self.derived_observations, last
        )  # eq. 73
        known, opening = _listed(list(dict.fromkeys(found + derived))), "Strategy: To answer,"
        plan = yield from solver.part(0.4).think(
            f"{known}\n\nSay how to reach the answer.", opening, self.step_tokens, last
        )
        return (
            yield from solver.answer(f"{known}\n{opening} {plan.text}\n\nNow answer: {solver.question}", plan)
        )

    def _list(
        self, solver: Solver, request: str, count: int, after: Reply | None
    ) -> Program[tuple[list[str], Reply]]:
        stops = (f"\n{count + 1}.",)
        reply = yield from solver.think(request, "Observations:\n1.", count * self.step_tokens, after, stops)
        return [_BULLET.sub("", line) for line in reply.text.splitlines() if line.strip()][:count], reply


def _listed(observations: list[str]) -> str:
    return "\n".join(["Observations:", *(f"- {observation}" for observation in observations)])
