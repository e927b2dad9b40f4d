"""Self-Consistency (D.1): sample answers, cluster their conclusions, and take the largest cluster."""

from dataclasses import dataclass

from ..runtime.program import Program
from ..validation import Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import vote


@dataclass(frozen=True)
class SelfConsistency(Guarded):
    samples: Samples = 8
    temperature: Weight = 0.7
    similarity: Weight = 0.5  # tau

    def run(self, solver: Solver) -> Program[Choice]:
        count, temperature = solver.width(self.samples), solver.setting("temperature", self.temperature)
        yield from solver.progress(f"Writing {count} answers")
        replies = yield from solver.each(count, lambda branch, _: branch.answer(), temperature=temperature)
        return vote(replies, solver.question, self.similarity)
