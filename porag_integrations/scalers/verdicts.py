"""Yes or no? Asked for the word alone, a small model leans to "no", so it first writes down the facts."""

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..text.words import answer_words
from .solver import Choice, Solver

_REQUEST, _OPENING = "Think it through step by step.", "The facts that matter are that"
_WORKING_TOKENS = 56


def reconsidered(solver: Solver, plain: Reply) -> Program[Choice | None]:
    """None unless the plain answer is a bare yes or no."""
    if (first := _verdict(plain)) is None:
        return None
    yield from solver.progress("Going through the facts")
    greedy = solver.part(temperature=0.0)
    facts = yield from greedy.think(_REQUEST, _OPENING, _WORKING_TOKENS, plain)
    if facts.text and not solver.is_spent:
        reply = yield from greedy.answer(f"{_OPENING} {facts.text}", facts)
        if reply.is_whole and _verdict(reply) not in (None, first):
            return Choice(reply, [(reply, 1.0), (plain, 0.0)])
    return Choice(plain, [(plain, 1.0)])


def _verdict(reply: Reply) -> str | None:
    said = " ".join(answer_words(reply.text))
    return said if said in ("yes", "no") else None
