"""Yes or no? Asked for the word alone, a small model leans to "no", so it is asked again after the facts."""

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..text.words import answer_words
from .guard import passes_check
from .solver import Choice, Solver

_REQUEST, _OPENING = "Think it through step by step.", "The facts that matter are that"
_WORKING_TOKENS = 56


def reconsidered(solver: Solver, plain: Reply) -> Program[Choice | None]:
    """None unless the plain answer is a bare no."""
    if not _is_just("no", plain):
        return None
    yield from solver.progress("Going through the facts")
    greedy = solver.part(temperature=0.0)
    facts = yield from greedy.think(_REQUEST, _OPENING, _WORKING_TOKENS, plain)
    if facts.text and not solver.is_spent:
        reply = yield from greedy.answer(f"{_OPENING} {facts.text}", facts)
        if reply.is_whole and _is_just("yes", reply) and (passes_check(reply) or not passes_check(plain)):
            return Choice(reply, [(reply, 1.0), (plain, 0.0)])
    return Choice(plain, [(plain, 1.0)])


def _is_just(word: str, reply: Reply) -> bool:
    return list(answer_words(reply.text)) == [word]
