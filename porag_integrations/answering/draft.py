"""The reply so far. To undo, `keep` its start and `begin` again: the model's cache is handed on."""

import re
from bisect import bisect_right
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise

from ..atlas import Adaptive, Span
from ..atlas.span import span_end
from ..backends import Confidence, Generation
from ..errors import PoragError
from ..prompts.layout import Prompt
from ..prompts.reply_parts import END_OF_THINKING
from ..results import Passage, Token
from ..runtime.branch import Branch
from ..runtime.program import Program
from ..runtime.reply import Task
from ..text.codec import Transcript
from .plan import Plan

_DOCUMENT_LABEL = re.compile(r' *[(\[]?\{"document_id')
_ANSWER_AFTER_THINKING = 256
_CITATION_TOKENS = 16  # The attention of an answer's last tokens settles ties between passages.


@dataclass(frozen=True)
class Kept:
    """The start of a reply. Only the tokens that the model chose have confidences."""

    tokens: list[int]
    confidences: list[Confidence] = field(default_factory=list)


class Manuscript(ExitStack):
    """Each hop changes the prompt, so it ends one generation and starts another. All end with the block."""

    generation: Generation

    def __init__(self, plan: Plan, branch: Branch, task: Task) -> None:
        super().__init__()
        self._plan, self._branch, self._job, self._task = plan, branch, branch.job, task
        self.grammar = None if task.is_working else self._job.grammar
        if self.grammar is not None and task.lead:
            raise PoragError("This scaler picks an answer's first tokens, so JSON cannot be enforced on it.")
        if task.steer is not None and "logits" in self._job.backend.lacks:
            raise PoragError("This scaler needs logits, which a server does not give.")
        self.max_tokens = task.max_tokens or plan.answer_tokens
        self.kept = Kept(list(task.lead if self.grammar is None else self._job.opening))
        if plan.thinking is False and self._job.reader.starts_thinking and not self.kept.tokens:
            self.kept = Kept(self._job.backend.codec.encode(END_OF_THINKING))

    def begin(self, prompt: Prompt) -> None:
        """Go on from what is kept, under this prompt."""
        plan, task, policy = self._plan, self._task, self._plan.retrieval_policy
        stops = plan.stops if task.stops is None else task.stops
        trims = plan.answer_style == "short" and not task.is_working
        self.prompt = prompt
        self.order = self._branch.order(
            prompt,
            self.max_tokens,
            Transcript(self._job.backend.codec, stops, task.hidden_chars, trims),
            self.kept.tokens,
            observes=bool(policy or plan.scaler),
            pooling=getattr(policy.query, "pooling", None) if isinstance(policy, Adaptive) else None,
            steer=task.steer,
            grammar=self.grammar,
            num_free=len(self._job.opening),
        )
        self.generation = self.enter_context(self._branch.started(self.order, vars(self).get("generation")))

    def keep(self, position: int) -> Kept:
        generation = self.generation
        confidences = self.kept.confidences + generation.confidences[: position - generation.num_given]
        return Kept(generation.tokens[len(generation.prompt) : position], confidences)

    def next_span(self, start: int, passages: list[Passage], hop: int) -> Program[Span | None]:
        """The next sentence; None if there is none, or the time is up."""
        branch, generation = self._branch, self.generation
        yield from branch.decode(self.order, generation, until=span_end(start))
        end = len(generation.tokens)
        if generation.finish_reason is None:
            end -= 1  # The newest token begins the next sentence.
        if end == start or branch.is_spent:
            return None
        span = Span(branch, generation, self.prompt, passages, start, end, hop)
        if generation.finish_reason == "length" and generation.num_seen > start + 1:
            return span  # Its last word was cut off, so no trigger needs to see it.
        # A word receives attention only from later tokens, so the one after the last word must be read too.
        last_word_end = max((word.positions.stop for word in span.words), default=start)
        needed = min(last_word_end + 1, end)
        if generation.num_seen < needed:
            yield from branch.decode(self.order, generation, until=lambda _: True)
        return span if generation.num_seen >= needed else None

    def write_to_end(self, streams: bool) -> Program[None]:
        if self.generation.finish_reason is None:
            yield from self._branch.decode(self.order, self.generation, None if streams else lambda _: False)

    def cut_thinking_short(self) -> bool:
        """If thinking took all the tokens, and the caller set no limit, keep it and make room to answer."""
        generation, job = self.generation, self._job
        is_open = self._plan.max_new_tokens is None and not self._task.is_working
        has_room = len(generation.tokens) + _ANSWER_AFTER_THINKING < job.backend.context_length
        has_only_thought = generation.finish_reason == "length" and job.reader.is_thinking(generation.text)
        if not (is_open and has_room and has_only_thought):
            return False
        thought = generation.tokens[len(generation.prompt) :]
        self.kept = Kept([*thought, *job.backend.codec.encode(END_OF_THINKING)])
        self.max_tokens = len(self.kept.tokens) + _ANSWER_AFTER_THINKING
        job.warn("The model's thinking was cut short, to leave room for its answer.")
        return True

    def cut_document_label(self, span: Span) -> bool:
        """Granite may close a sentence with its template's label of a passage. If so, keep what precedes."""
        label = _DOCUMENT_LABEL.search(span.text)
        texts = [self._job.conversation.text, *(passage.text for passage in span.passages)]
        if label is None or self._job.conversation.has_format or any("document_id" in text for text in texts):
            return False
        before = span.committed_text + span.text[: label.start()]
        kept = self.keep(len(span.generation.prompt) + bisect_right(span.generation.char_ends, len(before)))
        ending = self._job.backend.codec.encode("\n" if before.endswith((".", "\n")) else ".")
        self.kept = Kept(kept.tokens + ending, kept.confidences + [Confidence(1.0, 0.0, 1.0)] * len(ending))
        return True

    def said(self, text: str, is_whole: bool = False) -> str:
        """What a reply says to the user: no thinking, and no tool calls."""
        return self._job.reader.read(text[self._task.hidden_chars :], is_whole).text

    @property
    def confidences(self) -> list[Confidence]:
        return self.kept.confidences + self.generation.confidences

    def tokens(self) -> list[Token]:
        """Those that the model chose. The bytes of a split character count as one."""
        ends = [max(end - self._task.hidden_chars, 0) for end in [0, *self.generation.char_ends]]
        tokens, probability, confidences = [], 1.0, self.confidences
        for (start, end), confidence in zip(
            pairwise(ends[-len(confidences) - 1 :]), confidences, strict=True
        ):
            probability *= confidence.probability
            if end > start:
                tokens.append(Token(start, end, probability))
                probability = 1.0
        return tokens

    def attention_shares(self) -> list[float]:
        """The attention that each passage received as the answer ended, in the middle layers."""
        generation, num_layers = self.generation, self._job.backend.num_layers
        end = generation.num_seen
        if end < generation.num_given or "attention" in self._job.backend.lacks:
            return [0.0] * len(self.prompt.passage_ranges)
        start = max(end - _CITATION_TOKENS, generation.num_given - 1)
        layers = range(num_layers // 2, max(3 * num_layers // 4, num_layers // 2 + 1))
        rows = [generation.attention(layer, start, end).sum((0, 1)) for layer in layers]
        places = [slice(*self.prompt.token_range(chars)) for chars in self.prompt.passage_ranges]
        return [sum(float(row[place].sum()) for row in rows) for place in places]
