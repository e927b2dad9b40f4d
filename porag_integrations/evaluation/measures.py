"""From the rows of a run to the figures of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .bootstrap import Estimate, Statistic, paired_bootstrap
from .pubmedqa import LABELS, PubMedQA, macro_f1

Row = dict[str, Any]
COSTS = (
    "passages_read",
    "prompt_tokens",
    "prefilled_tokens",
    "generated_tokens",
    "forward_passes",
    "seconds",
)


@dataclass(frozen=True)
class Measure:
    """One entry per question, and what turns them into a figure: the mean, unless `statistic` is set."""

    entries: np.ndarray
    statistic: Statistic | None = None

    @property
    def value(self) -> float:
        return float((self.statistic or np.mean)(self.entries))

    def estimate(self, baseline: "Measure | None" = None) -> Estimate:
        return paired_bootstrap(
            self.entries, baseline.entries if baseline else None, statistic=self.statistic
        )


def quality(dataset_name: str, rows: Sequence[Row]) -> dict[str, Measure]:
    """Each score over the rows that have it: a question without gold passages has no evidence_recall."""
    columns: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row["scores"].items():
            columns.setdefault(name, []).append(value)
    measures = {name: Measure(np.array(values)) for name, values in columns.items()}
    if dataset_name != PubMedQA.name:
        return measures
    pairs = [
        [LABELS.index(label) if label in LABELS else -1 for label in (row["answers"][0], row["prediction"])]
        for row in rows
    ]
    return {"accuracy": measures["accuracy"], "macro_f1": Measure(np.array(pairs), macro_f1)} | measures


def cost(rows: Sequence[Row]) -> dict[str, Measure]:
    """Means per question. Answers in a batch overlap, so seconds come from the run's clock, not theirs."""
    spent = [row["usage"] | row["scores"] | {"seconds": row["run_seconds"]} for row in rows]
    return {name: Measure(np.array([entry[name] for entry in spent])) for name in COSTS}


def values(measures: Mapping[str, Measure]) -> dict[str, float]:
    return {name: measure.value for name, measure in measures.items()}
