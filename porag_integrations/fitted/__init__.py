"""Small models over named features. Each JSON file here is written by a script in benchmarks/fitting."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent
Features = Mapping[str, float]


@dataclass(frozen=True)
class Logistic:
    """A probability from a weighted sum. Its script sets the bias so that 0.5 is the place to decide."""

    weights: Mapping[str, float]
    bias: float

    def __call__(self, features: Features) -> float:
        total = self.bias + sum(weight * features[name] for name, weight in self.weights.items())
        return (1 + math.tanh(total / 2)) / 2  # The sigmoid, in a form that cannot overflow.


@cache
def fitted(name: str) -> Logistic:
    return Logistic(**json.loads((FOLDER / f"{name}.json").read_bytes()))


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-5), 1 - 1e-5)
    return math.log(probability / (1 - probability))


def harder(threshold: float, factor: float) -> float:
    """A threshold on a probability, with its odds multiplied by `factor`."""
    return threshold * factor / (threshold * factor + 1 - threshold)
