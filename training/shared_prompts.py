"""Log-probabilities of a group's replies, with their common prompt run once.

A RAG prompt is about a hundred times as long as a short reply, and TRL would run it again for each. Here a
group is one row that holds a tree of tokens, each of which sees only its ancestors. So the prompts before and
after a search share their first passages too. Logits are computed for the replies alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from porag_integrations.engine.cache import common_prefix_length

_MAX_TREE_TOKENS = 4096  # Its mask grows with the square.


def can_share(config: Any, length: int) -> bool:
    """Our mask would override a sliding window, and only SDPA reads it as it is meant."""
    config = config.get_text_config()
    window = getattr(config, "sliding_window", None)
    return config._attn_implementation == "sdpa" and (window is None or length <= window)


@dataclass
class _Tree:
    first_prompt: list[int]
    nodes: dict[tuple[int, int], int] = field(default_factory=dict)  # From (parent, token) to a number.
    paths: list[list[int]] = field(default_factory=list)
    predicting: set[int] = field(default_factory=set)  # The nodes that a reply's token follows.

    def suits(self, prompt: list[int]) -> bool:
        num_shared = common_prefix_length(self.first_prompt, prompt)
        has_room = len(self.nodes) < _MAX_TREE_TOKENS or num_shared == len(prompt)
        return has_room and 2 * num_shared >= len(prompt)

    def add(self, prompt: list[int], reply: list[int]) -> list[int]:
        """Returns the node that predicts each token of the reply."""
        path = [-1]
        for token in [*prompt, *reply][:-1]:
            path.append(self.nodes.setdefault((path[-1], token), len(self.nodes)))
        self.paths.append(path[1:])
        self.predicting.update(path[len(prompt) :])
        return path[len(prompt) :]

    def order(self) -> list[int]:
        """The predicting nodes come last, so that the model can leave out the others' logits."""
        return sorted(range(len(self.nodes)), key=self.predicting.__contains__)

    def inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        """Its tokens, their positions, and the paths that each lies on [nodes, paths]."""
        positions = torch.zeros(len(self.nodes), dtype=torch.long)
        on_path = torch.zeros(len(self.nodes), len(self.paths))
        for number, path in enumerate(self.paths):
            positions[path], on_path[path, number] = torch.arange(len(path)), 1
        order = self.order()
        return torch.tensor([token for _, token in self.nodes])[order], positions[order], on_path[order]


def reply_log_probs(
    model: Any, tokens: Tensor, mask: Tensor, reply_width: int, temperature: float
) -> tuple[Tensor, Tensor]:
    """Log-probabilities and entropies [B, reply_width], from prompts padded left and replies padded right."""
    trees: list[_Tree] = []
    places: list[tuple[int, int]] = []  # The tree and the node that predict each token of each reply.
    for row in tokens.masked_fill(mask == 0, -1).tolist():
        prompt, reply = ([t for t in part if t >= 0] for part in (row[:-reply_width], row[-reply_width:]))
        number = next((number for number, tree in enumerate(trees) if tree.suits(prompt)), len(trees))
        if number == len(trees):
            trees.append(_Tree(prompt))
        places += [(number, node) for node in trees[number].add(prompt, reply)]

    scores = (_logits(model, trees, tokens.device).float() / temperature).log_softmax(-1)
    from_end = [{node: place for place, node in enumerate(t.order(), -len(t.nodes))} for t in trees]
    rows, columns = [number for number, _ in places], [from_end[number][node] for number, node in places]
    is_real = mask[:, -reply_width:].bool()
    chosen = scores[rows, columns, tokens[:, -reply_width:][is_real]]
    entropies = -(scores.exp() * scores).sum(-1)[rows, columns]
    empty = scores.new_zeros(is_real.shape)
    return empty.masked_scatter(is_real, chosen), empty.masked_scatter(is_real, entropies)


def _logits(model: Any, trees: Sequence[_Tree], device: torch.device) -> Tensor:
    """[trees, the most predicting nodes, V]. Trees are padded on the left."""
    tokens, positions, on_paths = zip(*(tree.inputs() for tree in trees), strict=True)
    most_paths = max(len(tree.paths) for tree in trees)
    widened = [pad(own, (0, most_paths - own.shape[1])) for own in on_paths]
    ids, places, on_path = (
        pad_sequence(list(part), batch_first=True, padding_side="left").to(device)
        for part in (tokens, positions, widened)
    )
    is_ancestor = (on_path @ on_path.mT > 0) & (places[:, None] <= places[:, :, None])
    is_ancestor |= torch.eye(ids.shape[1], dtype=torch.bool, device=device)  # Padding must see something.
    return model(
        input_ids=ids,
        attention_mask=is_ancestor[:, None],
        position_ids=places,
        logits_to_keep=max(1, *(len(tree.predicting) for tree in trees)),
        use_cache=False,
    ).logits
