"""Spend by difficulty: keep a plain answer that can be trusted, and otherwise look for one that can."""

from dataclasses import dataclass

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..validation import Checked, Count, Share, Weight
from .chronology import by_years
from .guard import guarded, passes_check
from .solver import Choice, Samples, Solver
from .verdicts import reconsidered
from .voting import clusters, vote

_TRUST = 0.6  # benchmarks/fitting/trust.py shows what each value does.
_CONFIDENCE, _SUPPORT = 0.7, 0.9
_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Auto(Checked):
    """Where answers are checked, it reads the documents in other ways, until an answer has `trust`.

    Trust says little about a choice between two, so it works out "which came first" and a bare "no".
    Elsewhere it samples, and votes. There, or if one is given, `confidence` and `support` judge an answer.
    """

    samples: Samples = 5  # The most answers, with the first.
    confidence: Weight | None = None
    support: Weight | None = None
    lead: Count = 2  # The votes by which one answer must be ahead to end the search.
    temperature: Weight | None = None  # By default, chance is used only once no reading is left.
    trust: Share | None = None

    def run(self, solver: Solver) -> Program[Choice]:
        if solver.grounds is not None:
            plain = yield from solver.plain()
            if self._may_work_out(plain, solver):
                for method in (by_years, reconsidered):
                    if choice := (yield from method(solver, plain)):
                        return choice
        return (yield from guarded(self._search, solver))

    def _may_work_out(self, plain: Reply, solver: Solver) -> bool:
        has_own_bar = (self.confidence, self.support, self.trust) != (None, None, None)
        if has_own_bar and self._is_good_enough(plain, solver):
            return False
        return not solver.is_spent and solver.width(self.samples) > 1 and plain.finish_reason != "no_evidence"

    def _search(self, solver: Solver) -> Program[Choice]:
        limit, grounds = solver.width(self.samples), solver.grounds
        replies = [first := (yield from solver.plain())]
        if self._is_good_enough(first, solver):
            return Choice(first, [(first, 1.0)])
        while not solver.is_spent and (count := self._num_wanted(replies, limit, solver)):
            yield from solver.progress(f"Unsure: writing {count} more")
            has_view = grounds is not None and len(replies) + count <= 1 + len(grounds.views)
            own = (0.0 if has_view else _TEMPERATURE) if self.temperature is None else self.temperature
            replies += yield from solver.viewing(len(replies)).each(
                count, lambda branch, _: branch.answer(), temperature=solver.setting("temperature", own)
            )
        if grounds is None:
            return vote(replies, solver.question)
        return Choice.best([(reply, grounds.trust(reply) * solver.is_in_style(reply)) for reply in replies])

    def _is_good_enough(self, reply: Reply, solver: Solver) -> bool:
        grounds, has_thresholds = solver.grounds, (self.confidence, self.support) != (None, None)
        if grounds is not None and (self.trust is not None or not has_thresholds):
            # A summary or a list has one reading, and no reader's answer to earn trust from.
            usual = _TRUST if grounds.views or grounds.reader_answer else 0.0
            is_trusted = grounds.trust(reply) >= (usual if self.trust is None else self.trust)
            if not (is_trusted and reply.is_usable and passes_check(reply)):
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
        if ahead >= self.lead or left <= 0:
            return 0
        if solver.grounds is not None:
            return 0 if self._is_good_enough(replies[-1], solver) else 1
        return 0 if ahead > left else min(self.lead - ahead, left)
