"""One request from start to end: set up a job, write a reply or let a scaler choose one, build the answer."""

import time
from collections.abc import Sized
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..backends import Backend
from ..checking.answerability import Answerability
from ..checking.judge import Judge, refuse_to_go_on
from ..checking.ledger import only_supported
from ..checking.support import invented_markers
from ..errors import PoragError
from ..prompts.conversation import Conversation, Question
from ..prompts.layout import build_prompt
from ..prompts.reply_parts import Reader, opens_thinking
from ..prompts.tools import asks_for_strict, dialect_of
from ..results import Answer, Candidate, Passage, Usage
from ..rewards.heads import RewardHeads
from ..runtime.branch import Branch
from ..runtime.job import Job
from ..runtime.program import Program
from ..runtime.reply import Reply, Task
from ..scalers import Choice, Scaler, Solver
from ..scalers.grounds import Grounds
from ..scalers.guard import run_guarded
from ..search.library import Library
from .needs import check_needs
from .plan import Plan
from .reading import NO_ANSWER, NO_EVIDENCE, Reading, refusal
from .views import other_views
from .writing import write


def prepare(backend: Backend, heads: RewardHeads | None, question: Question, plan: Plan) -> Job:
    """Everything that can be refused before the model runs is refused here."""
    plan.check_complete()
    check_needs(plan, backend)
    is_enforced = plan.json_schema is not None or bool(plan.forced_tools)
    conversation = Conversation(
        question,
        plan.answer_style,
        plan.instructions,
        plan.offered_tools,
        plan.json_schema,
        is_enforced,
        bool(plan.thinking),
    )
    library = None
    if plan.retrieval_policy is not None:
        if isinstance(plan.index, Sized) and len(plan.index) == 0:
            raise PoragError("The index is empty: add documents first.")
        library = Library(plan.index, plan.where)
    starts_thinking = not is_enforced and opens_thinking(
        build_prompt(conversation, backend.codec).encoded.text
    )
    reader = Reader([tool["name"] for tool in plan.offered_tools], starts_thinking)
    job = Job(backend, conversation, plan, plan.retention, reader, library, heads)
    if plan.is_grounded and not conversation.is_small_talk:
        job.judge = Judge(
            plan.checker_on(backend.encoder_device),
            refuse_to_go_on if plan.grounding == "strict" else job.warn,
        )
    if plan.forced_tools:
        opening, schema = dialect_of(backend.codec).opening(plan.forced_tools)
        job.opening, job.grammar = tuple(backend.codec.encode(opening)), backend.compile(schema)
    elif plan.json_schema is not None:
        job.grammar = backend.compile(plan.json_schema)
    elif plan.offered_tools and asks_for_strict(plan.tools):
        job.warn("A strict tool's schema is enforced only if tool_choice forces a call.")
    return job


def respond(job: Job, plan: Plan, streams: bool) -> Program[Answer]:
    job.started = time.monotonic()
    root = Branch.root(job, streams)
    if plan.scaler_policy is None:
        choice = Choice((yield from write(plan, root, Task())), [])
    else:
        choice = yield from _scale(plan.scaler_policy, plan, root)
    if plan.grounding == "strict":
        choice = Choice(_strictly(job, choice.winner), [(_strictly(job, r), s) for r, s in choice.scored])
    reply = choice.winner
    # A refusal is our own text, so it holds no thinking.
    reader = Reader() if reply.text in (NO_EVIDENCE, NO_ANSWER) else job.reader
    parts = reader.read(reply.preamble + reply.text)
    if streams:
        yield from job.stream.think(reply.thought)
        yield from job.stream.show(parts)

    shown = [job.conversation.text, *(source.text for source in reply.sources)]
    if reply.sources and (markers := invented_markers(parts.text, shown, len(reply.sources))):
        job.warn(f"The answer cites {', '.join(markers)}, but there is no such source.")
    if streams and job.conversation.is_chat and reply.sources and not job.conversation.has_format:
        _prepare_next_turn(job, parts.text)
    is_call = parts.calls and reply.finish_reason == "stop"
    return Answer(
        text=parts.text,
        finish_reason="tool_calls" if is_call else reply.finish_reason,
        sources=reply.sources,
        retrievals=reply.retrievals,
        candidates=[Candidate(other.text, score) for other, score in choice.scored],
        usage=_usage(job, reply),
        warnings=job.warnings,
        tool_calls=parts.calls[:1] if plan.parallel_tool_calls is False else parts.calls,
        thinking=parts.thinking or reply.thought,
        tokens=[] if "token probabilities" in job.backend.lacks else parts.within_text(reply.tokens),
        claims=reply.claims,
    )


