"""From logits to a token, with transformers' filters in transformers' order.

The random draw depends only on a key and the token's place in the answer. So batching changes nothing, and a
draft is verified by drawing as usual and comparing, which keeps the very sample, not just its distribution.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    key: tuple[int, ...] = (0,)  # The seed, then the path to this branch.

    def choose(self, logits: Tensor, history: Sequence[int], step: int) -> int:
        scores = self.scores(logits, history, step)
        if self.temperature == 0:
            return int(scores.argmax())
        digest = hashlib.blake2b(repr((self.key, step)).encode(), digest_size=7).digest()
        generator = torch.Generator(scores.device).manual_seed(int.from_bytes(digest))
        uniform = torch.rand(scores.shape, generator=generator, device=scores.device).clamp_(min=1e-20)
        # Gumbel-max: unlike a search through cumulative sums, rounding matters only at a near-tie.
        return int((scores - uniform.log_().neg_().log_()).argmax())

    def scores(self, logits: Tensor, history: Sequence[int], num_written: int = 0) -> Tensor:
        """Unnormalised log-probabilities after every penalty and filter, [V].

        The last `num_written` of `history` are the answer. As in OpenAI's API, its two penalties count those.
        """
        scores = logits.float()
        if self.repetition_penalty != 1:
            seen = torch.tensor(list(set(history)), device=scores.device)
            old = scores[seen]
            new = torch.where(old < 0, old * self.repetition_penalty, old / self.repetition_penalty)
            scores = scores.index_put((seen,), new)
        if num_written and (self.presence_penalty or self.frequency_penalty):
            written, counts = torch.tensor(history[-num_written:]).unique(return_counts=True)
            penalties = self.presence_penalty + self.frequency_penalty * counts
            scores = scores.index_add(0, written.to(scores.device), -penalties.to(scores))
        if banned := _ngram_endings(history, self.no_repeat_ngram_size):
            scores = scores.index_fill(0, torch.tensor(banned, device=scores.device), -torch.inf)
        if self.temperature == 0:
            return scores
        scores = (scores - scores.max()) / self.temperature
        if 0 < self.top_k < len(scores):
            scores = scores.masked_fill(scores < scores.topk(self.top_k).values[-1], -torch.inf)
        if self.top_p < 1:
            scores = scores.masked_fill(scores < _nucleus_floor(scores, self.top_p), -torch.inf)
        if self.min_p > 0:
            scores = scores.masked_fill(scores.exp() < self.min_p, -torch.inf)  # The best score is 0.
        return scores


def _nucleus_floor(scores: Tensor, top_p: float) -> Tensor:
    """The lowest score in the nucleus. Sorting a whole vocabulary is slow and seldom needed."""
    total = scores.logsumexp(0)
    for size in (min(256, len(scores)), len(scores)):
        best = scores.topk(size).values
        num_inside = int(((best - total).exp().cumsum(0) < top_p).sum())
        if num_inside < size:
            break
    return best[min(num_inside, size - 1)]


def _ngram_endings(history: Sequence[int], size: int) -> list[int]:
    if not 0 < size <= len(history):
        return []
    lead = history[len(history) - size + 1 :]
    return [history[end] for end in range(size - 1, len(history)) if history[end - size + 1 : end] == lead]


@dataclass(frozen=True)
class Confidence:
    """How sure the model was of one token, before any temperature or penalty."""

    probability: float
    entropy: float  # nats
    margin: float  # Between the two likeliest tokens.

    @classmethod
    def of(cls, logits: Tensor, token: int) -> "Confidence":
        log_probs = logits.float().log_softmax(0).clamp_(min=-1e4)
        probs = log_probs.exp()
        best, second = probs.topk(2).values
        return cls(*torch.stack((probs[token], -probs @ log_probs, best - second)).tolist())
