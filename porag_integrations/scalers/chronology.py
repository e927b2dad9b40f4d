"""Which came first? Small models read two years well and compare them badly, so we do the comparing."""

import re
from dataclasses import dataclass

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..text.words import answer_words
from .solver import Choice, Solver

# The event stands right before the order, so "Who won a prize first" and "Who died younger" do not match.
# Nor does "Which film has the director born first": a year that is two hops away is too often misread.
_QUESTION = re.compile(
    r"""(?P<asks>who|which|what)(?:\ (?!has\b|whose\b)[\w-]+){0,3}?
    \ (?:(?:(?:was|were)\ )?(?P<event>born|built|made|written|\w+ed|came\ out)|is|was|came)
    (?:\ the)?\ (?:(?P<early>first|earlier|earliest|older|oldest)
                  |last|later|latest|newer|newest|younger|youngest|(?:more|most)\ recent(?:ly)?)
    (?:\ than\ the\ other)?\ ?[,:?]\ (?P<one>[^,?]+?),?\ or\ (?P<other>[^,?]+?)\ ?[?.]?""",
    re.I | re.X,
)
_OF_AGE = re.compile(r"\b(?:old|young)(?:er|est)\b", re.I)
_ACTIVE = frozenset(["died", "came out", "opened", "closed", "started", "ended", "happened", "appeared"])
_YEAR = re.compile(r"\W*([12]\d{3})\b")
_BEFORE_OUR_ERA = re.compile(r"\d ?B\.?C")
_YEAR_TOKENS = 6  # Some tokenizers have one for each digit.
_MAX_QUESTION_CHARS = 300


@dataclass(frozen=True)
class Ordering:
    sides: tuple[str, str]
    openings: tuple[str, str]  # A sentence about each side, that a year completes.
    wants_earlier: bool


def ordering_in(question: str) -> Ordering | None:
    question = " ".join(question.split())
    found = _QUESTION.fullmatch(question) if len(question) <= _MAX_QUESTION_CHARS else None
    if found is None or " or " in found["other"]:
        return None
    event = (found["event"] or "").lower()
    is_of_age = _OF_AGE.search(question, 0, found.start("one"))
    if event and is_of_age:
        return None
    if event:
        predicate = f"{event} in" if event in _ACTIVE else f"was {event} in"
    elif found["asks"].lower() == "who":
        if not is_of_age:  # "Who came first" may be about a race.
            return None
        predicate = "was born in"
    else:
        predicate = "dates from"
    one, other = found["one"], found["other"]
    openings = f"{one} {predicate} the year", f"{other} {predicate} the year"
    return Ordering((one, other), openings, wants_earlier=bool(found["early"]))


def by_years(solver: Solver, plain: Reply) -> Program[Choice | None]:
    """None unless the question is of this kind, and the passages hold two different years for it."""
    if (ordering := ordering_in(solver.question)) is None:
        return None
    yield from solver.progress("Comparing the years")
    notes = yield from solver.each(
        2, lambda own, side: own.think("", ordering.openings[side], _YEAR_TOKENS, plain), temperature=0.0
    )
    one, other = map(_year_in, notes, ordering.sides)
    if one is None or other is None or one == other:
        return None
    winner, loser = ordering.sides if (one < other) == ordering.wants_earlier else ordering.sides[::-1]
    if _chooses(plain, winner, loser):
        return Choice(plain, [(plain, 1.0)])
    if solver.is_spent:
        return None
    working = f"{ordering.openings[0]} {one}. {ordering.openings[1]} {other}. So the answer is {winner}."
    reply = yield from solver.part(temperature=0.0).answer(working, max(notes, key=lambda n: len(n.sources)))
    is_sound = reply.is_whole and solver.is_in_style(reply) and _chooses(reply, winner, loser)
    return Choice(reply, [(reply, 1.0), (plain, 0.0)]) if is_sound else None


def _year_in(note: Reply, name: str) -> int | None:
    """The year that the note opens with, if a passage that has the name's last word has it too."""
    if found := _YEAR.match(note.text):
        wanted = {found[1], *answer_words(name.partition("(")[0])[-1:]}
        for source in note.sources:
            if not source.set_aside and wanted <= set(answer_words(source.titled_text)):
                return None if _BEFORE_OUR_ERA.search(source.text) else int(found[1])
    return None


def _chooses(reply: Reply, winner: str, loser: str) -> bool:
    """Whether the first word that tells the two apart is the winner's."""
    ours, theirs = set(answer_words(winner)), set(answer_words(loser))
    telling = (word for word in answer_words(reply.text) if (word in ours) != (word in theirs))
    return next(telling, None) in ours
