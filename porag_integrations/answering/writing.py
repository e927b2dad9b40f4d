"""The answering program, ATLAS: search, draft a sentence, and if a trigger fires, search and redraft."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

from ..atlas import Adaptive, Finding, Signal, Span
from ..atlas.span import span_end
from ..backends import Confidence, Generation
from ..checking.support import find_support
from ..errors import PoragError
from ..results import Retrieval, Source, Token
from ..runtime.branch import Branch
from ..runtime.program import Program
from ..runtime.reply import Reply, Task
from ..text.codec import Transcript
from .plan import Plan
from .reading import Reading

_CITATION_TOKENS = 16  # The attention of an answer's last tokens settles ties between passages.


def write(plan: Plan, branch: Branch, task: Task) -> Program[Reply]:
    reading = Reading(plan, branch, task)
    if refusal := (yield from reading.search_first()):
        return refusal
    return (yield from _Writer(plan, branch, task, reading).run())


class _Writer:
    """Each hop changes the prompt, so it ends one generation and starts another, with the text so far."""

    generation: Generation

    def __init__(self, plan: Plan, branch: Branch, task: Task, reading: Reading) -> None:
        self.plan, self.branch, self.job, self.task, self.reading = plan, branch, branch.job, task, reading
        self.grammar = None if task.is_working else self.job.grammar
        if self.grammar and task.lead:
            raise PoragError("This scaler picks an answer's first tokens, so JSON cannot be enforced on it.")
        self.kept_tokens = list(self.job.opening if self.grammar else task.lead)
        self.kept_confidences: list[Confidence] = []
        self.fallback: Reply | None = None  # A finished draft, in case a limit cuts its rewrite short.

    def run(self) -> Program[Reply]:
        previous = None
        with ExitStack() as generations:
            while True:
                self._order()
                self.generation = generations.enter_context(self.branch.started(self.order, previous))
                read = list(self.reading.sources)
                position = yield from self._write_until_hop()
                if position is None:
                    break
                if self.branch.is_limited and self.generation.finish_reason == "stop":
                    self.fallback = self._reply(read)
                self._roll_back_to(position)
                previous = self.generation
            reply = self._reply(read)
        if self.fallback is not None and not reply.is_whole:
            self.job.warn("A limit left no room to use the last passages found; an earlier draft stands.")
            return self.fallback
        return reply

    def _order(self) -> None:
        task, policy = self.task, self.plan.retrieval_policy
        stops = self.plan.stops if task.stops is None else task.stops
        trims = self.plan.answer_style == "short" and not task.is_working
        self.prompt = self.reading.prompt()
        self.order = self.branch.order(
            self.prompt,
            self.reading.answer_tokens,
            Transcript(self.job.backend.codec, stops, task.hidden_chars, trims),
            self.kept_tokens,
            observes=bool(policy or self.plan.scaler),
            pooling=getattr(policy.query, "pooling", None) if isinstance(policy, Adaptive) else None,
            steer=task.steer,
            grammar=self.grammar,
            num_free=len(self.job.opening),
        )

    def _write_until_hop(self) -> Program[int | None]:
        """Write to the end; or return the position to roll back to, now that more has been read."""
        generation, policy = self.generation, self.plan.retrieval_policy
        start = len(generation.tokens)
        while isinstance(policy, Adaptive) and self._room(policy) > 0 and generation.finish_reason is None:
            span = yield from self._draft(start)
            if span is None:
                break
            signal = policy.first_signal(span)
            if signal is not None and (yield from self._hop(policy, span, signal)):
                return signal.position if signal.keeps_lead else span.start
            if self.fallback is None:
                yield from self.branch.show(self.order.transcript.settled(span.committed_text + span.text))
            start = span.end
        if generation.finish_reason is None:
            # Nothing is streamed while an earlier draft may still take this one's place.
            never = (lambda _: False) if self.fallback else None
            yield from self.branch.decode(self.order, generation, until=never)
        return None

    def _room(self, policy: Adaptive) -> int:
        """How many passages the next hop may bring; 0 once there will be none."""
        if self.reading.is_stuck or self.reading.num_hops >= policy.max_hops or not self.task.may_hop:
            return 0
        return min(policy.passages_per_hop, self.plan.max_passages - len(self.reading.sources))

    def _draft(self, start: int) -> Program[Span | None]:
        """The next sentence; None if there is none, or no budget is left to write it again."""
        branch, generation = self.branch, self.generation
        yield from branch.decode(self.order, generation, until=span_end(start))
        end = len(generation.tokens)
        if generation.finish_reason is None:
            end -= 1  # The newest token begins the next sentence.
        if end == start or branch.is_spent or branch.budget.remaining < end - start:
            return None
        passages = [*self.reading.held, *self.reading.shown]
        span = Span(branch, generation, self.prompt, passages, start, end, self.reading.num_hops)
        if generation.finish_reason == "length" and generation.num_seen > start + 1:
            return span  # Its last word was cut off, so no trigger needs to see it.
        # A word receives attention only from later tokens, so the one after the last word must be read too.
        last_word_end = max((word.positions.stop for word in span.words), default=start)
        needed = min(last_word_end + 1, end)
        if generation.num_seen < needed:
            yield from branch.decode(self.order, generation, until=lambda _: True)
        return span if generation.num_seen >= needed else None

    def _hop(self, policy: Adaptive, span: Span, signal: Signal) -> Program[bool]:
        """Search again. Returns whether that brought anything new."""
        reading, room = self.reading, self._room(policy)
        assert self.job.library is not None
        anchor = replace(signal, position=min(signal.position, self.generation.num_seen - 1))
        finding = Finding(*(yield from policy.query.search(span, anchor, self.job.library, room)))
        if any(earlier.hop > 0 and earlier.query == finding.query for earlier in reading.retrievals):
            reading.is_stuck = True
            return False
        new = reading.fitting(reading.unread(finding.passages)[:room], len(self.kept_tokens))
        # A few words rest on one chain of facts, and a small model is easily led off it. A longer answer may
        # draw on everything, and so may what a scaler has already worked out.
        if new and self.plan.answer_style == "short" and not self.task.note and not self.kept_tokens:
            reading.set_aside(finding.needless)
        cause = (signal.reason, signal.word, signal.score, signal.threshold, signal.load)
        yield from reading.add(new, Retrieval(finding.query, reading.num_hops + 1, *cause, draft=span.text))
        return bool(new)

    def _roll_back_to(self, position: int) -> None:
        generation = self.generation
        self.kept_tokens = generation.tokens[len(generation.prompt) : position]
        self.kept_confidences += generation.confidences[: position - generation.num_given]

    def _reply(self, read: list[Source]) -> Reply:
        generation = self.generation
        text = generation.text[self.task.hidden_chars :]
        shown = [source for source in read if not source.set_aside]
        said = self.job.reader.read(text).text
        cited, support = find_support(said, self.job.conversation.query, shown, self._attention_shares)
        cited_numbers = {shown[index].number for index in cited}
        confidences = self.kept_confidences + generation.confidences
        return Reply(
            text=text,
            finish_reason=generation.finish_reason or "stop",
            sources=[replace(source, cited=source.number in cited_numbers) for source in read],
            retrievals=list(self.reading.retrievals),
            prompt_tokens=len(generation.prompt),
            completion_tokens=generation.num_output,
            confidences=confidences,
            support=support,
            tokens=_tokens(generation.char_ends, confidences, self.task.hidden_chars),
        )

    def _attention_shares(self) -> list[float]:
        """The attention that each passage received as the answer ended, in the middle layers."""
        generation, num_layers = self.generation, self.job.backend.num_layers
        end = generation.num_seen
        if end < generation.num_given:
            return [0.0] * len(self.prompt.passage_ranges)
        start = max(end - _CITATION_TOKENS, generation.num_given - 1)
        layers = range(num_layers // 2, max(3 * num_layers // 4, num_layers // 2 + 1))
        rows = [generation.attention(layer, start, end).sum((0, 1)) for layer in layers]
        places = [slice(*self.prompt.token_range(chars)) for chars in self.prompt.passage_ranges]
        return [sum(float(row[place].sum()) for row in rows) for place in places]


def _tokens(char_ends: list[int], confidences: list[Confidence], hidden_chars: int) -> list[Token]:
    """`confidences` are those of the last tokens. The bytes of a split character count as one token."""
    ends = [max(end - hidden_chars, 0) for end in [0, *char_ends]][-len(confidences) - 1 :]
    tokens, probability = [], 1.0
    for (start, end), confidence in zip(pairwise(ends), confidences, strict=True):
        probability *= confidence.probability
        if end > start:
            tokens.append(Token(start, end, probability))
            probability = 1.0
    return tokens
