"""The passages that one branch has read, and the searches that brought them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..atlas import Adaptive
from ..checking.answerability import Answerability
from ..prompts.intent import asks_for_all, to_compare, to_summarise
from ..prompts.layout import Prompt
from ..results import Passage, Retrieval, Source
from ..runtime.branch import Branch
from ..runtime.program import Program
from ..runtime.reply import Reply, Task
from ..search.chain import Chain, Gathered
from ..search.library import Library, distinct
from ..search.pool import Pool
from ..search.survey import Survey, all_about, both_sides, whole_document
from ..text.language import is_english
from .plan import Plan

NO_EVIDENCE = "The documents contain nothing relevant to this question."
NO_ANSWER = "The documents do not say."
DEFAULT_MIN_EVIDENCE = 0.5
_CONTEXT_FULL = "Passages were left out because the model's context was full."
_REMINDER = "Note this in the facts above: {}"
_CLOSEST = 3  # The passages that a refusal lists when none is relevant.
_SURVEY_PASSAGES = 16  # For a summary, a list or a comparison.


def refusal(text: str, sources: Sequence[Source], retrievals: Sequence[Retrieval]) -> Reply:
    return Reply(text, "no_evidence", [replace(source, cited=False) for source in sources], list(retrievals))


class Reading:
    def __init__(self, plan: Plan, branch: Branch, task: Task) -> None:
        self._plan, self._branch, self._job, self._task = plan, branch, branch.job, task
        self.answer_tokens = task.max_tokens or plan.answer_tokens
        self.sources: list[Source] = []
        self.retrievals: list[Retrieval] = []
        self.held: list[Passage] = []  # Found, but already in the caller's prompt.
        self.is_stuck = False  # Another search would find nothing.
        self.reminder = task.reminder  # A sentence of the passages that is repeated after the question.
        self.answerability: Answerability | None = None
        self.need = 0.0  # The probability that the question spans passages.
        if task.after is not None and task.after.sources:
            self.sources, self.retrievals = list(task.after.sources), list(task.after.retrievals)

    @property
    def shown(self) -> list[Source]:
        """The passages in the prompt."""
        return [source for source in self.sources if not source.set_aside]

    @property
    def evidence(self) -> list[Passage]:
        """All that can bear out a claim."""
        return [*self.shown, *self.held, *self._job.conversation.own_passages]

    @property
    def num_hops(self) -> int:
        return max((retrieval.hop for retrieval in self.retrievals), default=0)

    @property
    def num_redrafts(self) -> int:
        """The hops that were made while writing."""
        return sum(retrieval.reason not in ("initial", "missing") for retrieval in self.retrievals)

    @property
    def may_refuse(self) -> bool:
        conversation = self._job.conversation
        if self._job.library is None or self._plan.min_relevance == 0 or self._plan.min_evidence == 0:
            return False
        return not (conversation.brings_context or conversation.is_rework)

    def search_first(self) -> Program[Reply | None]:
        """The searches before writing. Returns a refusal if there is nothing to answer from."""
        library, conversation, policy = self._job.library, self._job.conversation, self._plan.retrieval_policy
        if library is None or self.sources or conversation.is_small_talk:
            return None
        if isinstance(policy, Adaptive) and not policy.search_first:
            return None
        chain = policy.chain if isinstance(policy, Adaptive) else None
        if chain and (survey := self._survey(library)):
            if survey.warning:
                self._job.warn(survey.warning)
            self.is_stuck = True
            yield from self._read(survey.passages, Retrieval(conversation.query, 0, "initial"))
            return None

        gathered = self._gather(library, chain)
        self.need = gathered.need
        if self._is_irrelevant(library, gathered.passages):
            return (yield from self._without_passages(gathered.passages))
        for hop, (query, passages) in enumerate(gathered.searches):
            search = Retrieval(query, hop, "missing" if hop else "initial")
            if chain:
                search = replace(search, score=gathered.need, threshold=chain.threshold)
            yield from self._read(passages, search)
        refused = self._refusal_if_unanswered()
        if self._plan.answer_style == "short" and not refused:  # A few words rest on one chain of facts.
            self.set_aside(gathered.doubtful)
        return refused

    def _survey(self, library: Library) -> Survey | None:
        conversation = self._job.conversation
        limit = (None if self._job.has_adapters_limit else self._plan.max_passages) or _SURVEY_PASSAGES
        if conversation.is_rework or conversation.brings_context:
            return None
        if subject := to_summarise(conversation.question):
            is_own = conversation.query == conversation.question
            return whole_document(library, subject if is_own else conversation.query, limit)
        if sides := to_compare(conversation.question):
            return both_sides(library, sides, limit)
        return all_about(library, conversation.query, limit) if asks_for_all(conversation.question) else None

    def _gather(self, library: Library, chain: Chain | None) -> Gathered:
        conversation, limit = self._job.conversation, self._plan.passage_limit
        query = conversation.query
        # What a chain goes by was fitted on English.
        if chain and is_english(query):
            return chain.gather(Pool(library, query, limit, conversation.history), query, limit)
        if isinstance(self._plan.retrieval_policy, Adaptive) and not chain:
            limit = max(limit // 2, 1)  # The rest is for hops.
        # With no chain the need only tempers a refusal, since each passage of such a question scores low.
        need = 0.0
        if self._job.judge and is_english(query):
            # Another's retriever may be slow, or billed by the call, so it gets the benefit of the doubt.
            need = Pool(library, query, limit).need() if library.is_index else 1.0
        return Gathered(need, [(query, library.best(query, limit))])

    def _is_irrelevant(self, library: Library, found: Sequence[Passage]) -> bool:
        query = self._job.conversation.query
        if not found or not library.reranks:
            return not found
        if not library.is_multilingual and not (is_english(query) and is_english(found[0].text)):
            return False  # The reranker's low scores would only show that it cannot read the text.
        return max(library.relevance(query, found[:_CLOSEST])) < self._plan.min_relevance

    def _without_passages(self, closest: Sequence[Passage]) -> Program[Reply | None]:
        conversation, judge = self._job.conversation, self._job.judge
        self.is_stuck = True
        # Without a judge, nothing can tell whether the earlier turns hold the answer.
        refuses = self.may_refuse and (judge is not None or not conversation.history)
        if refuses and judge and conversation.own_passages:
            refuses = self._refusal_if_unanswered() is not None
        listed = self.unread(closest)[:_CLOSEST] if refuses and judge else []
        yield from self.add(listed, Retrieval(conversation.query, 0, "initial"))
        if refuses:
            return refusal(NO_EVIDENCE, self.sources, self.retrievals)
        if conversation.brings_context or conversation.history:
            self._job.warn("The documents contain nothing relevant; the answer rests on the prompt alone.")
        return None

    def _refusal_if_unanswered(self) -> Reply | None:
        conversation, judge = self._job.conversation, self._job.judge
        if judge is None or conversation.is_rework or conversation.has_format:
            return None
        # The judge looks at the first few passages only, so what the user has said is weighed apart.
        for passages in ([*self.held, *self.shown], conversation.own_passages[::-1]):
            found = judge.answerability(conversation.query, passages, self.need)
            least = DEFAULT_MIN_EVIDENCE if self._plan.min_evidence is None else self._plan.min_evidence
            if found is None or found.score >= least or not self.may_refuse:
                self.answerability = found
                return None
        return refusal(NO_ANSWER, self.sources, self.retrievals)

    def _read(self, passages: Sequence[Passage], search: Retrieval) -> Program[None]:
        self.held += [passage for passage in passages if self._job.conversation.holds(passage)]
        return self.add(self.fitting(self.unread(passages)), search)

    def unread(self, passages: Sequence[Passage]) -> list[Passage]:
        return [p for p in distinct(passages, self.sources) if not self._job.conversation.holds(p)]

    def fitting(self, new: list[Passage], num_written: int = 0) -> list[Passage]:
        """Those that the context has room for. One that is too long does not keep out the next."""

        def have_room(passages: list[Passage]) -> bool:
            wanted = [*self.shown, *passages]
            return self._job.fit(wanted, num_written + self.answer_tokens, *self._notes)[1] == wanted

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
        if self._plan.grounding == "strict" and retrieval.draft:  # A failed draft is shown nowhere.
            retrieval = replace(retrieval, query=self._job.conversation.query, word=None, draft="")
        self.retrievals.append(replace(retrieval, passage_ids=tuple(passage.id for passage in passages)))
        if self._branch.streams:
            yield self.retrievals[-1].as_event(self.sources)

    def set_aside(self, ids: Collection[str]) -> None:
        self.sources = [replace(s, set_aside=s.set_aside or s.id in ids) for s in self.sources]

    @property
    def _notes(self) -> tuple[str, str]:
        """What follows the question, and what precedes it.

        A short answer's prompt must end as its examples do, or the model answers in a sentence.
        """
        reminder = _REMINDER.format(self.reminder) if self.reminder else ""
        if self._plan.answer_style == "short" and not self._task.is_working:
            return reminder, self._task.note
        return "\n\n".join(filter(None, (self._task.note, reminder))), ""

    def prompt(self) -> Prompt:
        """The prompt with all that is shown. A scaler's note can push the last passages out."""
        prompt, kept = self._job.fit(self.shown, self.answer_tokens, *self._notes)
        if kept != self.shown:
            self._job.warn(_CONTEXT_FULL)
            self.sources = [source for source in self.sources if source.set_aside or source in kept]
        fresh = [source for source in self.shown if source.hop > 0 and source.hop == self.num_hops]
        return replace(prompt, num_fresh=len(fresh))
