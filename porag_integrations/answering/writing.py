"""The answering program: search, draft, trigger, roll back, retrieve, go on."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

from torch import Tensor

from ..atlas.policies import Adaptive
from ..atlas.queries import Finding
from ..atlas.span import Signal, Span, span_end
from ..chat.conversation import Conversation, Prompt
from ..checking.support import find_support
from ..engine import tap
from ..engine.sampling import Confidence, Sampling
from ..engine.sequence import Sequence as TokenSequence
from ..errors import PoragError
from ..results import Passage, Retrieval, Source, Token
from ..runtime.job import Branch, Reply
from ..runtime.program import Program
from ..search.library import Library
from ..text.codec import Transcript

NO_EVIDENCE = "The documents contain nothing relevant to this question."
_CITATION_QUERIES = 16
_SPARE_FOR_COPIES = 2


@dataclass(frozen=True)
class Task:
    """How one run of the program differs from a plain answer. Scalers set these."""

    note: str = ""  # Follows the question.
    lead: tuple[int, ...] = ()  # The reply starts with these tokens.
    after: Reply | None = None  # Go on from what this reply read, in place of a first search.
    steer: Callable[[TokenSequence, Tensor], Sampling] | None = None
    max_tokens: int | None = None  # This and `stops` replace the caller's.
    stops: tuple[str, ...] | None = None
    hidden_chars: int = 0  # How much of the lead's text is left out of the reply.
    may_hop: bool = True


def answer(branch: Branch, task: Task | None = None) -> Program[Reply]:
    """Answer the job's question."""
    return _Answering(branch, task or Task()).run()


def refusal(branch: Branch) -> Program[Reply | None]:
    """The reply if the documents hold nothing relevant, found without the model."""
    return _Answering(branch, Task()).search_first()


def first_passages(library: Library, conversation: Conversation, limit: int) -> list[Passage]:
    """What the search before writing finds. Training builds its prompts from the same."""
    return _distinct(library.search(conversation.query, limit + _SPARE_FOR_COPIES))[:limit]


