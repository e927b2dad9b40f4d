"""One sequence's share of a step, and what comes back for it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .cache import KVCache
from .drafts import ROOT, Guesses
from .sequence import Sequence


@dataclass(eq=False)
class Work:
    """Known tokens, then guesses: a draft to verify, or probes whose queries guide an eviction."""

    sequence: Sequence
    cache: KVCache
    known: list[int]
    guesses: Guesses
    samples: bool  # Whether the known tokens reach the end of the sequence, so that a new one follows.
    num_tapped: int  # How many of the last rows' queries are wanted.
    evicts_at: int | None
    gap: int = 0  # Positions skipped between the known tokens and the probes.

    @property
    def tokens(self) -> list[int]:
        return self.known + self.guesses.tokens

    @property
    def num_logits(self) -> int:
        return 1 + len(self.guesses.tokens) if self.samples else 0

    @property
    def is_chain(self) -> bool:
        return all(parent == node - 1 for node, parent in enumerate(self.guesses.parents))

    @cached_property
    def positions(self) -> list[int]:
        start = len(self.cache.tokens)
        positions = list(range(start, start + len(self.known)))
        for parent in self.guesses.parents:
            positions.append(positions[len(self.known) + parent] + 1 + (self.gap if parent == ROOT else 0))
        return positions

    def ancestry(self) -> Tensor:
        """Which of the new tokens each of them sees, [T,T]."""
        size, first = len(self.positions), len(self.known)
        visible = torch.ones(size, size, dtype=torch.bool).tril_()
        if not self.is_chain:
            for row, parent in enumerate(self.guesses.parents, first):
                visible[row] = visible[first + parent]
                visible[row, row] = True
        return visible


@dataclass
class Outcome:
    """The forward pass has also written every row's keys and values after the cache's used slots."""

    logits: Tensor  # [num_logits,V]
    queries: Tensor | None  # [num_tapped,L,H,D]
    hidden: Tensor | None  # [L,T,d]
