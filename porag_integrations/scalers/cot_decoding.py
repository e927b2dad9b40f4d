"""CoT Decoding (D.5): go on from each of the likeliest first tokens, and keep the most decided path."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..runtime.program import Program
from ..validation import Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import clusters


@dataclass(frozen=True)
class CotDecoding(Guarded):
    """With `merge`, a group's scores add up. Keeping only its best, as printed, cannot change the winner."""

    samples: Samples = 5  # k
    damping: Weight = 0.3  # alpha
    position_decay: Weight = 0.95  # w_j = decay ** j
    merge: bool = True
    similarity: Weight = 0.8
    min_probability: Weight = 0.001  # Of a first token. Many hopeless paths could outvote a sure one.
    needs = "token probabilities"

    def run(self, solver: Solver) -> Program[Choice]:
        width = solver.width(self.samples)
        yield from solver.progress("Following the likeliest first token")
        # It goes alone, so that the other first tokens are chosen after its hops.
        first = yield from solver.part(max(1 / width, 0.5)).answer()
        replies, scores = [first], {id(first): self.reliability([c.margin for c in first.confidences] or [0])}
        if width > 1 and (likeliest := (yield from solver.part().likeliest(after=first))):
            probs, tokens = list(likeliest.values())[:width], list(likeliest)
            count = sum(prob >= self.min_probability for prob in probs[1:])
            yield from solver.progress(f"Following {count} more")
            replies += yield from solver.each(
                count, lambda b, index: b.answer("", first, lead=[tokens[index + 1]])
            )
            for prob, reply in zip(probs[1:], replies[1:], strict=False):
                # The first token's lead over its best rival is negative on these paths.
                scores[id(reply)] = self.reliability(
                    [prob - probs[0], *(c.margin for c in reply.confidences)]
                )
        if not self.merge:
            return Choice.best([(reply, scores[id(reply)]) for reply in replies])
        return Choice.best(
            [
                (max(group, key=lambda reply: scores[id(reply)]), sum(scores[id(reply)] for reply in group))
                for group, _ in clusters(replies, solver.question, self.similarity)
            ]
        )

    def reliability(self, margins: Sequence[float]) -> float:
        """Eq. 56-58."""
        weights = [self.position_decay**place for place in range(len(margins))]
        damped = [
            margin * (1 - self.damping * place / len(margins)) for place, margin in enumerate(margins, 1)
        ]
        return sum(value * weight for value, weight in zip(damped, weights, strict=True)) / sum(weights)
