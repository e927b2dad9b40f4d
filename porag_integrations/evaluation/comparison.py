"""Runs side by side, on the questions that all of them answered."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import MissingExtraError, PoragError, unknown
from .measures import COSTS, Measure, Row, quality
from .measures import cost as cost_measures
from .registry import DATASETS
from .run_folder import RunFolder


def compare(
    runs: Sequence[str | Path] | Mapping[str, str | Path],
    *,
    plot: str | Path | None = None,
    metric: str | None = None,
    cost: str = "seconds",
) -> dict[str, Any]:
    """Every run's metrics and costs, and their paired differences from the first run's.

    `runs` are folders, or a mapping from names to folders. `plot` is an image file for `metric` (F1 or
    accuracy, by default) against `cost`.
    """
    folders = _named_folders(runs)
    dataset = _shared_dataset(folders)
    if cost not in COSTS:
        raise unknown("cost", cost, COSTS)
    answered = {name: {row["id"]: row for row in folder.rows()} for name, folder in folders.items()}
    baseline_name = next(iter(folders))
    shared = [key for key in answered[baseline_name] if all(key in rows for rows in answered.values())]
    if not shared:
        raise PoragError("These runs have no answered question in common.")
    results: list[dict[str, Any]] = []
    baseline: dict[str, Measure] = {}
    for name, by_id in answered.items():
        rows: list[Row] = [by_id[key] for key in shared]
        measures = quality(dataset, rows) | cost_measures(rows)
        # A run from an earlier release lacks the newer scores.
        paired = {key: other for key, other in baseline.items() if key in measures}
        differences = {key: asdict(measures[key].estimate(other)) for key, other in paired.items()}
        results.append(
            {
                "name": name,
                "left_out": len(by_id) - len(shared),
                "failures": sum(row["error"] is not None for row in rows),
                "metrics": {key: asdict(measure.estimate()) for key, measure in measures.items()},
                "differences": differences,
            }
        )
        baseline = baseline or measures
    metric = metric or DATASETS[dataset].headline
    in_all = [key for key in baseline if all(key in result["metrics"] for result in results)]
    if metric not in in_all:
        raise unknown("metric", metric, in_all)
    comparison = {
        "dataset": dataset,
        "questions": len(shared),
        "baseline": baseline_name,
        "metric": metric,
        "cost": cost,
        "runs": results,
    }
    if plot is not None:
        _plot(comparison, Path(plot))
    return comparison


def _named_folders(runs: Sequence[str | Path] | Mapping[str, str | Path]) -> dict[str, RunFolder]:
    if isinstance(runs, str | Path) or len(runs) < 2:
        raise PoragError("A comparison needs at least two runs.")
    if isinstance(runs, Mapping):
        return {name: RunFolder(path) for name, path in runs.items()}
    for names in ([Path(run).resolve().name for run in runs], [str(run) for run in runs]):
        if len(set(names)) == len(runs):
            return {name: RunFolder(run) for name, run in zip(names, runs, strict=True)}
    raise PoragError("The same run is named twice.")


def _shared_dataset(folders: Mapping[str, RunFolder]) -> str:
    (first_name, first), *others = ((name, folder.settings()) for name, folder in folders.items())
    for name, settings in others:
        if settings["dataset_fingerprint"] != first["dataset_fingerprint"]:
            raise PoragError(f"{first_name} and {name} ran on different data sets, so they cannot be paired.")
    return first["dataset"]


def _plot(comparison: Mapping[str, Any], path: Path) -> None:
    try:
        # Not pyplot, which would pick a backend for the whole process.
        from matplotlib.figure import Figure
    except ImportError as error:
        raise MissingExtraError("Plotting", "eval") from error
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    markers = []
    for place, run in enumerate(comparison["runs"]):
        x, y = run["metrics"][comparison["cost"]]["value"], run["metrics"][comparison["metric"]]
        markers += axes.plot(x, y["value"], "osD^vP"[place % 6], markersize=7)
        axes.vlines(x, y["low"], y["high"], color=markers[-1].get_color(), alpha=0.5)
    legend = figure.legend(markers, [run["name"] for run in comparison["runs"]], loc="outside right upper")
    for label in legend.get_texts():
        label.set_parse_math(False)
    axes.set_title(f"{comparison['dataset']}: {comparison['questions']} questions, 95% intervals")
    axes.set(xlabel=f"{comparison['cost'].replace('_', ' ')} per question", ylabel=comparison["metric"])
    axes.update_datalim([(0, axes.get_ylim()[0])])
    axes.autoscale_view()
    axes.grid(alpha=0.3)
    try:
        figure.savefig(path, dpi=150, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise PoragError(f"Cannot save the plot as {path}: {error}") from error
