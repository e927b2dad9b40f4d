"""Spend by difficulty: keep a plain answer that can be trusted, and otherwise look for one that can."""

from dataclasses import dataclass

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..validation import Count, Share, Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import clusters, vote

_CONFIDENCE, _SUPPORT = 0.7, 0.9
_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Auto(Guarded):
    """If the plain answer is in doubt, it samples more, until one answer leads the vote.

    A checked answer is kept if its claims pass, and the model's `evidence` reaches `trust`. Elsewhere, or if
    one is given, `confidence` and `support` judge an answer. Answers that pass the check vote alone.
    """

    samples: Samples = 5  # The most answers, with the first.
    confidence: Weight | None = None
    support: Weight | None = None
    lead: Count = 2  # The votes by which one answer must be ahead to end the search.
    temperature: Weight | None = None
    trust: Share | None = None

    def run(self, solver: Solver) -> Program[Choice]:
        limit = solver.width(self.samples)
        replies = [first := (yield from solver.plain())]
        if first.is_refusal or self._is_good_enough(first, solver):
            return Choice(first, [(first, 1.0)])
        own = _TEMPERATURE if self.temperature is None else self.temperature
        while not solver.is_spent and (count := self._num_wanted(replies, limit, solver)):
            yield from solver.progress(f"Unsure: writing {count} more")
            replies += yield from solver.each(
                count, lambda branch, _: branch.answer(), temperature=solver.setting("temperature", own)
            )
        passing = [reply for reply in replies if reply.claims and reply.passes_check]
        choice = vote(passing or replies, solver.question)
        outvoted = [(reply, 0.0) for reply in replies if passing and reply not in passing]
        return Choice(choice.winner, [*choice.scored, *outvoted])

    def _is_good_enough(self, reply: Reply, solver: Solver) -> bool:
        has_thresholds = (self.confidence, self.support) != (None, None)
        if solver.is_checked and (self.trust is not None or not has_thresholds):
            evidence = 1.0 if reply.evidence is None else reply.evidence
            is_trusted = evidence >= (0.5 if self.trust is None else self.trust)
            if not (is_trusted and reply.is_usable and reply.passes_check):
                return False
            if not has_thresholds:
                return True
        confidence = _CONFIDENCE if self.confidence is None else self.confidence
        support = _SUPPORT if self.support is None else self.support
        return reply.confidence >= confidence and (reply.support >= support or not reply.sources)

    def _num_wanted(self, replies: list[Reply], limit: int, solver: Solver) -> int:
        """The fewest further answers that could settle it."""
        sizes = sorted((len(group) for group, _ in clusters(replies, solver.question, 0.5)), reverse=True)
        ahead, left = sizes[0] - sum(sizes[1:2]), limit - len(replies)
        if ahead >= self.lead or ahead > left:
            return 0
        return min(self.lead - ahead, left)
