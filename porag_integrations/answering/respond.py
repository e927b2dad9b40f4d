"""One request from start to end: understand, gather, write, finish."""

import time
from contextlib import suppress
from functools import partial

from ..errors import PoragError
from ..prompts.conversation import Conversation
from ..prompts.layout import build_prompt
from ..results import Answer, Passage
from ..runtime.branch import Branch
from ..runtime.job import Job
from ..runtime.program import Program
from ..runtime.reply import Task
from ..scalers import Choice, Scaler, Solver
from ..scalers.guard import run_guarded
from .finish import finish, refusal_unread
from .gather import Evidence, gather
from .plan import Plan
from .understand import understand
from .write import write


def respond(job: Job, plan: Plan, streams: bool) -> Program[Answer]:
    job.started = time.monotonic()
    root = Branch.root(job, streams)
    job.request = yield from understand(root)
    evidence = yield from gather(plan, root)
    if refused := refusal_unread(job, plan, evidence):
        choice = Choice(refused, [])
    elif plan.scaler_policy is None:
        choice = Choice((yield from write(plan, evidence, root, Task())), [])
    else:
        choice = yield from _scale(plan.scaler_policy, plan, evidence, root)
    answer = yield from finish(job, plan, choice, streams)
    if streams and job.conversation.is_chat and answer.sources and not job.conversation.has_format:
        _prepare_next_turn(job, answer.text)
    return answer


def _scale(scaler: Scaler, plan: Plan, evidence: Evidence, root: Branch) -> Program[Choice]:
    """Branches work in silence; only the winner's hops reach the stream."""
    (branch,) = root.split(1)
    choice = yield from run_guarded(scaler, Solver(branch, partial(write, plan, evidence)))
    if not isinstance(choice, Choice):
        raise PoragError(f"A scaler's run must return a Choice, not {type(choice).__name__}.")
    for retrieval in choice.winner.retrievals[len(evidence.retrievals) :]:
        yield retrieval.as_event(choice.winner.sources)
    return choice


def _prepare_next_turn(job: Job, text: str) -> None:
    """A follow-up's prompt has this turn without its passages, a form that no cache holds yet."""
    asked = job.conversation
    messages = [*asked.messages, {"role": "assistant", "content": text}, {"role": "user", "content": "?"}]
    with suppress(PoragError):  # If the follow-up is refused, that is the time to say so.
        following = Conversation(
            messages, asked.style, asked.instructions, thinks=asked.thinks, prompt_format=asked.prompt_format
        )
        prompt = build_prompt(following, job.backend.codec, [Passage("", "...")])
        num_known, _ = prompt.token_range(prompt.passage_ranges[0])
        if 0 < num_known < job.backend.context_length and job.options.kv_budget is None:
            job.backend.read_ahead(prompt.encoded.tokens[:num_known])
