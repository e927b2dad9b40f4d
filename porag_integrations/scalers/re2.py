"""RE2 (D.6): read the question, read it again, then answer."""

from dataclasses import dataclass

from ..runtime.program import Program
from ..validation import Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import repeat

_STEPS = (
    "Step 1 - Initial Reading: Let's first read and understand the question carefully.\n"
    "Original Question: {0}\n"
    "Step 2 - Re-reading and Analysis: Let's read the question again: {0}\n"
    "Now, let's break down what the question is asking and analyze its key components.\n"
    "Step 3 - Final Answer: Based on our analysis, here is the complete answer:"
)


@dataclass(frozen=True)
class Re2(Guarded):
    samples: Samples = 1
    temperature: Weight = 0.0
    top_p: Weight = 0.9

    def run(self, solver: Solver) -> Program[Choice]:
        note, nucleus = _STEPS.format(solver.question), solver.part(top_p=solver.setting("top_p", self.top_p))
        return repeat(nucleus, self.samples, self.temperature, lambda branch: branch.answer(note))