class _Answering:
    def __init__(self, branch: Branch, task: Task) -> None:
        self.branch, self.job, self.options, self.task = branch, branch.job, branch.job.options, task
        self.policy = self.options.retrieval_policy if self.job.library else None
        self.max_tokens = task.max_tokens or self.options.answer_tokens
        self.grammar = self.job.grammar if task.stops is None else None  # A scaler's working is free.
        if self.grammar and task.lead:
            raise PoragError("This scaler picks an answer's first tokens, so JSON cannot be enforced on it.")
        self.lead = list(self.job.opening if self.grammar else task.lead)
        self.sources = list(task.after.sources) if task.after else []
        self.held: list[Passage] = []  # Found, but already in the caller's prompt.
        self.retrievals = list(task.after.retrievals) if task.after else []
        self.confidences: list[Confidence] = []
        self.num_hops = max((retrieval.hop for retrieval in self.retrievals), default=0)
        self.is_stuck = False
        self.fallback: Reply | None = None  # A finished draft, in case a limit cuts its rewrite short.

    @property
    def shown(self) -> list[Source]:
        return [source for source in self.sources if not source.set_aside]

    def run(self) -> Program[Reply]:
        if not self.sources and (refused := (yield from self.search_first())):
            return refused
        stops = self.options.stops if self.task.stops is None else self.task.stops
        cache, trims = None, self.task.stops is None and self.options.answer_style == "short"
        with ExitStack() as stack:
            while True:
                prompt, kept = self.branch.fit(self.shown, self.max_tokens, self.task.note)
                self.sources = [source for source in self.sources if source.set_aside or source in kept]
                sequence = self.branch.sequence(
                    prompt,
                    self.max_tokens,
                    Transcript(self.job.codec, stops, self.task.hidden_chars, trims),
                    self.lead,
                    num_fresh=sum(0 < source.hop == self.num_hops for source in self.shown),
                    observes=bool(self.policy or self.options.scaler_policy),
                    pooling=self._pooling(),
                    steer=self.task.steer,
                    constrain=self.grammar.start(len(self.job.opening)) if self.grammar else None,
                    cache=cache,
                )
                stack.enter_context(self.branch.holding(sequence))
                read = list(self.sources)
                rollback = yield from self._write(sequence, prompt)
                if rollback is None:
                    reply = self._reply(sequence, prompt, read)
                    if reply.is_whole or self.fallback is None:
                        return reply
                    self.job.warn(
                        "A limit left no room to use the last passages found; an earlier draft stands."
                    )
                    return self.fallback
                if self.branch.is_limited and sequence.finish_reason == "stop":
                    self.fallback = self._reply(sequence, prompt, read)
                self.lead = sequence.tokens[len(sequence.prompt) : rollback]
                self.confidences += sequence.confidences[: rollback - sequence.num_given]
                cache, sequence.cache = sequence.cache, None

    def search_first(self) -> Program[Reply | None]:
        """Returns a refusal if there is nothing to answer from."""
        library, conversation, policy = self.job.library, self.job.conversation, self.policy
        if library is None or policy is None or (isinstance(policy, Adaptive) and not policy.search_first):
            return None
        limit, self.retrievals = self.options.max_passages, []
        limit = max(limit // 2, 1) if isinstance(policy, Adaptive) else limit
        found = first_passages(library, conversation, limit)
        if library.reranks and all(passage.score < self.options.min_relevance for passage in found):
            found, self.is_stuck = [], True
        self.held = [passage for passage in found if conversation.holds(passage)]
        yield from self._read(self._fitting(self._unread(found)), Retrieval(conversation.query, 0, "initial"))
        if not found and conversation.brings_context:
            self.job.warn("The documents contain nothing relevant; the answer rests on the prompt alone.")
        if found or conversation.brings_context or self.options.min_relevance == 0:
            return None
        self.job.reader = replace(self.job.reader, starts_thinking=False)  # These words are ours.
        return Reply(NO_EVIDENCE, "no_evidence", retrievals=self.retrievals)

    def _pooling(self) -> float | None:
        return getattr(self.policy.query, "pooling", None) if isinstance(self.policy, Adaptive) else None

    def _room(self) -> int:
        """How many passages the next hop may bring; 0 once there will be none."""
        policy = self.policy
        if not isinstance(policy, Adaptive) or self.is_stuck or self.num_hops >= policy.max_hops:
            return 0
        room = min(policy.passages_per_hop, self.options.max_passages - len(self.sources))
        return room if self.task.may_hop else 0

    def _write(self, sequence: TokenSequence, prompt: Prompt) -> Program[int | None]:
        """Write to the end, or return the position to roll back to, now that more has been read."""
        start = len(sequence.tokens)
        while self._room() > 0 and sequence.finish_reason is None:
            yield from self.branch.decode(sequence, until=span_end(start))
            end = len(sequence.tokens) - (sequence.finish_reason is None)
            if end == start or not self._can_afford_rewrite(end - start):
                break
            span = yield from self._close(sequence, prompt, start, end)
            if span is None:
                break
            assert isinstance(self.policy, Adaptive)
            signal = next(filter(None, (trigger.check(span) for trigger in self.policy.triggers)), None)
            if signal is not None and (yield from self._hop(span, signal)):
                return signal.position if signal.keeps_lead else start
            if self.fallback is None:
                yield from self.branch.show(sequence, span.committed_text + span.text)
            start = end
        if sequence.finish_reason is None:
            yield from self.branch.decode(sequence, until=(lambda _: False) if self.fallback else None)
        return None

    def _can_afford_rewrite(self, num_tokens: int) -> bool:
        return not self.branch.is_spent and self.branch.budget.remaining >= num_tokens

    def _close(self, sequence: TokenSequence, prompt: Prompt, start: int, end: int) -> Program[Span | None]:
        """The span, with a query after its last word: else a one-word answer would receive no attention."""
        span = Span(self.branch, sequence, prompt, [*self.held, *self.shown], start, end, self.num_hops)
        needed = min(max((word.positions.stop for word in span.words), default=start) + 1, end)
        if sequence.finish_reason == "length" and len(span.cache.tokens) > start + 1:
            return span  # Its last word was cut off, and is not worth a step.
        if len(span.cache.tokens) < needed:
            yield from self.branch.decode(sequence, until=lambda _: True)
        return span if len(span.cache.tokens) >= needed else None

    def _hop(self, span: Span, signal: Signal) -> Program[bool]:
        """Whether it found anything new."""
        assert isinstance(self.policy, Adaptive) and self.job.library is not None
        room = self._room()
        anchor = replace(signal, position=min(signal.position, len(span.cache.tokens) - 1))
        query, found, needless = Finding(
            *(yield from self.policy.query.search(span, anchor, self.job.library, room))
        )
        if any(retrieval.query == query and retrieval.hop for retrieval in self.retrievals):
            self.is_stuck = True
            return False
        self.num_hops += 1
        new = self._fitting(self._unread(found)[:room])
        # A few words rest on one chain of facts, and a small model is easily led off it. A longer answer may
        # draw on everything, and so may what a scaler has already worked out.
        if new and self.options.answer_style == "short" and not self.task.note and not self.lead:
            self.sources = [replace(s, set_aside=s.set_aside or s.id in needless) for s in self.sources]
        trace = Retrieval(
            query,
            self.num_hops,
            signal.reason,
            signal.word,
            signal.score,
            signal.threshold,
            signal.load,
            span.text,
        )
        yield from self._read(new, trace)
        return bool(new)

    def _unread(self, passages: Sequence[Passage]) -> list[Passage]:
        return [p for p in _distinct(passages, self.sources) if not self.job.conversation.holds(p)]

    def _fitting(self, new: list[Passage]) -> list[Passage]:
        """Those that the context has room for. One that is too long does not keep out the next."""

        def fit(passages: list[Passage]) -> bool:
            wanted = [*self.shown, *passages]
            return self.branch.fit(wanted, len(self.lead) + self.max_tokens, self.task.note)[1] == wanted

        if fit(new):
            return new
        kept: list[Passage] = []
        for passage in new:
            kept += [passage] * fit([*kept, passage])
        return kept

    def _read(self, passages: Sequence[Passage], retrieval: Retrieval) -> Program[None]:
        for passage in passages:
            source, number = Source(**vars(passage)), len(self.sources) + 1
            self.sources.append(
                replace(source, hop=retrieval.hop, number=number, cited=False, set_aside=False)
            )
        self.retrievals.append(replace(retrieval, passage_ids=tuple(passage.id for passage in passages)))
        if self.branch.streams:
            yield self.retrievals[-1].as_event(self.sources)

    def _reply(self, sequence: TokenSequence, prompt: Prompt, read: list[Source]) -> Reply:
        text = sequence.text[self.task.hidden_chars :]
        shown = [source for source in read if not source.set_aside]
        cited, support = find_support(
            self.job.reader.read(text).text,
            self.job.conversation.query,
            shown,
            lambda: _attention_shares(sequence, prompt),
        )
        numbers, confidences = (
            {shown[index].number for index in cited},
            self.confidences + sequence.confidences,
        )
        return Reply(
            text,
            sequence.finish_reason or "stop",
            [replace(source, cited=source.number in numbers) for source in read],
            list(self.retrievals),
            len(sequence.prompt),
            sequence.num_output,
            confidences,
            support,
            _tokens(sequence, confidences, self.task.hidden_chars),
        )


def _tokens(sequence: TokenSequence, confidences: list[Confidence], hidden_chars: int) -> list[Token]:
    """`confidences` are those of the last tokens. The bytes of a split character count as one token."""
    assert sequence.transcript is not None
    ends = [max(end - hidden_chars, 0) for end in [0, *sequence.transcript.ends]][-len(confidences) - 1 :]
    tokens, probability = [], 1.0
    for (start, end), confidence in zip(pairwise(ends), confidences, strict=True):
        probability *= confidence.probability
        if end > start:
            tokens.append(Token(start, end, probability))
            probability = 1.0
    return tokens


def _distinct(passages: Sequence[Passage], read: Sequence[Passage] = ()) -> list[Passage]:
    """Without repeats: by id, and by text, since two files can hold the same paragraph."""
    seen = {key for passage in read for key in (passage.id, passage.titled_text)}
    distinct = []
    for passage in passages:
        if not seen & {passage.id, passage.titled_text}:
            distinct.append(passage)
            seen |= {passage.id, passage.titled_text}
    return distinct


def _attention_shares(sequence: TokenSequence, prompt: Prompt) -> list[float]:
    """The attention that each passage received as the answer ended, in the middle layers."""
    cache = sequence.cache
    if cache is None or not cache.queries:
        return [0.0] * len(prompt.passage_ranges)
    end, num_layers = len(cache.tokens), cache.geometry.num_layers
    start = max(end - min(len(cache.queries), _CITATION_QUERIES), min(sequence.num_given - 1, end - 1))
    queries = tap.recent_queries(cache, start, end)
    layers = range(num_layers // 2, max(3 * num_layers // 4, num_layers // 2 + 1))
    received = sum(tap.position_rows(cache, layer, queries[layer], start).sum((0, 1)) for layer in layers)
    return [float(received[slice(*prompt.token_range(chars))].sum()) for chars in prompt.passage_ranges]  # type: ignore[index]
