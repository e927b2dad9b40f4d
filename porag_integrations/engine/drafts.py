"""What a drafter proposes, and how much of it is worth a step's time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:  # The options import this module, and must not import torch.
    from torch import Tensor

ROOT = -1  # The parent of a draft's first tokens: the last token of the sequence.
MAX_DRAFT_TOKENS = 31


@dataclass
class Guesses:
    """A tree of guessed tokens; parents come before their children. Plain decoding is an empty draft."""

    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    # Each node's chance of being accepted, in falling order. If given, the engine may drop the tail.
    chances: list[float] | None = None

    def add(self, token: int, parent: int) -> int:
        self.tokens.append(token)
        self.parents.append(parent)
        return len(self.tokens) - 1


class Drafting(Protocol):
    """A drafter's state for one sequence."""

    def propose(self, tokens: Sequence[int], max_depth: int) -> Guesses:
        """Guess what follows `tokens`, at most `max_depth` deep. Called before each step."""

    def observe(self, logits: "Tensor") -> None:
        """Receive the logits after each node of the last draft, [nodes,V]."""


@runtime_checkable
class Drafter(Protocol):
    def start(self) -> Drafting:
        """Called once for each sequence, before its first token."""


class StepCosts:
    """The measured time of a decode step by its number of rows, relative to one row."""

    def __init__(self, cost_per_row: float) -> None:
        self._cost_per_row = cost_per_row
        self._corrections: dict[int, float] = {}
        self._unit_seconds: float | None = None

    def __call__(self, num_rows: int) -> float:
        return (1 + self._cost_per_row * (num_rows - 1)) * self._corrections.get(num_rows, 1.0)

    def record(self, num_rows: int, seconds: float) -> None:
        unit = seconds / self(num_rows)
        self._unit_seconds = self._unit_seconds or unit
        # Bounded, because another program can stall any one step.
        surprise = min(max(unit / self._unit_seconds, 0.6), 1.6)
        self._unit_seconds *= surprise**0.2
        # Fading lets a size that once looked bad be tried again.
        self._corrections = {rows: value**0.998 for rows, value in self._corrections.items()}
        self._corrections[num_rows] = self._corrections.get(num_rows, 1.0) * surprise**0.1

    def trim(self, drafts: Sequence[Guesses], num_other_rows: int) -> None:
        """Cut the drafts that give chances, to the most expected tokens per unit of time over the batch."""
        offers = sorted(
            ((chance, owner) for owner, draft in enumerate(drafts) for chance in draft.chances or ()),
            key=lambda offer: -offer[0],
        )
        num_rows = num_other_rows + sum(1 + len(draft.tokens) - len(draft.chances or ()) for draft in drafts)
        expected = float(len(drafts) + num_other_rows)
        best_rate, num_taken = expected / self(num_rows), 0
        for count, (chance, _) in enumerate(offers, 1):
            expected += chance
            if (rate := expected / self(num_rows + count)) > best_rate:
                best_rate, num_taken = rate, count
        for owner, draft in enumerate(drafts):
            if draft.chances is not None:
                size = sum(offer[1] == owner for offer in offers[:num_taken])
                del draft.tokens[size:], draft.parents[size:], draft.chances[size:]
