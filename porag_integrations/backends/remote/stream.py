"""From a server's chunks to tokens, each with its confidence."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...engine.sampling import Confidence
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


class ChunkReader:
    """`lead` is the text that the server was asked to go on from."""

    def __init__(self, lead: str, opens_new_turn: bool) -> None:
        self._lead, self._needs_space = lead, opens_new_turn and bool(lead[-1:].strip())
        self._held: list[Piece] | None = [] if lead else None
        self._is_thinking = False

    def read(self, choice: Any) -> list[Piece]:
        pieces = list(self._pieces(choice))
        if self._held is None:
            return pieces
        # Some servers send the lead back first. What may be its echo is held until that is known.
        self._held += pieces
        text = "".join(piece for piece, _ in self._held)
        if self._lead.startswith(text) and choice.finish_reason is None:
            return []
        held, self._held = self._held, None
        if text.startswith(self._lead):
            return list(_after(held, len(self._lead)))
        if self._needs_space and text[:1].isalnum():
            held[0] = (f" {held[0][0]}", held[0][1])
        return held

    def _pieces(self, choice: Any) -> Iterator[Piece]:
        delta = choice.delta
        thought = getattr(delta, "reasoning_content", None) or getattr(delta, "reasoning", None)
        if thought:  # The server has taken the tags off, and the layers above know thinking by them.
            yield thought if self._is_thinking else f"<think>{thought}", UNKNOWN
            self._is_thinking = True
        if not (text := getattr(delta, "content", None)):
            return
        if self._is_thinking:
            yield "</think>", UNKNOWN
            self._is_thinking = False
        entries = getattr(choice.logprobs, "content", None) or []
        if "".join(entry.token for entry in entries) == text:
            yield from ((entry.token, _reported(entry)) for entry in entries if entry.token)
        else:  # No probabilities, or a character that was split between tokens.
            worst = min(map(_reported, entries), key=lambda found: found.probability, default=UNKNOWN)
            yield from ((word, worst) for word in re.findall(r"\s*\S+|\s+", text))


def _after(pieces: list[Piece], num_chars: int) -> Iterator[Piece]:
    for text, confidence in pieces:
        if rest := text[max(num_chars, 0) :]:
            yield rest, confidence
        num_chars -= len(text)
