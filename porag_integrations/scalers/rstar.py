"""rStar (D.11; Qi et al., 2024): tree search over five kinds of step, checked by mutual consistency."""

from dataclasses import dataclass

from ..runtime.program import Program
from ..runtime.reply import Reply
from ..text.words import find_words
from ..validation import Count, Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .tree import Node
from .voting import clusters, overlap

# A1 to A5, each with the words that open it. The paper leaves the last three unnamed; they are rStar's own.
OPENINGS = {
    "step": "The next step is to note that",
    "finish": "Putting it all together,",
    "ask": "A simpler question, with its answer: What",
    "reanswer": "Answering that simpler question again, carefully:",
    "rephrase": "In other words, the question asks",
}
_REQUEST = "Reason towards the answer, one line at a time."


@dataclass(frozen=True)
class Step:
    action: str
    reply: Reply

    @property
    def line(self) -> str:
        return f"{OPENINGS[self.action]} {self.reply.text}"


Path = tuple[Step, ...]


@dataclass(frozen=True)
class RStar(Guarded):
    samples: Samples = 4  # Rollouts.
    max_depth: Count = 3  # d; the paper's 5 is more than a small model's reasoning fills.
    exploration: Weight = 1.4  # c
    consistency: Weight = 0.7  # theta
    temperature: Weight = 0.6
    step_tokens: Count = 32

    def actions(self, path: Path) -> list[str]:
        if len(path) >= self.max_depth or (path and path[-1].action == "finish"):
            return []
        extra = ["rephrase"] if not path else ["reanswer"] if path[-1].action == "ask" else []
        return ["step", "finish", "ask", *extra]

    def run(self, solver: Solver) -> Program[Choice]:
        root: Node[Path] = Node(())
        count, trajectories = solver.width(self.samples), list[tuple[Path, Reply]]()
        search = solver.part(0.8, temperature=solver.setting("temperature", self.temperature))
        while len(trajectories) < count and not (trajectories and search.is_spent):
            yield from solver.progress(f"Rollout {len(trajectories) + 1} of {count}")
            trajectories += yield from self._iterate(root, search, count - len(trajectories))

        yield from solver.progress("Checking the trajectories")
        checks = yield from solver.each(
            len(trajectories), lambda b, index: self._is_consistent(b, trajectories[index][0])
        )
        answers = [reply for _, reply in trajectories]
        valid = [reply for reply, passed in zip(answers, checks, strict=True) if passed]
        if not valid:
            solver.warn("No trajectory passed rStar's consistency check, so all of them were weighed.")
        # SelectAns: frequency x confidence.
        scores = {
            id(reply): len(group) * _value(reply)
            for group, _ in clusters(valid or answers, solver.question, 0.5)
            for reply in group
        }
        return Choice.best([(reply, scores.get(id(reply), 0.0)) for reply in answers])

    def _iterate(self, root: Node[Path], solver: Solver, limit: int) -> Program[list[tuple[Path, Reply]]]:
        """Select a node, try its untried actions as one batch, and back their values up."""
        node = root
        while node.children and len(node.children) == len(self.actions(node.state)):
            node = node.best_child(self.exploration)
        tried = {child.state[-1].action for child in node.children}
        untried: list[str | None] = [action for action in self.actions(node.state) if action not in tried]
        untried = untried[:limit] or [None]
        found = yield from solver.each(
            len(untried),
            lambda branch, index: self._simulate(branch, node.state, untried[index]),
            len(untried) / limit,
        )
        for action, (path, reply) in zip(untried, found, strict=True):
            (node.add(path[: len(node.state) + 1]) if action else node).backpropagate(_value(reply))
        return found

    def _simulate(self, solver: Solver, path: Path, action: str | None) -> Program[tuple[Path, Reply]]:
        working = solver.part(0.6)
        while action is not None:
            path = yield from self._take(working, path, action)
            choices = [] if working.is_spent else self.actions(path)
            action = solver.random.choice(choices) if choices else None
        note = "\n".join([*(step.line for step in path), "", f"Now answer: {solver.question}"])
        return path, (yield from solver.answer(note, path[-1].reply))

    def _take(self, solver: Solver, path: Path, action: str) -> Program[Path]:
        opening = "\n".join([*(step.line for step in path), OPENINGS[action]])
        num_tokens = self.step_tokens * (2 if action in ("finish", "ask") else 1)
        after = path[-1].reply if path else None
        reply = yield from solver.part().think(_REQUEST, opening, num_tokens, after, ("\n",))
        return (*path, Step(action, reply))

    def _is_consistent(self, solver: Solver, path: Path) -> Program[bool]:
        """Hide the second half, have it written again, and compare the words."""
        split = len(path) // 2
        again = path[:split]
        for step in path[split:]:
            again = yield from self._take(solver, again, step.action)
        old, new = (
            frozenset(word.text.lower() for step in steps[split:] for word in find_words(step.reply.text))
            for steps in (path, again)
        )
        return bool(old) and overlap(old, new) > self.consistency


def _value(reply: Reply) -> float:
    """Conf(s): 0 without an answer, and halved for one that nothing read supports."""
    return reply.confidence * (1 + reply.support) / 2 if reply.is_usable else 0.0
