"""The commands that measure answers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

DatasetArgument = Annotated[
    str, typer.Argument(metavar="DATASET", help="hotpotqa, pubmedqa, gorilla, or qa for your own questions.")
]
FileArgument = Annotated[
    str, typer.Argument(metavar="FILE", help="The questions: a file, or a benchmark's name on the hub.")
]
ConfigOption = Annotated[str | None, typer.Option("--config", help="The hub data set's configuration.")]
SplitOption = Annotated[str | None, typer.Option("--split", help="The hub data set's split.")]
ApisOption = Annotated[Path | None, typer.Option("--apis", help="Gorilla's API pool, if not beside FILE.")]
EncodingOption = Annotated[str | None, typer.Option("--encoding", help="A qa file's encoding, if misjudged.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

# Precision and recall stay in the JSON, to keep the tables short.
_LEFT_OUT_OF_TABLES = ("prec", "recall", "sp_prec", "sp_recall", "joint_prec", "joint_recall")


def score_command(
    dataset: DatasetArgument,
    file: FileArgument,
    predictions: Annotated[
        Path,
        typer.Argument(metavar="PREDICTIONS", help="In the official format, or a run's predictions.jsonl."),
    ],
    only_predicted: Annotated[
        bool,
        typer.Option("--only-predicted", help="Leave out questions with no prediction; else they score 0."),
    ] = False,
    config: ConfigOption = None,
    split: SplitOption = None,
    apis: ApisOption = None,
    encoding: EncodingOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a file of predictions. Loads no model."""
    from ..evaluation import load_dataset, score

    questions = load_dataset(dataset, file, config=config, split=split, apis=apis, encoding=encoding)
    metrics = score(questions, predictions, only_predicted=only_predicted)
    if as_json:
        typer.echo(json.dumps(metrics, indent=2))
    else:
        _print_table([[name, f"{value:.4f}"] for name, value in metrics.items()])


def compare_command(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Folders from `porag eval`. The first is the baseline."),
    ],
    plot: Annotated[Path | None, typer.Option(help="Save quality against cost as PNG, SVG or PDF.")] = None,
    metric: Annotated[str | None, typer.Option(help="The quality to plot. Default: f1 or accuracy.")] = None,
    cost: Annotated[str, typer.Option(help="The cost to plot, such as prefilled_tokens.")] = "seconds",
    as_json: JsonOption = False,
) -> None:
    """Put runs side by side, with paired 95% intervals."""
    from ..evaluation import compare

    comparison = compare(runs, plot=plot, metric=metric, cost=cost)
    if as_json:
        typer.echo(json.dumps(comparison, indent=2))
        return
    results = comparison["runs"]
    names = [name for name in results[0]["metrics"] if name not in _LEFT_OUT_OF_TABLES]
    typer.echo(f"{comparison['dataset']}: {comparison['questions']} questions that every run answered\n")
    _print_table(
        [
            ["", *(run["name"] for run in results)],
            *([name, *(_cell(run, name) for run in results)] for name in names),
            *([name, *(str(run[name]) for run in results)] for name in ("failures", "left_out")),
        ]
    )
    typer.echo(
        "\nIn brackets: the difference from the first run, and its 95% interval. * marks those without 0."
    )


def print_report(report: Mapping[str, Any], as_json: bool = False) -> None:
    """Show what `evaluate` returned."""
    if as_json:
        typer.echo(json.dumps(report, indent=2))
        return
    typer.echo(
        f"{report['dataset']}: {report['questions']} questions, {report['failures']} failed, "
        f"{report['seconds']:.0f} s\n"
    )
    rows = [
        [name, f"{value:.3f}", "{:.3f} to {:.3f}".format(*report["intervals"][name])]
        for name, value in report["metrics"].items()
        if name not in _LEFT_OUT_OF_TABLES
    ]
    _print_table([["", "value", "95% interval"], *rows])


def _cell(run: Mapping[str, Any], name: str) -> str:
    digits = 1 if name.endswith(("_tokens", "_passes")) else 3
    text = f"{run['metrics'][name]['value']:.{digits}f}"
    if difference := run["differences"].get(name):
        value, low, high = (f"{difference[key]:+.{digits}f}" for key in ("value", "low", "high"))
        text += f" ({value}, {low} to {high})" + ("" if difference["low"] <= 0 <= difference["high"] else "*")
    return text


def _print_table(rows: list[list[str]]) -> None:
    """Plain columns: a table fitted to the terminal would cut figures short, and read names as markup."""
    shown = [["".join(c if c.isprintable() else "?" for c in cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
