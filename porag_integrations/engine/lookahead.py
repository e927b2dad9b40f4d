"""Lookahead Decoding (Fu, Bailis, Stoica and Zhang, 2024; appendix E of the paper).

One forward pass advances a Jacobi window, whose columns become n-grams in a pool, and verifies the pool's
n-grams that start with the last token. Both branches are one tree: the window's oldest level is a chain, and
each later level hangs below it, column by column.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ..errors import PoragError
from ..validation import Checked, Count
from .drafts import MAX_DRAFT_TOKENS, ROOT, Guesses

if TYPE_CHECKING:  # The options import this module, and must not import torch.
    from torch import Tensor


@dataclass(frozen=True)
class Lookahead(Checked):
    """The method's W, N and G. With `seed_from_prompt`, the pool starts with the prompt's n-grams."""

    window: Count = 3
    ngram: Annotated[int, Field(ge=2)] = 3
    guesses: Count = 3
    seed_from_prompt: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.window + self.guesses) * (self.ngram - 1) > MAX_DRAFT_TOKENS:
            raise PoragError(
                f"Lookahead's (window + guesses) x (ngram - 1) must be at most {MAX_DRAFT_TOKENS}."
            )

    def start(self) -> "_LookaheadState":
        return _LookaheadState(self)


class _LookaheadState:
    def __init__(self, policy: Lookahead) -> None:
        self._policy = policy
        self._levels: list[list[int]] = []  # The last N-1 Jacobi iterates, oldest first.
        self._newest_nodes: list[int] = []
        self._pool: dict[int, list[tuple[int, ...]]] = defaultdict(list)

    def propose(self, tokens: Sequence[int], max_depth: int) -> Guesses:
        policy, draft = self._policy, Guesses()
        if not self._levels:
            self._levels = [[tokens[-1 - column % len(tokens)] for column in range(policy.window)]]
            if policy.seed_from_prompt:
                for start in range(len(tokens) - policy.ngram + 1):
                    self._remember(tokens[start : start + policy.ngram])

        nodes: dict[tuple[int, int], int] = {}
        for guess in reversed(self._pool.get(tokens[-1], [])):
            parent = ROOT
            for token in guess[:max_depth]:
                if (parent, token) not in nodes:
                    nodes[parent, token] = draft.add(token, parent)
                parent = nodes[parent, token]

        self._newest_nodes = []
        if policy.window + len(self._levels) - 1 <= max_depth:
            for token in self._levels[0]:
                self._newest_nodes.append(
                    draft.add(token, self._newest_nodes[-1] if self._newest_nodes else ROOT)
                )
            for level in self._levels[1:]:
                self._newest_nodes = [
                    draft.add(*pair) for pair in zip(level, self._newest_nodes, strict=True)
                ]
        return draft

    def observe(self, logits: "Tensor") -> None:
        if not self._newest_nodes:
            return
        self._levels.append(logits[self._newest_nodes].argmax(-1).tolist())
        if len(self._levels) == self._policy.ngram:
            for column in zip(*self._levels, strict=True):
                self._remember(column)
            del self._levels[0]

    def _remember(self, ngram: Sequence[int]) -> None:
        guess, guesses = tuple(ngram[1:]), self._pool[ngram[0]]
        guesses[:] = [*(old for old in guesses if old != guess), guess][-self._policy.guesses :]
