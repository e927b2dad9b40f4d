"""A drafted sentence that is not committed yet, with everything that triggers and queries may ask of it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ..chat.conversation import Prompt
from ..engine import tap
from ..engine.cache import KVCache
from ..engine.sampling import Confidence
from ..engine.sequence import Sequence
from ..results import Passage
from ..runtime.job import Branch
from ..text.words import Word, ends_sentence, find_words

_SOFT_LIMIT_TOKENS = 48  # From here a span ends with the current word,
_HARD_LIMIT_TOKENS = 64  # and here whatever it is in the middle of.


@dataclass(frozen=True)
class Placed:
    """A word or a name, and the positions of its tokens."""

    word: Word
    positions: range

    @property
    def text(self) -> str:
        return self.word.text


@dataclass(frozen=True)
class Signal:
    """A trigger's reason to search. `position` is the token that the query is built around."""

    reason: str
    word: str
    position: int
    score: float
    threshold: float
    load: float = 0.0
    keeps_lead: bool = False  # Roll back to this word only, not to the start of the span.


def span_end(start: int) -> Callable[[Sequence], bool]:
    """True once the newest token begins the next span. All tokens before it have been run by then."""

    def has_ended(sequence: Sequence) -> bool:
        assert sequence.transcript is not None
        size, ends = len(sequence.tokens) - 1 - start, sequence.transcript.ends
        if size < 1:
            return False
        first = start - len(sequence.prompt)
        text, newest = sequence.text[ends[first - 1] if first else 0 : ends[-2]], sequence.text[ends[-2] :]
        is_long = size >= (_SOFT_LIMIT_TOKENS if newest[:1].isspace() else _HARD_LIMIT_TOKENS)
        return is_long or ends_sentence(text, newest)

    return has_ended


class Span:
    """The tokens at positions `start` to `end`. `passages` holds all that the model can read."""

    def __init__(
        self,
        branch: Branch,
        sequence: Sequence,
        prompt: Prompt,
        passages: list[Passage],
        start: int,
        end: int,
        hop: int,
    ) -> None:
        assert sequence.cache is not None and sequence.transcript is not None
        self.branch = branch
        self.question = branch.job.conversation.query
        self.passages = passages
        self.start, self.end = start, end
        self.cache: KVCache = sequence.cache
        self.prompt = prompt
        self.question_position = prompt.token_range(prompt.question_range)[0]
        self.hop = hop  # How many hops came before it.
        self.is_first = start == sequence.num_given
        self._sequence = sequence
        self._ends = [min(end, len(sequence.text)) for end in sequence.transcript.ends]
        self._first_char, self._last_char = self._char_at(start), self._char_at(end)
        self.text = sequence.text[self._first_char : self._last_char]
        self.committed_text = sequence.text[: self._first_char]

    def confidence(self, position: int) -> Confidence:
        return self._sequence.confidences[position - self._sequence.num_given]

    @cached_property
    def words(self) -> list[Placed]:
        return self.in_answer(find_words, self._first_char)

    def in_answer(self, find: Callable[[str, int, int], list[Word]], first_char: int = 0) -> list[Placed]:
        """What `find` finds in the answer up to the end of this span."""
        offset, placed = len(self._sequence.prompt), []
        for word in find(self._sequence.text, first_char, self._last_char):
            first = bisect_right(self._ends, word.start)
            # The first bytes of a split character write no text, but belong to it.
            first = min(first, bisect_left(self._ends, word.start) + 1) if word.start else 0
            first = max(first, self.start - offset if first_char else 0)
            placed.append(Placed(word, range(offset + first, offset + bisect_left(self._ends, word.end) + 1)))
        return placed

    def in_context(self, find: Callable[[str, int, int], list[Word]]) -> list[Placed]:
        """What `find` finds in the passages, the caller's text and the answer: not in our instructions."""
        read = self.passages[len(self.passages) - len(self.prompt.passage_ranges) :]
        # Headings repeat from passage to passage and lead nowhere.
        bodies = [
            (min(start + len(passage.titled_text) - len(passage.text), end), end)
            for passage, (start, end) in zip(read, self.prompt.passage_ranges, strict=True)
        ]
        placed = [
            Placed(word, range(*self.prompt.token_range((word.start, word.end))))
            for start, end in [*bodies, self.prompt.question_range]
            for word in find(self.prompt.encoded.text, start, end)
        ]
        return [item for item in placed if item.positions] + self.in_answer(find)

    @cached_property
    def queries(self) -> Tensor:
        """[L,H,Q,D]. The span's last token lacks one if nothing came after it and it was never run."""
        return tap.recent_queries(self.cache, self.start, min(self.end, len(self.cache.tokens)))

    def rows(self, layer: int, position: int | None = None) -> Tensor:
        """Attention from the span's tokens, or from one of them, to every position: [H,Q,tokens]."""
        if position is None:
            return tap.position_rows(self.cache, layer, self.queries[layer], self.start)
        return tap.position_rows(
            self.cache, layer, self.queries[layer, :, position - self.start, None], position
        )

    def _char_at(self, position: int) -> int:
        index = position - len(self._sequence.prompt)
        return self._ends[index - 1] if index else 0
