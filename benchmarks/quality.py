"""Answer quality and evidence recall of the retrieval modes: their tables in docs/benchmarks.md.

    python -m benchmarks.quality DATA run hotpotqa      # resumable; see SUITES for the other names
    python -m benchmarks.quality DATA tables

DATA holds hotpotqa/dev.json, pubmedqa/dev.json and gorilla/torchhub_{api,dev}.jsonl. All methods take a few
questions in turn, so that they share prefilled prompts.
"""

import argparse
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.common import LARGE, SMALL, row
from benchmarks.memo import Memo
from porag_integrations import Porag
from porag_integrations.atlas import Adaptive, Always, Coverage, Draft, Lrp, Mlag, Window
from porag_integrations.evaluation import evaluate, load_dataset, paired_bootstrap

QUESTIONS_PER_TURN = 5

ALWAYS = Adaptive((Always(),), Draft(0), passages_per_hop=2, max_hops=1, default_triggers=())
# The ablations change one thing in the paper's method. A first search is added, or nothing would be read.
PAPER = Adaptive((Mlag(threshold=0.2, numbers=False),), Lrp(), passages_per_hop=2, default_triggers=())


def _mlag(**changes: Any) -> dict[str, Any]:
    return {"retrieval": replace(PAPER, triggers=(replace(PAPER.triggers[0], **changes),))}  # type: ignore[type-var]


def _modes(*names: str) -> dict[str, dict[str, Any]]:
    return {name: {"retrieval": name} for name in names}


ONE_TRIGGER = {
    "without MLAG": {"retrieval": replace(PAPER, triggers=(Coverage(),))},
    "without coverage": {"retrieval": replace(PAPER, triggers=(Mlag(),))},
}
ABLATIONS = {
    "MLAG and LRP": {"retrieval": PAPER},
    "single layer": _mlag(layers="single"),
    "triple weight on high layers": _mlag(layers="triple_high"),
    "no filter": _mlag(semantic_filter=False),
    "static scaling": _mlag(alpha0=1.0, decay=0.0),
    "alpha0 0.7": _mlag(alpha0=0.7),
    "tau_p 0.3": _mlag(probability_gate=0.3),
    "tau_p 0.7": _mlag(probability_gate=0.7),
    "fixed window": {"retrieval": replace(PAPER, query=Window())},
}


@dataclass(frozen=True)
class Table:
    """Methods by name, each with its options. Differences are from the first method."""

    num_questions: int
    methods: dict[str, dict[str, Any]]
    metrics: tuple[str, ...]


@dataclass(frozen=True)
class Suite:
    model: str
    dataset: str
    file: str
    tables: tuple[Table, ...]
    titles: bool = True


_HOTPOT = ("hotpotqa", "hotpotqa/dev.json")
_TWO = _modes("once", "mlag")
_THREE = _TWO | {"always": {"retrieval": ALWAYS}}
_GOLD = {"retrieval": "once", "corpus": "gold"}
_HALF = {"retrieval": "once", "kv_compression": 0.5}
_HOPS = ("passages_read", "hop_rate", "model_hop_rate")
_RECALL = ("evidence_recall", "f1", *_HOPS)

SUITES = {
    "hotpotqa": Suite(
        SMALL,
        *_HOTPOT,
        (
            Table(150, _THREE, _RECALL),
            Table(50, _THREE | _modes("flare", "dragin", "atlas_paper", "none") | ONE_TRIGGER, _RECALL),
        ),
    ),
    "large": Suite(
        LARGE,
        *_HOTPOT,
        (Table(100, _TWO | {"gold": _GOLD}, ("f1", "evidence_recall", "em", "sp_f1", *_HOPS)),),
    ),
    "ablations": Suite(SMALL, *_HOTPOT, (Table(50, ABLATIONS, _RECALL),)),
    "half": Suite(LARGE, *_HOTPOT, (Table(50, _modes("once") | {"half": _HALF}, ("f1", "em")),)),
    "untitled": Suite(SMALL, *_HOTPOT, (Table(40, _TWO, _RECALL),), titles=False),
    "pubmedqa": Suite(
        SMALL, "pubmedqa", "pubmedqa/dev.json", (Table(50, _TWO, ("accuracy", "evidence_recall", *_HOPS)),)
    ),
    "gorilla": Suite(
        SMALL,
        "gorilla",
        "gorilla/torchhub_dev.jsonl",
        (Table(20, _TWO, ("accuracy", "strict_accuracy", "hallucination", *_HOPS)),),
    ),
}


def run(data: Path, out: Path, name: str, limit: int | None, dtype: str | None) -> None:
    suite = SUITES[name]
    dataset = load_dataset(suite.dataset, data / suite.file)
    index = Memo(out).index(f"{suite.file.replace('/', '-')}-{suite.titles}", dataset, suite.titles)
    rag = Porag(suite.model, index, dtype=dtype, max_passages=4, grounding="off", prefix_cache_bytes=8 << 30)
    # Evicted caches are not reused, so this leaves the prompt's examples for the methods that evict.
    rag.ask("Why?", retrieval="once", max_passages=1, max_new_tokens=1, answer_style="short", min_relevance=0)
    total = limit or max(table.num_questions for table in suite.tables)
    for done in range(0, total, QUESTIONS_PER_TURN):
        end = min(done + QUESTIONS_PER_TURN, total)
        for table in suite.tables:
            # The others can reuse ATLAS's caches, but theirs lack the hidden states that it needs.
            for method, options in sorted(table.methods.items(), key=lambda pair: pair[0] != "mlag"):
                if len(read_rows(out / name / method)) < end <= table.num_questions:
                    evaluate(rag, dataset, out / name / method, limit=end, index=index, **options)
        print(f"{name}: {end} of {total}", flush=True)


def read_rows(folder: Path) -> list[dict[str, Any]]:
    file = folder / "predictions.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def _figures(item: dict[str, Any]) -> dict[str, Any]:
    return {**item, **item["usage"], **item["scores"]}


def show(folder: Path, table: Table) -> None:
    """Means over the questions that every method answered. The first two metrics also get differences."""
    runs = {method: read_rows(folder / method) for method in table.methods}
    if not (size := min(table.num_questions, *map(len, runs.values()))):
        return
    failures = sum(item["error"] is not None for rows in runs.values() for item in rows[:size])
    print(f"\n{folder.name}: {size} questions, {failures} failures; differences have 95% intervals")
    values = {
        method: [[_figures(item)[name] for item in rows[:size]] for name in table.metrics]
        for method, rows in runs.items()
    }
    baseline = next(iter(values.values()))
    row("method", *table.metrics)
    for method, columns in values.items():
        cells = [f"{sum(column) / size:.3f}" for column in columns]
        for place in range(2 * (columns is not baseline)):
            change = paired_bootstrap(columns[place], baseline[place])
            cells[place] += f" ({change.value:+.2f}; {change.low:+.2f} to {change.high:+.2f})"
        row(method, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("action", choices=["run", "tables"])
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--limit", type=int, help="the most questions")
    parser.add_argument("--dtype", help="bfloat16 prefills twice as fast on a CPU with instructions for it")
    arguments = parser.parse_args()
    for name in arguments.suites:
        if arguments.action == "run":
            run(arguments.data, arguments.out, name, arguments.limit, arguments.dtype)
        else:
            for table in SUITES[name].tables:
                show(arguments.out / name, table)


if __name__ == "__main__":
    main()
