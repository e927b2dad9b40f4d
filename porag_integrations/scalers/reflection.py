"""Chain-of-Thought with Reflection (D.3): think, reflect, then answer.

The paper asks for the three phases in one reply. Small models drop its markers, so we open each ourselves.
"""

from dataclasses import dataclass

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..validation import Count, Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import repeat

_REQUEST = "Think it through step by step, then reflect on your reasoning."


@dataclass(frozen=True)
class Reflection(Guarded):
    samples: Samples = 1
    temperature: Weight = 0.0
    thinking_tokens: Count = 96
    reflection_tokens: Count = 48

    def run(self, solver: Solver) -> Program[Choice]:
        return repeat(solver, self.samples, self.temperature, self._once)

    def _once(self, solver: Solver) -> Program[Reply]:
        opening = "Thinking: The facts that matter are that"
        thought = yield from solver.part(0.4).think(_REQUEST, opening, self.thinking_tokens)
        opening = f"{opening} {thought.text}\nReflection: Checking this,"
        review = yield from solver.part(0.4).think(_REQUEST, opening, self.reflection_tokens, thought)
        return (yield from solver.answer(f"{opening} {review.text}\n\nNow answer: {solver.question}", review))
