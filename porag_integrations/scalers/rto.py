"""Reimplementation Then Optimize (D.8): answer, specify, answer from the specification, reconcile."""

from dataclasses import dataclass

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..validation import Count, Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import repeat, similarity


@dataclass(frozen=True)
class Rto(Guarded):
    samples: Samples = 1
    temperature: Weight = 0.0
    consistency: Weight = 0.7  # tau
    specification_tokens: Count = 48

    def run(self, solver: Solver) -> Program[Choice]:
        return repeat(solver, self.samples, self.temperature, self._once)

    def _once(self, solver: Solver) -> Program[Reply]:
        first = yield from solver.part(0.5).answer("Give an accurate answer.")  # eq. 67
        request = (
            f"Answer: {first.text.strip()}\n\nState the requirements that this answer was written to meet."
        )
        opening = "The answer must"
        specification = yield from solver.part(0.3).think(request, opening, self.specification_tokens, first)
        # Eq. 69 leaves the question out. We keep it, so that the passages stay cached and in view.
        second = yield from solver.part(0.5).answer(f"{opening} {specification.text}", specification)
        if not second.is_whole or similarity(first, second, solver.question) >= self.consistency:
            return first
        note = f"First answer: {first.text.strip()}\nSecond answer: {second.text.strip()}"
        merged = yield from solver.answer(
            f"{note}\n\nThey differ. Give the right answer: {solver.question}", second
        )
        return merged if merged.is_usable and merged.is_whole else first  # eq. 70
