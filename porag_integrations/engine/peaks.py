"""What greedy decoding needs of a step's logits, fetched from the device with one wait for the batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .sampling import Confidence


@dataclass(frozen=True)
class Peak:
    """The likeliest token of one row of logits."""

    logits: Tensor
    height: float  # Its logit; NaN if any logit is.
    token: int
    confidence: Confidence


def find_peaks(batch: Sequence[Tensor]) -> list[list[Peak]]:
    """For each row of each sequence's logits [rows,V]."""
    logits = torch.cat(list(batch)).float()
    heights, tokens = logits.max(-1)
    log_probs = logits.log_softmax(-1).clamp_(min=-1e4)
    probs = log_probs.exp()
    best, second = probs.topk(2).values.unbind(-1)
    figures = (heights, tokens.float(), best, -(probs * log_probs).sum(-1), best - second)
    lines = iter(torch.stack(figures, 1).tolist())
    return [
        [
            Peak(row, height, int(token), Confidence(*confidence))
            for row, (height, token, *confidence) in zip(rows, lines, strict=False)
        ]
        for rows in batch
    ]
