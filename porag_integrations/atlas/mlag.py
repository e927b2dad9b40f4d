"""Multi-Layer Attention Gradient, eq. 12-20 of Srinivas and Runkana (2025).

As printed, a token is scored by the attention of earlier tokens, which is zero in a causal model. We use the
attention that it receives from the later tokens of its span. docs/paper.md lists every departure.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from ..validation import Checked, Share, Weight
from .span import Placed, Signal, Span

_SHORT_SPAN_TOKENS = 4  # Too few to be measured against each other.


@dataclass(frozen=True)
class Mlag(Checked):
    """Fires on a content word that is unlikely and whose attention shifts from layer to layer.

    With `relative`, G x attention is divided by its mean over the span, which makes `threshold` independent
    of the model's size. Load is the KV memory in use over `memory_budget` bytes, or what `load` returns.
    """

    threshold: Weight = 0.6
    probability_gate: Share = 0.5  # tau_p
    alpha0: Weight = 0.8
    decay: Weight = 4.0  # lambda; 0 with alpha0=1 is the paper's static scaling
    layers: Literal["linear", "triple_high", "single"] = "linear"  # eta_j; "single" is the last layer alone
    semantic_filter: bool = True
    numbers: bool = True
    relative: bool = True
    memory_budget: Annotated[float, Field(ge=1)] | None = None
    load: Callable[[], float] | None = None
    needs = "attention"

    def scaled(self, factor: float) -> "Mlag":
        return replace(self, threshold=self.threshold * factor)

    def check(self, span: Span) -> Signal | None:
        if (best := self.strongest(span)) is not None and best.score > self.threshold:
            return best
        return None

    def strongest(self, span: Span) -> Signal | None:
        """The best-scoring word that passes the gate and the filter, whatever the threshold."""
        words = {
            position: word.text
            for word in span.words
            if self._is_meaningful(word)
            for position in word.positions
        }
        if not self.semantic_filter:
            decode = span.branch.job.backend.codec.decode
            words = {
                p: decode(span.generation.tokens[p : p + 1]) for p in range(span.start, span.end)
            } | words
        gated = [p for p in words if span.confidence(p).probability < self.probability_gate]
        if not gated:
            return None  # The usual case, and no attention is computed for it.
        load = self._load(span)
        scores = (self.alpha0 * math.exp(-self.decay * load) * self.token_scores(span)).tolist()  # eq. 20
        position = max(gated, key=lambda p: scores[p - span.start])
        return Signal("mlag", words[position], position, scores[position - span.start], self.threshold, load)

    def token_scores(self, span: Span) -> Tensor:
        """G x D for each token of the span, before alpha and the filter."""
        num_layers, num_queries = span.num_layers, span.num_rows
        device = span.rows(0, span.start).device
        positions = torch.arange(span.generation.num_seen, device=device)
        later = (positions[span.start : span.start + num_queries, None] > positions).float()  # [Q,tokens]
        own = slice(span.start, span.start + num_queries)
        # Position 0 is the attention sink, which would dwarf everything else.
        peers = own if span.end - span.start >= _SHORT_SPAN_TOKENS else slice(1, own.stop)

        received = []
        for layer in range(num_layers - 1 if self.layers == "single" else 0, num_layers):
            rows = span.rows(layer)
            total = (rows[..., peers].sum(0) * later[:, peers]).sum(0)
            received.append(total[-num_queries:] / total.max().clamp(min=1e-12))  # eq. 14
        if len(received) == 1:
            gradient = received[0]
        else:
            depth = torch.arange(1, num_layers, device=device)
            weights = depth / (num_layers - 1)
            if self.layers == "triple_high":
                weights = torch.where(depth > 2 * num_layers / 3, 3 * weights, weights)
            gradient = weights @ torch.stack(received).diff(dim=0).abs()  # eq. 13

        entropy = -(rows * (rows + 1e-10).log()).sum((1, 2))  # eq. 19, over the span's rows
        mean_received = (rows * later)[..., own].sum(1) / later[:, own].sum(0).clamp(min=1)  # eq. 15
        salience = gradient * (entropy / entropy.sum().clamp(min=1e-12) @ mean_received)  # eq. 18
        if self.relative:
            salience = salience / salience[: max(num_queries - 1, 1)].mean().clamp(min=1e-20)
        salience = torch.nn.functional.pad(salience.cpu(), (0, span.end - own.stop))
        doubt = torch.tensor([1 - span.confidence(p).probability for p in range(span.start, span.end)])
        return doubt * salience  # eq. 16

    def _is_meaningful(self, placed: Placed) -> bool:
        if not self.semantic_filter:
            return True
        return placed.word.is_content and (self.numbers or not placed.word.is_number)

    def _load(self, span: Span) -> float:
        if self.load is not None:
            return float(self.load())
        if self.memory_budget is None:
            return 0.0
        return (span.generation.kv_bytes + span.branch.job.backend.running_kv_bytes()) / self.memory_budget
