"""Mixture of Agents (D.7): candidates, a critique of them and a synthesis, each cooler than the last."""

import re
from dataclasses import dataclass, replace

from pydantic import NonNegativeInt

from ..errors import PoragError
from ..runtime.program import Program
from ..validation import Count, Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import similarity, vote

_META = re.compile(r"^\s*(?:(?:final|best|improved) (?:answer|response)|candidate \d+|answer)\s*:\s*", re.I)


@dataclass(frozen=True)
class MixtureOfAgents(Guarded):
    """The penalties (eq. 66) apply to the critique: in an answer they would forbid quoting a passage."""

    samples: Samples = 3
    temperature: Weight = 0.9  # T1; the caller's `temperature` scales all three.
    critique_temperature: Weight = 0.4
    synthesis_temperature: Weight = 0.1
    critique_tokens: Count = 80
    repetition_penalty: Weight = 1.1
    no_repeat_ngram_size: NonNegativeInt = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.temperature > self.critique_temperature > self.synthesis_temperature:
            raise PoragError("The three temperatures must fall from candidates to critique to synthesis.")

    def run(self, solver: Solver) -> Program[Choice]:
        count, heat = (
            solver.width(self.samples),
            solver.setting("temperature", self.temperature) / self.temperature,
        )
        yield from solver.progress(f"Writing {count} answers")
        replies = yield from solver.each(
            count, lambda b, _: b.answer(), 0.5, temperature=heat * self.temperature
        )
        majority = vote(replies, solver.question)
        listed = "\n".join(
            f"Candidate {number}: {reply.text.strip()}" for number, reply in enumerate(replies, 1)
        )

        yield from solver.progress("Weighing them")
        penalties = {name: getattr(self, name) for name in ("repetition_penalty", "no_repeat_ngram_size")}
        critic = solver.part(0.5, temperature=heat * self.critique_temperature, **penalties)
        request, opening = (
            f"{listed}\n\nSay what is right and wrong in each candidate.",
            "Critique: Candidate 1",
        )
        critique = yield from critic.think(request, opening, self.critique_tokens, majority.winner)
        note = f"{listed}\n{opening} {critique.text}\n\nNow give the best answer: {solver.question}"
        final = yield from solver.part(temperature=heat * self.synthesis_temperature).answer(note, critique)
        final = replace(final, text=_META.sub("", final.text))  # eq. 64
        scored = [(reply, similarity(reply, final, solver.question)) for reply in [final, *replies]]
        return Choice(final, scored) if final.is_usable and final.is_whole else majority
