"""The answering program, ATLAS: search, draft a sentence, and if a trigger fires, search and redraft."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

from ..atlas import Adaptive, Finding, Signal, Span
from ..atlas.span import span_end
from ..backends import Confidence, Generation
from ..checking.claims import admits_ignorance
from ..checking.ledger import Ledger, only_supported
from ..checking.support import find_support
from ..errors import PoragError
from ..prompts.reply_parts import END_OF_THINKING
from ..results import Retrieval, Token
from ..runtime.branch import Branch
from ..runtime.program import Program
from ..runtime.reply import Reply, Task
from ..text.codec import Transcript
from ..text.language import is_english
from ..text.words import terms
from .plan import Plan
from .reading import NO_ANSWER, Reading, refusal

_MIN_LOOP_TERMS = 3  # A shorter sentence may well come twice.
_ANSWER_AFTER_THINKING = 256
_CITATION_TOKENS = 16  # The attention of an answer's last tokens settles ties between passages.


def write(plan: Plan, branch: Branch, task: Task) -> Program[Reply]:
    reading = Reading(plan, branch, task)
    if refused := (yield from reading.search_first()):
        return refused
    return (yield from _Writer(plan, branch, task, reading).run())


@dataclass(frozen=True)
class _Replaced:
    """A checked draft that is being written again, and comes back if the new one is worse supported."""

    score: float
    tokens: list[int]
    confidences: list[Confidence]
    reply: Reply | None  # If the answer ended with it.


class _Writer:
    """Each hop changes the prompt, so it ends one generation and starts another, with the text so far."""

    generation: Generation

    def __init__(self, plan: Plan, branch: Branch, task: Task, reading: Reading) -> None:
        self.plan, self.branch, self.job, self.task, self.reading = plan, branch, branch.job, task, reading
        self.grammar = None if task.is_working else self.job.grammar
        if self.grammar is not None and task.lead:
            raise PoragError("This scaler picks an answer's first tokens, so JSON cannot be enforced on it.")
        if task.steer is not None and "logits" in self.job.backend.lacks:
            raise PoragError("This scaler needs logits, which a server does not give.")
        self.kept_tokens = list(task.lead if self.grammar is None else self.job.opening)
        self.kept_confidences: list[Confidence] = []
        self.fallback: Reply | None = None  # A finished draft, in case a limit cuts its rewrite short.
        self.replaced: _Replaced | None = None
        self._num_settled_chars = 0  # Of what was said before the replaced draft.
        if plan.thinking is False and self.job.reader.starts_thinking and not self.kept_tokens:
            self._stop_thinking([])
        self.ledger = None
        if self.job.judge is not None and not task.is_working and self.grammar is None:
            self.ledger = Ledger(self.job.judge, self.job.conversation.question)

    def run(self) -> Program[Reply]:
        previous, reply = None, None
        with ExitStack() as generations:
            while reply is None:
                self._order()
                self.generation = generations.enter_context(self.branch.started(self.order, previous))
                self.read = list(self.reading.sources)
                reply = yield from self._write_until_hop()
                previous = self.generation
                if reply is not None and self._has_only_thought(reply):
                    self._stop_thinking(previous.tokens[len(previous.prompt) :])
                    reply = None
        if self.fallback is not None and not reply.is_whole:
            self.job.warn("A limit left no room to use the last passages found; an earlier draft stands.")
            return self.fallback
        return reply

    def _has_only_thought(self, reply: Reply) -> bool:
        """Whether thinking took all the tokens, where the caller set no limit that forbids more."""
        is_open = self.plan.max_new_tokens is None and not self.task.is_working
        has_room = len(self.generation.tokens) + _ANSWER_AFTER_THINKING < self.job.backend.context_length
        return (
            is_open
            and has_room
            and reply.finish_reason == "length"
            and self.job.reader.is_thinking(reply.text)
        )

    def _stop_thinking(self, thought: list[int]) -> None:
        self.kept_tokens = [*thought, *self.job.backend.codec.encode(END_OF_THINKING)]
        self.kept_confidences = []
        if thought:
            self.reading.answer_tokens = len(self.kept_tokens) + _ANSWER_AFTER_THINKING
            self.job.warn("The model's thinking was cut short, to leave room for its answer.")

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

    def _write_until_hop(self) -> Program[Reply | None]:
        """Write to the end and return the reply; or roll back and return None, having read more."""
        generation, policy = self.generation, self.plan.retrieval_policy
        start = len(generation.tokens)
        while self._holds_sentences() and generation.finish_reason is None:
            span = yield from self._draft(start)
            if span is None:
                break
            self._check(span)
            replaced, self.replaced = self.replaced, None
            if replaced is not None and _score(span) < replaced.score:
                return self._restore(replaced)
            if ending := self._early_end(span):
                return ending
            signal = (
                policy.first_signal(span)
                if isinstance(policy, Adaptive) and self._may_redraft(policy)
                else None
            )
            if signal is not None and (yield from self._hop(span, signal)):
                self._give_up(span, signal.position if signal.keeps_lead else span.start)
                return None
            if self.fallback is None:
                yield from self._show(span.committed_text + span.text)
            start = span.end
        if self.replaced is not None and self.replaced.reply is not None:  # The rewrite came to nothing.
            return self._restore(self.replaced)
        if generation.finish_reason is None:
            # Nothing is streamed unchecked under "strict", nor while an earlier draft may still come back.
            is_silent = self.fallback is not None or self.plan.grounding == "strict"
            yield from self.branch.decode(
                self.order, generation, until=(lambda _: False) if is_silent else None
            )
        return self._reply()

    def _holds_sentences(self) -> bool:
        """Whether each sentence is looked at before it is shown."""
        policy = self.plan.retrieval_policy
        if self.ledger is not None:
            return isinstance(policy, Adaptive) or self.plan.grounding == "strict"
        return isinstance(policy, Adaptive) and self._may_redraft(policy) and self._room(policy) > 0

    def _may_redraft(self, policy: Adaptive) -> bool:
        if self.job.conversation.is_small_talk:
            return False
        if self.grammar is not None and "logits" in self.job.backend.lacks:
            return False  # A server cannot hold half-written JSON to its schema.
        return self.task.may_hop and self.reading.num_redrafts < policy.max_hops

    def _room(self, policy: Adaptive) -> int:
        """How many passages the next hop may bring."""
        if self.reading.is_stuck:
            return 0
        return min(policy.passages_per_hop, self.plan.passage_limit - len(self.reading.sources))

    def _said(self, text: str, is_whole: bool = False) -> str:
        """What a reply says to the user: no thinking, and no tool calls."""
        return self.job.reader.read(text[self.task.hidden_chars :], is_whole).text

    def _check(self, span: Span) -> None:
        if self.ledger is None:
            return
        is_whole = self.generation.finish_reason is not None
        said = self._said(span.committed_text + span.text, is_whole)
        claims = self.ledger.claims(said, self.reading.evidence, is_whole)
        if self.ledger.has_gaps:
            span.claims = None if is_english(said) else []  # Another language is no reason to hop.
            return
        span.claims = [claim for claim in claims if claim.end > len(self._said(span.committed_text))]
        span.is_rewrite = self.replaced is not None
        if span.claims == claims and self.reading.need <= 0.5:  # The reader cannot join two passages.
            span.reader_answer = self.reading.answerability

    def _early_end(self, span: Span) -> Reply | None:
        """An answer ends where it starts to loop. One that opens by admitting ignorance is a refusal."""
        if self.ledger is None:
            return None
        before, now = self._said(span.committed_text), self._said(span.committed_text + span.text)
        sentence = now[len(before) :].strip()
        if len(terms(sentence)) >= _MIN_LOOP_TERMS and sentence in before:
            return self._reply(len(span.committed_text))
        if not span.committed_text.strip() and admits_ignorance(sentence) and self.reading.may_refuse:
            return refusal(NO_ANSWER, self.reading.sources, self.reading.retrievals)
        return None

    def _show(self, text: str) -> Program[None]:
        if self.plan.grounding == "strict" and self.ledger is not None:
            parts = self.job.reader.read(text, is_whole=False)
            claims = self.ledger.claims(parts.text, self.reading.evidence, is_whole=False)
            text = text[: parts.start] + only_supported(parts.text, claims, is_whole=False)[0]
        return self.branch.show(self.order.transcript.settled(text))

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

    def _hop(self, span: Span, signal: Signal) -> Program[bool]:
        """Search again, or remind the model of what it has read. Returns whether there is anything new."""
        reading, policy = self.reading, self.plan.retrieval_policy
        assert self.job.library is not None and isinstance(policy, Adaptive)
        cause = (signal.reason, signal.word, signal.score, signal.threshold, signal.load)
        if signal.reminder:
            reading.reminder = signal.reminder
            yield from reading.add(
                [], Retrieval(signal.reminder, reading.num_hops + 1, *cause, draft=span.text)
            )
            return True
        if (room := self._room(policy)) <= 0:
            return False
        anchor = replace(signal, position=min(signal.position, self.generation.num_seen - 1))
        finding = Finding(*(yield from policy.query.search(span, anchor, self.job.library, room)))
        if any(earlier.draft and earlier.query == finding.query for earlier in reading.retrievals):
            reading.is_stuck = True
            return False
        new = reading.fitting(reading.unread(finding.passages)[:room], len(self.kept_tokens))
        # A few words rest on one chain of facts, and a small model is easily led off it. A longer answer may
        # draw on everything, and so may what a scaler has already worked out.
        if new and self.plan.answer_style == "short" and not self.task.note and not self.kept_tokens:
            reading.set_aside(finding.needless)
        yield from reading.add(new, Retrieval(finding.query, reading.num_hops + 1, *cause, draft=span.text))
        return bool(new)

    def _give_up(self, span: Span, position: int) -> None:
        """Roll back to `position`, and remember the draft in case its rewrite is worse or is cut short."""
        generation = self.generation
        finished = self._reply() if generation.finish_reason == "stop" else None
        if self.branch.is_limited and finished:
            self.fallback = finished
        if span.claims and position == span.start:
            self.replaced = _Replaced(_score(span), *self._up_to(span.end), finished)
        self.kept_tokens, self.kept_confidences = self._up_to(position)
        if self.ledger is not None:
            self.ledger.forget_after(len(self._said(span.committed_text)))
            self._num_settled_chars = len(self._said(span.committed_text))

    def _up_to(self, position: int) -> tuple[list[int], list[Confidence]]:
        generation = self.generation
        confidences = self.kept_confidences + generation.confidences[: position - generation.num_given]
        return generation.tokens[len(generation.prompt) : position], confidences

    def _restore(self, replaced: _Replaced) -> Reply | None:
        assert self.ledger is not None
        self.ledger.forget_after(self._num_settled_chars)
        if replaced.reply is None:
            self.kept_tokens, self.kept_confidences = replaced.tokens, replaced.confidences
            return None
        later = [replace(source, cited=False) for source in self.read[len(replaced.reply.sources) :]]
        sources = [*replaced.reply.sources, *later]
        return replace(replaced.reply, sources=sources, retrievals=list(self.reading.retrievals))

    def _reply(self, num_chars: int | None = None) -> Reply:
        """The reply so far, or its first `num_chars`."""
        generation = self.generation
        text, said = (
            generation.text[self.task.hidden_chars : num_chars],
            self._said(generation.text[:num_chars], True),
        )
        shown = [source for source in self.read if not source.set_aside]
        evidence = [*shown, *self.reading.held, *self.job.conversation.own_passages]
        claims = self.ledger.claims(said, evidence) if self.ledger else []
        finish_reason = (generation.finish_reason if num_chars is None else None) or "stop"
        if self.ledger is None or self.ledger.has_gaps:
            places, support = find_support(said, self.job.conversation.query, shown, self._attention_shares)
            cited = {shown[place].id for place in places}
        else:
            cited = {quote.passage_id for claim in claims if claim.is_supported for quote in claim.quotes}
            support = min((claim.score for claim in claims), default=0.0)
            if not claims and admits_ignorance(said) and self.reading.may_refuse:
                finish_reason = "no_evidence"
        confidences = self.kept_confidences + generation.confidences
        tokens = _tokens(generation.char_ends, confidences, self.task.hidden_chars)
        return Reply(
            text=text,
            finish_reason=finish_reason,
            sources=[replace(source, cited=source.id in cited) for source in self.read],
            retrievals=list(self.reading.retrievals),
            prompt_tokens=generation.num_prompt_tokens,
            completion_tokens=generation.num_completion_tokens,
            thought=generation.thought,
            confidences=confidences,
            support=support,
            tokens=[token for token in tokens if token.start < len(text)],
            claims=claims,
        )

    def _attention_shares(self) -> list[float]:
        """The attention that each passage received as the answer ended, in the middle layers."""
        generation, num_layers = self.generation, self.job.backend.num_layers
        end = generation.num_seen
        if end < generation.num_given or "attention" in self.job.backend.lacks:
            return [0.0] * len(self.prompt.passage_ranges)
        start = max(end - _CITATION_TOKENS, generation.num_given - 1)
        layers = range(num_layers // 2, max(3 * num_layers // 4, num_layers // 2 + 1))
        rows = [generation.attention(layer, start, end).sum((0, 1)) for layer in layers]
        places = [slice(*self.prompt.token_range(chars)) for chars in self.prompt.passage_ranges]
        return [sum(float(row[place].sum()) for row in rows) for place in places]


def _score(span: Span) -> float:
    """Of its worst claim. Two supported drafts tie, and the one written with more in view wins."""
    return min((1.0 if claim.is_supported else claim.score for claim in span.claims or ()), default=1.0)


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
