"""The search tree of MCTS and rStar."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

State = TypeVar("State")


@dataclass(eq=False)
class Node(Generic[State]):
    state: State
    parent: "Node[State] | None" = None
    children: "list[Node[State]]" = field(default_factory=list)
    visits: int = 0
    total: float = 0.0

    @property
    def depth(self) -> int:
        return 0 if self.parent is None else self.parent.depth + 1

    @property
    def mean(self) -> float:
        return self.total / self.visits if self.visits else 0.0

    def add(self, state: State) -> "Node[State]":
        self.children.append(Node(state, self))
        return self.children[-1]

    def best_child(self, exploration: float) -> "Node[State]":
        """By UCT, eq. 81."""

        def uct(child: Node[State]) -> float:
            if not child.visits:
                return math.inf
            return child.mean + exploration * math.sqrt(math.log(self.visits) / child.visits)

        return max(self.children, key=uct)

    def backpropagate(self, value: float) -> None:
        """Eq. 92-93."""
        self.visits += 1
        self.total += value
        if self.parent is not None:
            self.parent.backpropagate(value)

    def descendants(self) -> "Iterator[Node[State]]":
        for child in self.children:
            yield child
            yield from child.descendants()
