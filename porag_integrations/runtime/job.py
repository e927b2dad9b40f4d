"""What the programs of one request share (`Job`), and what each line of work has to itself (`Branch`)."""

import math
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..chat.conversation import Conversation, Prompt
from ..chat.reply_parts import PartStream, Reader, opens_thinking
from ..engine.constraint import Grammar
from ..engine.engine import Engine
from ..engine.meter import Meter
from ..engine.sampling import Confidence, Sampling
from ..engine.sequence import Sequence as TokenSequence
from ..errors import ContextFullError
from ..results import Passage, Retrieval, Source, Token
from ..rewards.heads import RewardHeads
from ..search.library import Library
from ..text.codec import Codec, Transcript
from .program import Program, Wait

if TYPE_CHECKING:
    from ..options import Options


@dataclass
class Reply:
    """One finished answer of one branch."""

    text: str
    finish_reason: str
    sources: list[Source] = field(default_factory=list)
    retrievals: list[Retrieval] = field(default_factory=list)
    prompt_tokens: int = 0
    completion_tokens: int = 0
    confidences: list[Confidence] = field(default_factory=list)
    support: float = 0.0  # The share of its words that its sources or the question hold.
    tokens: list[Token] = field(default_factory=list)
    # These three are set in a scaler's answers only.
    preamble: str = ""  # The thinking that stood before `text`.
    value: str | None = None  # Its tool calls or its JSON, in one spelling.
    is_broken: bool = False  # They cannot be read.

    @property
    def is_usable(self) -> bool:
        return bool(self.text.strip()) and not self.is_broken

    @property
    def is_whole(self) -> bool:
        """Not cut short by the request's budget or time limit."""
        return self.finish_reason not in ("token_budget", "time_limit")

    @property
    def confidence(self) -> float:
        """The geometric mean of its tokens' probabilities."""
        logs = [math.log(max(token.probability, 1e-30)) for token in self.confidences]
        return math.exp(sum(logs) / len(logs)) if logs else 0.0


@dataclass
class Job:
    engine: Engine
    codec: Codec
    end_tokens: Collection[int]
    conversation: Conversation
    options: "Options"
    library: Library | None
    grammar: Grammar | None = None  # What every answer is held to,
    opening: tuple[int, ...] = ()  # after these tokens, which we write.
    heads: RewardHeads | None = None
    meter: Meter = field(default_factory=Meter)
    warnings: list[str] = field(default_factory=list)
    final_kv_bytes: int = 0
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.reader = Reader([tool["name"] for tool in self.options.offered_tools])

    @cached_property
    def stream(self) -> PartStream:
        return PartStream(self.reader)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def root(self) -> "Branch":
        options = self.options
        seed = secrets.randbits(63) if options.seed is None else options.seed
        sampling = Sampling(key=(seed,), **options.sampling_settings())
        deadline = self.started + (options.time_limit or math.inf)
        return Branch(self, sampling, Budget(options.token_budget or math.inf), deadline)


@dataclass
class Budget:
    """Tokens left to generate. Siblings get fixed shares, so their order of running changes nothing."""

    remaining: float
    parent: "Budget | None" = None

    def spend(self, num_tokens: int) -> None:
        self.remaining -= num_tokens
        if self.parent is not None:
            self.parent.spend(num_tokens)

    def split(self, count: int, share: float) -> list["Budget"]:
        if self.remaining == math.inf or count == 0:
            return [Budget(math.inf, self) for _ in range(count)]
        each, extra = divmod(math.ceil(self.remaining * share), count)
        return [Budget(each + (index < extra), self) for index in range(count)]


