"""From a `Request` to its `Evidence`: the searches before writing, and what later ones add."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..atlas import Adaptive
from ..results import Passage, Retrieval, Source
from ..runtime.branch import Branch
from ..runtime.job import Job
from ..runtime.program import Program
from ..search.library import Library, by_turns, distinct
from ..search.survey import all_about, whole_document
from ..text.language import is_english
from .plan import Plan

CONTEXT_FULL = "Passages were left out because the model's context was full."
_SURVEY_PASSAGES = 16
_PASSAGES_PER_QUESTION = 2  # At least, where a message asks several things.


@dataclass(frozen=True)
class Evidence:
    sources: tuple[Source, ...] = ()
    retrievals: tuple[Retrieval, ...] = ()
    held: tuple[Passage, ...] = ()  # Found, but already in the caller's prompt.
    is_final: bool = False  # Another search would bring nothing.
    is_irrelevant: bool = False  # Nothing found has to do with the question.

    @property
    def shown(self) -> list[Source]:
        """The passages in the prompt."""
        return [source for source in self.sources if not source.set_aside]

    @property
    def num_hops(self) -> int:
        return max((retrieval.hop for retrieval in self.retrievals), default=0)


def gather(plan: Plan, branch: Branch) -> Program[Evidence]:
    job, policy = branch.job, plan.retrieval_policy
    if job.library is None or job.request.kind == "chat":
        return Evidence(is_final=True)
    if isinstance(policy, Adaptive) and not policy.search_first:
        return Evidence()
    queries, is_survey = job.request.queries, job.request.kind != "lookup" and isinstance(policy, Adaptive)
    rankings = _look_up(plan, job.library, queries)
    is_irrelevant = all(
        _is_irrelevant(plan, job.library, *pair) for pair in zip(queries, rankings, strict=True)
    )
    if is_survey and not is_irrelevant:
        rankings = [_survey(plan, job)]
    evidence = Evidence(is_final=is_survey or is_irrelevant, is_irrelevant=is_irrelevant)
    for query, found in zip(queries, rankings, strict=True):
        evidence = replace(evidence, held=(*evidence.held, *filter(job.conversation.holds, found)))
        new = fitting(job, evidence, unread(job, evidence, found), plan.answer_tokens)
        evidence = yield from with_search(branch, evidence, Retrieval(query, 0, "initial"), new)
    return evidence


def _look_up(plan: Plan, library: Library, queries: Sequence[str]) -> list[list[Passage]]:
    limit = plan.passage_limit
    if isinstance(plan.retrieval_policy, Adaptive):  # The rest is for hops.
        wanted = _PASSAGES_PER_QUESTION * len(queries) if len(queries) > 1 else 0
        limit = min(max(math.ceil(limit / 2), wanted), limit)
    rankings = [library.best(query, limit) for query in queries]
    chosen = {passage.id for passage in by_turns(rankings)[:limit]}
    return [[passage for passage in ranking if passage.id in chosen] for ranking in rankings]


def _survey(plan: Plan, job: Job) -> list[Passage]:
    assert job.library is not None
    limit = (None if job.has_adapters_limit else plan.max_passages) or _SURVEY_PASSAGES
    read = whole_document if job.request.kind == "document" else all_about
    survey = read(job.library, job.request.queries[0], limit)
    if survey.warning:
        job.warn(survey.warning)
    return survey.passages


def _is_irrelevant(plan: Plan, library: Library, query: str, found: Sequence[Passage]) -> bool:
    if not found or not library.reranks or plan.never_refuses:
        return not found
    if not library.is_multilingual and not (is_english(query) and is_english(found[0].text)):
        return False  # The reranker's low scores would only show that it cannot read the text.
    return max(passage.score for passage in found) < plan.min_relevance


def unread(job: Job, evidence: Evidence, passages: Sequence[Passage]) -> list[Passage]:
    return [
        passage for passage in distinct(passages, evidence.sources) if not job.conversation.holds(passage)
    ]


def fitting(job: Job, evidence: Evidence, new: list[Passage], reserve: int, *notes: str) -> list[Passage]:
    """Those that leave `reserve` tokens free. One that is too long does not keep out the next."""

    def have_room(passages: list[Passage]) -> bool:
        wanted = [*evidence.shown, *passages]
        return job.fit(wanted, reserve, *notes)[1] == wanted

    if have_room(new):
        return new
    job.warn(CONTEXT_FULL)
    kept: list[Passage] = []
    for passage in new:
        if have_room([*kept, passage]):
            kept.append(passage)
    return kept


def with_search(
    branch: Branch, evidence: Evidence, search: Retrieval, new: Sequence[Passage]
) -> Program[Evidence]:
    """The evidence with one more search, which a stream is told of."""
    sources = [
        replace(Source(**vars(passage)), hop=search.hop, number=number, cited=False, set_aside=False)
        for number, passage in enumerate(new, len(evidence.sources) + 1)
    ]
    search = replace(search, passage_ids=tuple(passage.id for passage in new))
    if branch.streams:
        yield search.as_event(sources)
    return replace(evidence, sources=(*evidence.sources, *sources), retrievals=(*evidence.retrievals, search))
