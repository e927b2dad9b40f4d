"""From a server's chunks to its thinking and its answer's tokens, each with its confidence."""

import math
import re
from dataclasses import dataclass
from typing import Any

from ...engine.sampling import Confidence
from ...text.thinking import THINK, THOUGHT, answer_start, before_partial
from .codec import token_of

Piece = tuple[str, Confidence]


@dataclass(frozen=True)
class Reported(Confidence):
    """What a server says of a token. The entropy is that of the `likeliest` tokens alone."""

    likeliest: tuple[tuple[int, float], ...] = ()


UNKNOWN = Reported(1.0, 0.0, 1.0)


def _reported(entry: Any) -> Reported:
    others = sorted(entry.top_logprobs or [entry], key=lambda other: -other.logprob)
    chances = [math.exp(other.logprob) for other in others]
    entropy = -sum(chance * other.logprob for chance, other in zip(chances, others, strict=True))
    likeliest = tuple((token_of(other.token), chance) for other, chance in zip(others, chances, strict=True))
    return Reported(math.exp(entry.logprob), entropy, chances[0] - sum(chances[1:2]), likeliest)


def reasoning_in(choice: Any) -> str:
    return getattr(choice.delta, "reasoning_content", None) or getattr(choice.delta, "reasoning", None) or ""


def pieces_in(choice: Any) -> list[Piece]:
    if not (text := getattr(choice.delta, "content", None)):
        return []
    entries = getattr(choice.logprobs, "content", None) or []
    # The entries may begin with tokens that a reasoning parser has taken out of the text.
    if (spelled := "".join(entry.token for entry in entries)).endswith(text):
        return _after([(entry.token, _reported(entry)) for entry in entries], len(spelled) - len(text))
    # No probabilities, or a character that was split between tokens.
    worst = min(map(_reported, entries), key=lambda found: found.probability, default=UNKNOWN)
    return [(word, worst) for word in re.findall(r"\s*\S+|\s+", text)]


class ThoughtFilter:
    """Lets the answer through, and keeps the thinking before it. The template may have opened the tag."""

    def __init__(self, starts_thinking: bool) -> None:
        self.thought = ""
        self._starts_thinking = starts_thinking
        self._held: list[Piece] | None = []  # None once the answer has begun.

    @property
    def has_answer(self) -> bool:
        return self._held is None

    def read(self, reasoning: str, pieces: list[Piece], finish_reason: str | None) -> list[Piece]:
        if reasoning:  # So the server tells the two apart itself.
            self.thought += reasoning
            self._starts_thinking = False
        if self._held is None:
            return pieces
        self._held += pieces
        text = _joined(self._held)
        if self._starts_thinking and finish_reason == "stop" and THOUGHT not in text:
            self._starts_thinking, self.thought = False, ""  # This time it answered at once.
        if THINK.startswith(text.lstrip()) and finish_reason is None:
            return []
        if start := answer_start(text, self._starts_thinking):
            self.thought = before_partial(text.partition(THOUGHT)[0], THOUGHT).lstrip().removeprefix(THINK)
        elif self.thought:
            start = len(text) - len(text.lstrip())
        if answer := _after(self._held, start):
            self._held = None
        return answer


class EchoFilter:
    """Some servers first send back `lead`, the text that they were asked to go on from."""

    def __init__(self, lead: str, opens_new_turn: bool) -> None:
        self._lead, self._needs_space = lead, opens_new_turn and bool(lead[-1:].strip())
        self._held: list[Piece] | None = [] if lead else None  # What may be the echo, until that is known.

    def read(self, pieces: list[Piece], finish_reason: str | None) -> list[Piece]:
        if self._held is None:
            return pieces
        self._held += pieces
        text = _joined(self._held)
        if self._lead.startswith(text) and finish_reason is None:
            return []
        held, self._held = self._held, None
        if text.startswith(self._lead):
            return _after(held, len(self._lead))
        if self._needs_space and text[:1].isalnum():
            held[0] = (f" {held[0][0]}", held[0][1])
        return held


def _joined(pieces: list[Piece]) -> str:
    return "".join(text for text, _ in pieces)


def _after(pieces: list[Piece], num_chars: int) -> list[Piece]:
    kept = []
    for text, confidence in pieces:
        if rest := text[max(num_chars, 0) :]:
            kept.append((rest, confidence))
        num_chars -= len(text)
    return kept
