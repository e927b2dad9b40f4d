"""What a scaler works with. Every call runs the answering program, and so ATLAS and CRITIC."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

from torch import Tensor

from ..answering.writing import Task, answer
from ..checks import check_number
from ..engine.sampling import Sampling
from ..engine.sequence import Sequence as TokenSequence
from ..errors import ContextFullError
from ..results import Event
from ..rewards.cues import Evidence
from ..rewards.heads import POOLING, state_of
from ..runtime.job import Branch, Reply
from ..runtime.program import Program, together
from ..text.codec import Transcript

T = TypeVar("T")

MAX_SAMPLES = 64
_MIN_BRANCH_TOKENS = 64  # Under a tight budget, a few whole answers beat many stumps.
_MIN_WORKING_TOKENS = 4
_MIN_RATING_MASS = 0.01
_RATING_REQUEST = "Proposed answer: {}\n\nRate that answer from 0 to 9 for accuracy, clarity and helpfulness."


@dataclass
class Choice:
    """A scaler's result: the winner, and every reply that it weighed, with its score."""

    winner: Reply
    scored: list[tuple[Reply, float]]

    @classmethod
    def best(cls, scored: Sequence[tuple[Reply, float]]) -> "Choice":
        """The highest score wins, but a whole answer beats one that is empty, broken or cut by a limit."""
        winner = max(scored, key=lambda pair: (pair[0].is_usable, pair[0].is_whole, pair[1]))[0]
        return cls(winner, list(scored))


@runtime_checkable
class Scaler(Protocol):
    def run(self, solver: "Solver") -> Program[Choice]: ...


class Settings:
    """Checks a scaler dataclass's fields: counts are whole and positive, and no other number is negative."""

    may_be_zero: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if field.type is int:
                highest = MAX_SAMPLES if field.name == "samples" else 4096
                check_number(field.name, value, int(field.name not in self.may_be_zero), highest, whole=True)
            elif field.type is float:
                check_number(field.name, value, 0)


