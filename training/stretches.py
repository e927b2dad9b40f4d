"""A reply that searched in mid-answer had several prompts. Each token is scored under its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from porag_integrations.backends import Generation

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Stretch:
    """The tokens of a reply from `start` to `end`, which the model wrote after this prompt."""

    prompt: Tokens
    start: int
    end: int


def output_of(generation: Generation) -> Tokens:
    return tuple(generation.tokens[len(generation.prompt) :])


def stretches_of(generations: Sequence[Generation], size: int) -> list[Stretch]:
    """Who wrote the last generation's first `size` tokens. Drafts and our own words are in none."""
    reply = output_of(generations[-1])
    stretches, end = list[Stretch](), size
    for generation in reversed(generations):
        start = generation.num_given - len(generation.prompt)
        if start < end and output_of(generation)[:end] == reply[:end]:
            stretches.insert(0, Stretch(tuple(generation.prompt), start, end))
            end = start
    return stretches


def by_stretch(
    score: Callable[[Tensor, Tensor], tuple[Any, ...]],
    tokens: Tensor,
    mask: Tensor,
    reply_width: int,
    known: Mapping[tuple[Tokens, Tokens], Sequence[Stretch]],
) -> tuple[Any, ...]:
    """`score(tokens, mask)`, with a row for each stretch. It gives log-probabilities, entropies and more.

    Rows are prompts padded left and replies padded right. `known` has the stretches of each such pair.
    """
    parts: list[tuple[int, Stretch]] = []
    for row, (own, is_real) in enumerate(zip(tokens, mask.bool(), strict=True)):
        prompt = tuple(own[:-reply_width][is_real[:-reply_width]].tolist())
        reply = tuple(own[-reply_width:][is_real[-reply_width:]].tolist())
        parts += [(row, part) for part in known.get((prompt, reply)) or [Stretch(prompt, 0, len(reply))]]
    if len(parts) == len(tokens):
        return score(tokens, mask)

    rows, starts, ends = tokens.new_tensor([(row, part.start, part.end) for row, part in parts]).unbind(1)
    prompts = pad_sequence([tokens.new_tensor(part.prompt) for _, part in parts], True, -1, "left")
    places = torch.arange(reply_width, device=tokens.device)
    is_written = places < ends[:, None]
    log_probs, entropies, *rest = score(
        torch.cat((prompts.clamp(min=0), tokens[rows, -reply_width:]), 1),
        torch.cat((prompts >= 0, is_written), 1).to(mask.dtype),
    )

    def joined(values: Tensor) -> Tensor:
        own = values.masked_fill(~is_written | (places < starts[:, None]), 0)
        return values.new_zeros(len(tokens), reply_width).index_add(0, rows, own)

    return joined(log_probs), None if entropies is None else joined(entropies), *rest
