"""PORAG's reward, advantage, clipping and heads' loss (section 2.1 of the paper). TRL has the policy's."""

from collections.abc import Iterable

import torch
from torch import Tensor

_EPSILON = 1e-8
_MIN_VARIANCE = 1e-4  # Bounds the gradient in a group whose replies are alike.
_RIDGE = 0.3  # Against inputs of unit variance.


def final_rewards(parts: Tensor, weights: Tensor, clip: float, scale: float) -> Tensor:
    """From [..., 2] fidelity and quality."""
    return (parts @ weights).clamp(-clip, clip) * scale


def advantages(rewards: Tensor, min_deviation: float) -> Tensor:
    """Eq. 3-6, for [groups, G]. TRL's own uses the sample deviation, and has no floor."""
    centred = rewards - rewards.mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True) + _EPSILON).sqrt().clamp(min=min_deviation)


def clip_gradients(parameters: Iterable[Tensor], max_value: float, max_norm: float) -> Tensor:
    """Eq. 9: by value, then by norm. Returns the norm between the two."""
    parameters = [parameter for parameter in parameters if parameter.grad is not None]
    torch.nn.utils.clip_grad_value_(parameters, max_value)
    return torch.nn.utils.clip_grad_norm_(parameters, max_norm)


def rank_correlations(predicted: Tensor, targets: Tensor) -> Tensor:
    """Spearman's, within each group of [groups, G, heads]. NaN where the targets are all equal."""
    ours, theirs = _centred_ranks(predicted), _centred_ranks(targets)
    correlation = (ours * theirs).sum(1) / (ours.norm(dim=1) * theirs.norm(dim=1)).clamp(min=_EPSILON)
    return correlation.masked_fill(theirs.norm(dim=1) == 0, torch.nan)


def head_loss(predicted: Tensor, targets: Tensor) -> Tensor:
    """Eq. 10-11's squared error, less each group's correlation with its targets' ranks, for [groups, G, 2].

    The error alone is mostly that of a few right replies, and leaves the order of the others to chance.
    """
    ours, theirs = predicted - predicted.mean(1, keepdim=True), _centred_ranks(targets)
    variances = (ours.square().mean(1) + _MIN_VARIANCE) * (theirs.square().mean(1) + _MIN_VARIANCE)
    return (predicted - targets).square().mean() - ((ours * theirs).mean(1) / variances.sqrt()).mean()


def fit_blend(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The weights [k] and offset that order [groups, G, k] as its targets [groups, G], on their scale."""
    inputs, targets = inputs.double(), targets.double()
    centred = (inputs - inputs.mean(1, keepdim=True)).flatten(0, 1)
    spread = (centred.square().mean(0) + _MIN_VARIANCE).sqrt()
    scaled, ranks = centred / spread, torch.nn.functional.normalize(_centred_ranks(targets), dim=1)
    ridge = _RIDGE * len(scaled) * torch.eye(len(spread), dtype=scaled.dtype)
    weights = torch.linalg.solve(scaled.T @ scaled + ridge, scaled.T @ ranks.flatten()) / spread
    scores = centred @ weights
    # A rating stands in for its target in a reward, so it needs the target's scale. It must keep its order.
    weights *= (scores @ targets.flatten() / (scores @ scores + _EPSILON)).clamp(min=_MIN_VARIANCE)
    return weights.float(), (targets - inputs @ weights).mean().float()


def _centred_ranks(values: Tensor) -> Tensor:
    return (values[:, :, None] - values[:, None]).sign().sum(2)
