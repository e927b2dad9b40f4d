"""Gathering the evidence for a question before writing: one passage at a time, searching on where needed."""

from dataclasses import dataclass, field, replace

from ..fitted import harder
from ..results import Passage
from ..validation import Checked, Share
from .pool import Pool


@dataclass
class Gathered:
    """`searches` has each query with the passages chosen from it. The first is the question's own."""

    need: float
    searches: list[tuple[str, list[Passage]]] = field(default_factory=list)
    doubtful: list[str] = field(default_factory=list)  # The ids of those chosen with little hope.

    @property
    def passages(self) -> list[Passage]:
        return [passage for _, passages in self.searches for passage in passages]


@dataclass(frozen=True)
class Chain(Checked):
    """Searches on from each passage chosen, if the question needs several with more than `threshold`.

    It reads no passage whose chance of adding evidence is under `min_probability`, or half of that in such a
    question. Those under `keep_probability` are reported as doubtful. Where passages compete, the chance of
    one from a section already chosen counts `repeat_weight` times.
    """

    threshold: Share = 0.5
    min_probability: Share = 0.03
    keep_probability: Share = 0.1
    repeat_weight: Share = 0.2

    def scaled(self, factor: float) -> "Chain":
        return replace(self, threshold=harder(self.threshold, factor))

    def gather(self, pool: Pool, question: str, limit: int) -> Gathered:
        gathered = Gathered(pool.need(), [(question, [])])
        found_by = {passage.id: 0 for passage in pool.passages}  # The place in `searches`.
        chosen: list[Passage] = []
        while len(chosen) < limit and (choice := self._next(pool, chosen, gathered.need)):
            best, chance = choice
            if chosen and chance < self.keep_probability:
                gathered.doubtful.append(best.id)
            chosen.append(best)
            gathered.searches[found_by[best.id]][1].append(best)
            if gathered.need > self.threshold and len(chosen) < limit:
                gathered.searches.append((pool.follow(best), []))
                found_by = {p.id: len(gathered.searches) - 1 for p in pool.passages} | found_by
        return gathered

    def _next(self, pool: Pool, chosen: list[Passage], need: float) -> tuple[Passage, float] | None:
        sections = {(passage.source, passage.page, passage.title) for passage in chosen if passage.source}

        def priority(candidate: tuple[Passage, float]) -> float:
            passage, chance = candidate
            is_repeat = (passage.source, passage.page, passage.title) in sections
            return chance * self.repeat_weight if is_repeat else chance

        least = self.min_probability / 2 if need > self.threshold else self.min_probability
        likely = [pair for pair in pool.chances(chosen, need) if pair[1] >= least or not chosen]
        return max(likely, key=priority, default=None)
