"""Entropy-Guided Decoding (D.4): six signals of doubt set four sampling parameters, at every token.

The paper puts each value's bounds on its multiplier, which cancels eq. 53; we clip the value. Attention
figures come from the current token's row, scaled by the row's length. The seven betas are ours.
"""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from ..backends import Generation, Sampling
from ..runtime.program import Program
from ..validation import Count, Weight
from .guard import Guarded
from .solver import Choice, Samples, Solver
from .voting import repeat

_BETAS = (0.05, 0.2, 0.2, 1.0, 0.3, 0.5, 0.05)


@dataclass(frozen=True)
class Signals:
    entropy: float
    varentropy: float
    attention_entropy: float
    attention_varentropy: float
    agreement: float  # The paper's name: it is higher when the heads disagree.
    interaction: float

    @classmethod
    def of(cls, logits: Tensor, rows: Tensor) -> "Signals":
        """From the logits [V] and the last layer's attention [H,tokens]."""
        bits = logits.float().log_softmax(0).clamp(min=-1e4) / math.log(2)
        probs = bits.exp2()
        entropy = -(probs * bits).sum()  # eq. 44
        rows = rows[:, rows.sum(0) > 0]  # Not what is evicted or outside a sliding window.
        scale, logs = math.log(max(rows.shape[1], 2)), (rows + 1e-10).log()
        by_head = -(rows * logs).sum(1) / scale
        values = (
            entropy,
            (probs * (bits + entropy) ** 2).sum(),  # eq. 45
            by_head.mean(),  # eq. 46
            by_head.var(correction=0),  # eq. 47
            (rows - rows.mean(0)).abs().sum(1).mean(),  # eq. 49
            logs.abs().mean() / scale,  # eq. 50
        )
        return cls(*map(float, values))


@dataclass(frozen=True)
class EntropyGuided(Guarded):
    samples: Samples = 1
    temperature: Weight = 0.3
    top_p: Weight = 0.9
    top_k: Count = 27
    min_p: Weight = 0.03
    betas: tuple[Weight, Weight, Weight, Weight, Weight, Weight, Weight] = _BETAS
    temperature_range: tuple[Weight, Weight] = (0.05, 1.5)
    min_top_p: Weight = 0.1
    max_top_k: Count = 100
    min_p_range: tuple[Weight, Weight] = (0.01, 0.5)
    needs = "attention"

    def run(self, solver: Solver) -> Program[Choice]:
        base = {name: solver.setting(name, getattr(self, name)) for name in ("top_p", "top_k", "min_p")}
        return repeat(
            solver.part(**base), self.samples, self.temperature, lambda b: b.answer(steer=self._steer)
        )

    def adapt(self, base: Sampling, signals: Signals) -> Sampling:
        """Eq. 52-54 and the min-p rule."""
        b1, b2, b3, b4, b5, b6, b7 = self.betas
        doubt = signals.entropy + signals.varentropy
        heat = 1 + b1 * doubt + b2 * signals.attention_entropy - b3 * signals.agreement
        top_k = (base.top_k or self.max_top_k) * (1 + b5 * signals.interaction - b6 * signals.agreement)
        return replace(
            base,
            temperature=_clip(base.temperature * heat, *self.temperature_range) if base.temperature else 0.0,
            top_p=_clip(base.top_p * (1 + b4 * signals.attention_varentropy), self.min_top_p, 1.0),
            top_k=round(_clip(top_k, 1, self.max_top_k)),
            min_p=_clip(base.min_p * (1 - b7 * doubt), *self.min_p_range),
        )

    def _steer(self, generation: Generation, logits: Tensor) -> Sampling:
        rows = generation.attention(-1, generation.num_seen - 1, generation.num_seen)
        return self.adapt(generation.sampling, Signals.of(logits, rows[:, 0]))


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