@dataclass
class Branch:
    job: Job
    sampling: Sampling
    budget: Budget
    deadline: float
    streams: bool = False  # Whether its text is the answer's, to be shown as it is committed.
    _num_children: int = 0
    _num_shown: int = 0

    @property
    def is_spent(self) -> bool:
        return self.budget.remaining < 1 or time.monotonic() >= self.deadline

    @property
    def is_limited(self) -> bool:
        return min(self.budget.remaining, self.deadline) < math.inf

    def split(self, count: int, share: float = 1.0, **sampling: Any) -> list["Branch"]:
        """Silent branches with randomness of their own, which divide `share` of the tokens and time left."""
        first, self._num_children = self._num_children, self._num_children + count
        now = time.monotonic()
        deadline = now + share * (self.deadline - now)
        keys = [(*self.sampling.key, first + index) for index in range(count)]
        return [
            Branch(self.job, replace(self.sampling, key=key, **sampling), budget, deadline)
            for key, budget in zip(keys, self.budget.split(count, share), strict=True)
        ]

    def fit(self, passages: Sequence[Passage], reserve: int, note: str = "") -> tuple[Prompt, list[Passage]]:
        """A prompt that leaves `reserve` tokens of the context free, by dropping the last passages."""
        job, kept = self.job, list(passages)
        limit = job.engine.backbone.context_length
        while True:
            prompt = job.conversation.prompt(job.codec, kept, note, is_enforced=job.grammar is not None)
            if job.grammar is None and opens_thinking(prompt.encoded.text):
                job.reader = replace(job.reader, starts_thinking=True)
            size = len(prompt.encoded.tokens)
            if size + min(reserve, limit // 2) <= limit or (not kept and size < limit):
                return prompt, kept
            if not kept:
                raise ContextFullError(
                    f"The prompt has {size:,} tokens, but the model's context holds {limit:,}."
                )
            job.warn("Passages were left out because the model's context was full.")
            kept.pop()

    def sequence(
        self,
        prompt: Prompt,
        max_new_tokens: int,
        transcript: Transcript,
        lead: Sequence[int] = (),
        num_fresh: int = 0,
        **settings: Any,
    ) -> TokenSequence:
        """`num_fresh` counts the passages, at the end, that the last hop brought."""
        job, tokens = self.job, prompt.encoded.tokens
        drafter, room = job.options.drafter, job.engine.backbone.context_length - len(tokens)
        if len(lead) > room:
            raise ContextFullError(
                f"The model's context of {job.engine.backbone.context_length:,} tokens is full."
            )
        return TokenSequence(
            tokens,
            self.sampling,
            min(max_new_tokens, room),
            job.end_tokens,
            transcript,
            list(lead),
            meter=job.meter,
            drafting=drafter.start() if drafter else None,
            eviction=job.options.plan_eviction(prompt, lead, num_fresh),
            deadline=self.deadline,
            **settings,
        )

    @contextmanager
    def holding(self, sequence: TokenSequence) -> Iterator[TokenSequence]:
        """Frees the sequence's cache however the block ends."""
        try:
            yield sequence
        finally:
            if (cache := sequence.cache) is not None:
                self.job.final_kv_bytes = cache.num_bytes
            self.job.engine.release(sequence)

    def decode(
        self, sequence: TokenSequence, until: Callable[[TokenSequence], bool] | None = None
    ) -> Program[None]:
        """Run to the end, or until `until`. Text that could still be rolled back is not streamed."""
        before, wanted = len(sequence.tokens), sequence.max_new_tokens
        allowed = sequence.num_output + self.budget.remaining
        sequence.max_new_tokens, sequence.until = int(min(wanted, allowed)), until
        self.job.engine.submit(sequence)
        while sequence.running:
            if not self.streams or until is not None:
                yield Wait(lambda: not sequence.running)
                continue
            text = sequence.text
            yield from self.show(sequence, text)
            yield Wait(lambda text=text: not sequence.running or sequence.text != text)  # type: ignore[misc]
        if sequence.error is not None:
            raise sequence.error
        sequence.max_new_tokens = wanted
        self.budget.spend(len(sequence.tokens) - before)
        if sequence.finish_reason == "length" and sequence.num_output < wanted:
            sequence.finish_reason = "token_budget"

    def show(self, sequence: TokenSequence, text: str) -> Program[None]:
        """Stream what is new in `text`, holding back what may become a stop string."""
        if self.streams and sequence.transcript is not None:
            yield from self.show_text(sequence.transcript.settled(text))

    def show_text(self, text: str) -> Program[None]:
        if self.streams and len(text) > self._num_shown:
            new, self._num_shown = text[self._num_shown :], len(text)
            yield from self.job.stream.feed(new)

    def instruct(self, request: str, max_new_tokens: int, stops: Sequence[str] = ()) -> Program[str]:
        """A reply to a prompt of our own, with nothing of the conversation in it."""
        encoded = self.job.codec.encode_chat([{"role": "user", "content": request}])
        sequence = self.sequence(
            Prompt(encoded, [], (0, 0)), max_new_tokens, Transcript(self.job.codec, stops)
        )
        with self.holding(sequence):
            yield from self.decode(sequence)
        return sequence.text.strip()
