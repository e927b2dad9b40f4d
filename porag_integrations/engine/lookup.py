"""Prompt lookup: guess that the text goes on as it did where its last tokens stood before.

Grounded answers mostly quote their passages. The idea is Saxena's prompt lookup decoding; we draft a tree
over several matches, and learn from the sequence how far a match of each length can be trusted.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ..validation import Checked
from .drafts import MAX_DRAFT_TOKENS, ROOT, Guesses

if TYPE_CHECKING:  # The options import this module, and must not import torch.
    from torch import Tensor

# By match length, from 1: a first guess at how often the next token follows the match too.
_PRIOR = (0.25, 0.45, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9)
_PRIOR_WEIGHT = 6
_MAX_MATCHES = 48


@dataclass(frozen=True)
class Lookup(Checked):
    """With `adaptive`, the engine drafts only as many of `max_tokens` as pay for their time."""

    max_tokens: Annotated[int, Field(ge=1, le=MAX_DRAFT_TOKENS)] = 5
    adaptive: bool = False

    def start(self) -> "_LookupState":
        return _LookupState(self)


class _LookupState:
    def __init__(self, policy: Lookup) -> None:
        self._policy = policy
        self._followers: dict[tuple[int, ...], list[int]] = defaultdict(list)  # 1- and 2-grams -> next index
        self._num_indexed = 1
        self._hits = [prior * _PRIOR_WEIGHT for prior in _PRIOR]
        self._trials = [float(_PRIOR_WEIGHT)] * len(_PRIOR)
        self._last_guess: tuple[int, int, int] | None = None  # (where it starts, copied from, match length)

    def observe(self, logits: "Tensor") -> None:
        """Acceptance is read from the tokens instead, which also scores guesses that were never run."""

    def propose(self, tokens: Sequence[int], max_depth: int) -> Guesses:
        self._catch_up(tokens)
        matches = self._matches(tokens)
        self._last_guess = (len(tokens), *max(matches, key=lambda m: (m[1], m[0]))) if matches else None

        draft, chances = Guesses(), list[float]()
        frontier = self._branches(tokens, matches, 1.0, ROOT, 1) if max_depth else []
        heapq.heapify(frontier)
        while frontier and len(chances) < self._policy.max_tokens:
            negated_chance, parent, token, depth, continued = heapq.heappop(frontier)
            node = draft.add(token, parent)
            chances.append(-negated_chance)
            if depth < max_depth:
                for branch in self._branches(tokens, continued, -negated_chance, node, depth + 1):
                    heapq.heappush(frontier, branch)
        draft.chances = chances if self._policy.adaptive else None
        return draft

    def _catch_up(self, tokens: Sequence[int]) -> None:
        if self._last_guess is not None:
            start, source, length = self._last_guess
            for offset in range(len(tokens) - start):
                bucket = min(length + offset, len(_PRIOR)) - 1
                self._trials[bucket] += 1
                if tokens[start + offset] != tokens[source + offset]:
                    break
                self._hits[bucket] += 1
        for index in range(self._num_indexed, len(tokens)):
            self._followers[(tokens[index - 1],)].append(index)
            if index > 1:
                self._followers[tokens[index - 2], tokens[index - 1]].append(index)
        self._num_indexed = len(tokens)

    def _matches(self, tokens: Sequence[int]) -> list[tuple[int, int]]:
        """(index of the token that followed, length of the match) for earlier copies of the ending."""
        found = {i for n in (1, 2) for i in self._followers.get(tuple(tokens[-n:]), [])[-_MAX_MATCHES:]}
        matches = []
        for index in sorted(found):
            length = 1
            while length < min(index, 2 * len(_PRIOR)) and tokens[index - length - 1] == tokens[-length - 1]:
                length += 1
            matches.append((index, length))
        return matches

    def _branches(
        self, tokens: Sequence[int], matches: list[tuple[int, int]], chance: float, parent: int, depth: int
    ) -> list[tuple[float, int, int, int, list[tuple[int, int]]]]:
        """Split a node's chance among the tokens that its matches go on with, longer matches first."""
        groups: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for index, length in matches:
            if index < len(tokens):
                groups[tokens[index]].append((index + 1, length + 1))
        weights = {token: sum(3.0**length for _, length in group) for token, group in groups.items()}
        total = sum(weights.values())
        branches = []
        for token in heapq.nlargest(3, weights, key=weights.__getitem__):
            bucket = min(max(length for _, length in groups[token]) - 1, len(_PRIOR)) - 1
            trust = self._hits[bucket] / self._trials[bucket]
            branches.append(
                (-chance * trust * (weights[token] / total) ** 0.5, parent, token, depth, groups[token])
            )
        return branches
