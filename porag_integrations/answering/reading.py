"""The passages that one branch has read, and the searches that brought them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..atlas import Adaptive
from ..chat.prompts import Prompt
from ..results import Passage, Retrieval, Source
from ..runtime.branch import Branch
from ..runtime.program import Program
from ..runtime.reply import Reply, Task
from ..search.library import distinct
from .plan import Plan

NO_EVIDENCE = "The documents contain nothing relevant to this question."
_CONTEXT_FULL = "Passages were left out because the model's context was full."


class Reading:
    def __init__(self, plan: Plan, branch: Branch, task: Task) -> None:
        self._plan, self._branch, self._job, self._task = plan, branch, branch.job, task
        self.answer_tokens = task.max_tokens or plan.answer_tokens
        self.sources: list[Source] = []
        self.retrievals: list[Retrieval] = []
        self.held: list[Passage] = []  # Found, but already in the caller's prompt.
        self.is_stuck = False  # Another search would find nothing.
        if task.after is not None and task.after.sources:
            self.sources, self.retrievals = list(task.after.sources), list(task.after.retrievals)

    @property
    def shown(self) -> list[Source]:
        """The passages in the prompt."""
        return [source for source in self.sources if not source.set_aside]

    @property
    def num_hops(self) -> int:
        return max((retrieval.hop for retrieval in self.retrievals), default=0)

    def search_first(self) -> Program[Reply | None]:
        """The search before writing. Returns a refusal if there is nothing to answer from."""
        library, conversation, policy = self._job.library, self._job.conversation, self._plan.retrieval_policy
        limit = self._plan.max_passages
        if isinstance(policy, Adaptive):
            if not policy.search_first:
                return None
            limit = max(limit // 2, 1)  # The rest is for hops.
        if library is None or self.sources:
            return None
        found = library.best(conversation.query, limit)
        if library.reranks and all(passage.score < self._plan.min_relevance for passage in found):
            found, self.is_stuck = [], True
        self.held = [passage for passage in found if conversation.holds(passage)]
        yield from self.add(self.fitting(self.unread(found)), Retrieval(conversation.query, 0, "initial"))
        if not found and conversation.brings_context:
            self._job.warn("The documents contain nothing relevant; the answer rests on the prompt alone.")
        elif not found and self._plan.min_relevance > 0:
            return Reply(NO_EVIDENCE, "no_evidence", retrievals=self.retrievals)
        return None

    def unread(self, passages: Sequence[Passage]) -> list[Passage]:
        return [p for p in distinct(passages, self.sources) if not self._job.conversation.holds(p)]

    def fitting(self, new: list[Passage], num_written: int = 0) -> list[Passage]:
        """Those that the context has room for. One that is too long does not keep out the next."""

        def have_room(passages: list[Passage]) -> bool:
            wanted = [*self.shown, *passages]
            return self._job.fit(wanted, num_written + self.answer_tokens, self._task.note)[1] == wanted

        if have_room(new):
            return new
        self._job.warn(_CONTEXT_FULL)
        kept: list[Passage] = []
        for passage in new:
            if have_room([*kept, passage]):
                kept.append(passage)
        return kept

    def add(self, passages: Sequence[Passage], retrieval: Retrieval) -> Program[None]:
        for passage in passages:
            source, number = Source(**vars(passage)), len(self.sources) + 1
            self.sources.append(
                replace(source, hop=retrieval.hop, number=number, cited=False, set_aside=False)
            )
        self.retrievals.append(replace(retrieval, passage_ids=tuple(passage.id for passage in passages)))
        if self._branch.streams:
            yield self.retrievals[-1].as_event(self.sources)

    def set_aside(self, ids: Collection[str]) -> None:
        self.sources = [replace(s, set_aside=s.set_aside or s.id in ids) for s in self.sources]

    def prompt(self) -> Prompt:
        """The prompt with all that is shown. A scaler's note can push the last passages out."""
        prompt, kept = self._job.fit(self.shown, self.answer_tokens, self._task.note)
        if kept != self.shown:
            self._job.warn(_CONTEXT_FULL)
            self.sources = [source for source in self.sources if source.set_aside or source in kept]
        fresh = [source for source in self.shown if source.hop > 0 and source.hop == self.num_hops]
        return replace(prompt, num_fresh=len(fresh))
