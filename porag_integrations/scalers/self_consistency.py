"""Self-Consistency (D.1): sample answers, cluster their conclusions, and take the largest cluster."""

from dataclasses import dataclass

from ..runtime.program import Program
from .solver import Choice, Settings, Solver
from .voting import vote


@dataclass(frozen=True)
class SelfConsistency(Settings):
    samples: int = 8
    temperature: float = 0.7
    similarity: float = 0.5  # tau

    def run(self, solver: Solver) -> Program[Choice]:
        count, temperature = solver.width(self.samples), solver.setting("temperature", self.temperature)
        yield from solver.progress(f"Writing {count} answers")
        replies = yield from solver.each(count, lambda branch, _: branch.answer(), temperature=temperature)
        return vote(replies, solver.question, self.similarity)
