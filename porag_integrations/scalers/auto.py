"""Spend by difficulty: keep a confident, supported answer; otherwise sample until the vote is settled."""

from dataclasses import dataclass

from ..checks import Checked, Count, Weight
from ..runtime.program import Program
from .solver import Choice, Samples, Solver
from .voting import clusters, vote


@dataclass(frozen=True)
class Auto(Checked):
    samples: Samples = 5  # The most answers, with the first.
    confidence: Weight = 0.7
    support: Weight = 0.9
    lead: Count = 2  # The votes by which one answer must be ahead.
    temperature: Weight = 0.5

    def run(self, solver: Solver) -> Program[Choice]:
        limit = solver.width(self.samples)
        yield from solver.progress("Writing a first answer")
        replies = [first := (yield from solver.part(temperature=0.0).answer())]
        if first.confidence >= self.confidence and (first.support >= self.support or not first.sources):
            return Choice(first, [(first, 1.0)])
        temperature = solver.setting("temperature", self.temperature)
        while not solver.is_spent:
            sizes = sorted((len(group) for group, _ in clusters(replies, solver.question, 0.5)), reverse=True)
            ahead, left = sizes[0] - sum(sizes[1:2]), limit - len(replies)
            if ahead >= self.lead or ahead > left or left <= 0:
                break
            count = min(self.lead - ahead, left)  # The fewest that could settle it.
            yield from solver.progress(f"Unsure: writing {count} more")
            replies += yield from solver.each(
                count, lambda branch, _: branch.answer(), temperature=temperature
            )
        return vote(replies, solver.question)