def _prepare_next_turn(job: Job, text: str) -> None:
    """A follow-up's prompt has this turn without its passages, a form that no cache holds yet."""
    asked = job.conversation
    messages = [*asked.messages, {"role": "assistant", "content": text}, {"role": "user", "content": "?"}]
    with suppress(PoragError):  # If the follow-up is refused, that is the time to say so.
        following = Conversation(messages, asked.style, asked.instructions, thinks=asked.thinks)
        prompt = build_prompt(following, job.backend.codec, [Passage("", "...")])
        num_known, _ = prompt.token_range(prompt.passage_ranges[0])
        if 0 < num_known < job.backend.context_length and job.options.kv_budget is None:
            job.backend.read_ahead(prompt.encoded.tokens[:num_known])


def _strictly(job: Job, reply: Reply) -> Reply:
    if all(claim.is_supported for claim in reply.claims) and not reply.text[:1].isspace():
        return reply
    parts = job.reader.read(reply.preamble + reply.text)
    text, claims = only_supported(parts.text, reply.claims)
    if reply.claims and not claims:
        return refusal(NO_ANSWER, reply.sources, reply.retrievals)
    if num_dropped := len(reply.claims) - len(claims):
        job.warn(f"Sentences that the documents do not bear out were left out: {num_dropped}.")
    thinking = (reply.preamble + reply.text)[: parts.start]
    return replace(reply, preamble=thinking, text=text, claims=claims, tokens=[])


def _scale(scaler: Scaler, plan: Plan, root: Branch) -> Program[Choice]:
    """Branches work in silence; only the winner's searches reach the stream."""
    (branch,) = root.split(1)
    reading = Reading(plan, branch, Task())
    if refused := (yield from reading.search_first()):
        choice = Choice(refused, [])
    else:
        solver = Solver(branch, partial(write, plan), _grounds(branch.job, reading))
        choice = yield from run_guarded(scaler, solver)
    if not isinstance(choice, Choice):
        raise PoragError(f"A scaler's run must return a Choice, not {type(choice).__name__}.")
    for retrieval in choice.winner.retrievals:
        yield retrieval.as_event(choice.winner.sources)
    return choice


def _grounds(job: Job, reading: Reading) -> Grounds | None:
    """None if there is no telling which of two replies is better supported."""
    if job.judge is None or job.conversation.has_format or not reading.evidence:
        return None
    found = reading.answerability or Answerability({})
    views = other_views(job, reading)
    return Grounds(job.conversation.question, views, found.answer, found.margin, reading.need)


def _usage(job: Job, reply: Reply) -> Usage:
    return Usage(
        prompt_tokens=reply.prompt_tokens,
        completion_tokens=reply.completion_tokens,
        generated_tokens=job.meter.generated_tokens,
        prefilled_tokens=job.meter.prefilled_tokens,
        forward_passes=job.meter.forward_passes,
        peak_kv_bytes=job.meter.peak_kv_bytes,
        final_kv_bytes=job.final_kv_bytes,
        evicted_tokens=job.meter.evicted_tokens,
        seconds=time.monotonic() - job.started,
    )