class Solver:
    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        self._job = branch.job
        self.question = branch.job.conversation.question
        self.random = random.Random(repr(branch.sampling.key))

    @property
    def is_spent(self) -> bool:
        """Whether the token budget or the time has run out."""
        return self._branch.is_spent

    @property
    def sampling(self) -> Sampling:
        return self._branch.sampling

    def width(self, default: int) -> int:
        """The caller's `samples`, or else the scaler's own, as far as the token budget allows."""
        each = min(self._job.options.answer_tokens, _MIN_BRANCH_TOKENS)
        wanted = self._job.options.samples or default
        return max(int(min(wanted, self._branch.budget.remaining / each)), 1)

    def setting(self, name: str, default: T) -> T:
        """A sampling option as the caller gave it, or else the scaler's own value."""
        value = getattr(self._job.options, name)
        return default if value is None else value

    def part(self, share: float = 1.0, **sampling: Any) -> "Solver":
        """A solver with this share of the tokens and the time that are left."""
        return Solver(self._branch.split(1, share, **sampling)[0])

    def each(
        self, count: int, work: "Callable[[Solver, int], Program[T]]", share: float = 1.0, **sampling: Any
    ) -> Program[list[T]]:
        """Run `work(solver, index)` on `count` branches at once, which divide `share` of what is left."""
        solvers = [Solver(branch) for branch in self._branch.split(count, share, **sampling)]
        width = self._job.engine.scheduler.max_batch_size
        return (yield from together((work(solver, index) for index, solver in enumerate(solvers)), width))

    def answer(
        self,
        note: str = "",
        after: Reply | None = None,
        *,
        lead: Sequence[int] = (),
        steer: Callable[[TokenSequence, Tensor], Sampling] | None = None,
    ) -> Program[Reply]:
        """An answer in the caller's style. `note` follows the question; `after` passes on what was read."""
        task = Task(note, tuple(lead), after, steer)
        reply = (yield from self._if_it_fits(task)) if note else None
        return self._comparable(reply or (yield from answer(self._branch, replace(task, note=""))))

    def think(
        self,
        note: str,
        opening: str,
        max_tokens: int,
        after: Reply | None = None,
        stops: Sequence[str] = ("\n\n",),
    ) -> Program[Reply]:
        """Working that the caller never sees. Small models ignore formats, so we write its `opening`."""
        if self._branch.budget.remaining < _MIN_WORKING_TOKENS:  # They are better spent on the answer.
            max_tokens = 0
        lead = tuple(self._job.codec.encode(opening))
        task = Task(
            note, lead, after, None, len(lead) + max_tokens, tuple(stops), len(self._job.codec.decode(lead))
        )
        if (reply := (yield from self._if_it_fits(task))) is None:
            return replace(after, text="") if after else Reply("", "length")
        if not reply.text.strip() and reply.is_whole:
            self.warn("The model skipped a step of the scaler's working, so the answer has less to build on.")
        return replace(reply, text=reply.text.strip())

    def next_logits(
        self, note: str = "", opening: str = "", after: Reply | None = None
    ) -> Program[Tensor | None]:
        """The logits after the opening, for the price of one token; None if nothing is left to spend."""
        seen: list[Tensor] = []

        def record(sequence: TokenSequence, logits: Tensor) -> Sampling:
            seen.append(logits.float().clone())
            return sequence.sampling

        lead = tuple(self._job.codec.encode(opening))
        yield from self._if_it_fits(Task(note, lead, after, record, len(lead) + 1, (), may_hop=False))
        return seen[0] if seen else None

    def rate(self, reply: Reply, temperature: float = 1.0) -> Program[float | None]:
        """The model's expected rating, from 0 to 1, read from its logits. None if it would not give one."""
        logits = yield from self.next_logits(_RATING_REQUEST.format(reply.text.strip()), "Rating: ", reply)
        digits = [self._job.codec.encode(str(digit))[-1] for digit in range(10)]
        if logits is None or logits.softmax(0)[digits].sum() < _MIN_RATING_MASS:
            return None
        weights = (logits[digits] / max(temperature, 1e-3)).softmax(0).tolist()
        return sum(digit * weight for digit, weight in enumerate(weights)) / 9

    def ratings(
        self, replies: Sequence[Reply], temperature: float = 1.0, by_heads: bool = False
    ) -> Program[list[float]]:
        """Each different text is rated once. If any rating fails, confidence stands in for them all."""
        distinct = list({reply.text: reply for reply in replies}.values())
        found = yield from self.each(
            len(distinct),
            lambda solver, n: (
                solver.reward(distinct[n]) if by_heads else solver.rate(distinct[n], temperature)
            ),
        )
        by_text = {
            reply.text: rating for reply, rating in zip(distinct, found, strict=True) if rating is not None
        }
        if len(by_text) < len(distinct):
            self.warn("A rating could not be read, so candidates were ranked by their token probabilities.")
            return [reply.confidence for reply in replies]
        return [by_text[reply.text] for reply in replies]

    @property
    def has_heads(self) -> bool:
        """Whether the adapter came with reward heads."""
        return self._job.heads is not None

    def reward(self, reply: Reply) -> Program[float | None]:
        """The reward heads' rating, for the price of one token; None if nothing is left to spend."""
        job, branch = self._job, self._branch
        assert job.heads is not None
        lead = job.codec.encode(reply.text.strip())
        prompt, read = branch.fit([source for source in reply.sources if not source.set_aside], len(lead) + 1)
        cues = Evidence(self.question, read).cues(reply.text)
        lead = lead[: max(job.engine.backbone.context_length - len(prompt.encoded.tokens) - 1, 0)]
        sequence = branch.sequence(prompt, len(lead) + 1, Transcript(job.codec), lead, pooling=POOLING)
        with branch.holding(sequence):
            yield from branch.decode(sequence)
            return job.heads.rate(state_of(sequence, cues)) if sequence.num_output > len(lead) else None

    def progress(self, message: str) -> Program[None]:
        yield Event("progress", message)

    def warn(self, message: str) -> None:
        self._job.warn(message)

    def _comparable(self, reply: Reply) -> Reply:
        """Answers are judged without their thinking, and calls and JSON by their value."""
        parts = self._job.reader.read(reply.text)
        reply = replace(reply, text=reply.text[parts.start :], preamble=reply.text[: parts.start])
        if parts.calls:
            value = json.dumps([(call.name, call.arguments) for call in parts.calls], sort_keys=True)
            return replace(reply, value=value, is_broken=any(call.error for call in parts.calls))
        if self._job.options.json_schema is None:
            return reply
        try:
            return replace(reply, value=json.dumps(json.loads(reply.text), sort_keys=True))
        except (ValueError, RecursionError):
            return replace(reply, is_broken=True)

    def _if_it_fits(self, task: Task) -> Program[Reply | None]:
        try:
            return (yield from answer(self._branch, task))
        except ContextFullError:
            self.warn("Some of the scaler's working was left out because the model's context was full.")
            return None
