"""Answer quality and evidence recall of the retrieval modes: the tables of docs/quality.md.

    python -m benchmarks.quality DATA run hotpotqa      # resumable; see SUITES for the other names
    python -m benchmarks.quality DATA tables

DATA holds hotpotqa/dev.json, pubmedqa/dev.json and gorilla/HUB_{api,dev}.jsonl. All methods take a few
questions in turn, so that they share prefilled prompts; the seconds in these runs' reports mean nothing.
"""

import argparse
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.common import LARGE, SMALL
from benchmarks.memo import Memo
from porag_integrations import Porag
from porag_integrations.atlas import Adaptive, Always, Coverage, Lrp, Mlag, NameChase, Window
from porag_integrations.evaluation import evaluate, load_dataset, paired_bootstrap

QUESTIONS_PER_TURN = 5

NO_MODEL = Adaptive((Always(),), NameChase(lrp=None), max_hops=1)
# The ablations change one thing in the paper's method. A first search is added, or nothing would be read.
PAPER = Adaptive((Mlag(threshold=0.2, numbers=False),), Lrp())


def _mlag(**changes: Any) -> dict[str, Any]:
    return {"retrieval": replace(PAPER, triggers=(replace(PAPER.triggers[0], **changes),))}  # type: ignore[type-var]


def _modes(*names: str) -> dict[str, dict[str, Any]]:
    return {name: {"retrieval": name} for name in names}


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
    "default without MLAG": {"retrieval": Adaptive((Coverage(),))},
    "default without coverage": {"retrieval": Adaptive((Mlag(),))},
}


@dataclass(frozen=True)
class Suite:
    model: str
    dataset: str
    file: str
    num_questions: int
    methods: dict[str, dict[str, Any]]
    metrics: tuple[str, ...]
    titles: bool = True
    max_passages: int = 4
    ablations: dict[str, dict[str, Any]] = field(default_factory=dict)
    num_ablation_questions: int = 50


_HOTPOT = ("hotpotqa", "hotpotqa/dev.json")
_TWO = _modes("atlas", "once")
SUITES = {
    "hotpotqa": Suite(
        SMALL,
        *_HOTPOT,
        150,
        _TWO | {"no model": {"retrieval": NO_MODEL}} | _modes("flare", "dragin", "atlas_paper", "none"),
        ("evidence_recall", "f1", "em", "sp_f1"),
        ablations=ABLATIONS,
    ),
    "large": Suite(
        LARGE,
        *_HOTPOT,
        100,
        _TWO | {"gold": {"retrieval": "once", "corpus": "gold"}},
        ("evidence_recall", "f1", "em"),
    ),
    "untitled": Suite(SMALL, *_HOTPOT, 75, _TWO, ("evidence_recall", "f1"), titles=False),
    "pubmedqa": Suite(SMALL, "pubmedqa", "pubmedqa/dev.json", 50, _TWO, ("accuracy", "evidence_recall")),
    **{
        hub: Suite(
            SMALL,
            "gorilla",
            f"gorilla/{hub}_dev.jsonl",
            20,
            _TWO,
            ("accuracy", "strict_accuracy", "hallucination"),
        )
        for hub in ("torchhub", "huggingface", "tensorflowhub")
    },
}


def run(data: Path, out: Path, name: str, limit: int | None) -> None:
    suite = SUITES[name]
    dataset = load_dataset(suite.dataset, data / suite.file)
    index = Memo(out).index(f"{suite.file.replace('/', '-')}-{suite.titles}", dataset, suite.titles)
    if limit == 0:
        return
    rag = Porag(suite.model, index, max_passages=suite.max_passages, prefix_cache_bytes=3 << 30)
    total = limit or suite.num_questions
    for done in range(0, total, QUESTIONS_PER_TURN):
        extra = suite.ablations if done < suite.num_ablation_questions else {}
        for method, options in (suite.methods | extra).items():
            if len(_rows(out / name / method)) < (end := min(done + QUESTIONS_PER_TURN, total)):
                evaluate(rag, dataset, out / name / method, limit=end, index=index, **options)
        print(f"{name}: {end} of {total}", flush=True)


def _rows(folder: Path) -> list[dict[str, Any]]:
    file = folder / "predictions.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def table(folder: Path, methods: list[str], metrics: tuple[str, ...], baseline: str) -> None:
    """Means over the questions that every method answered; the first two metrics also against `baseline`."""
    runs = {method: _rows(folder / method) for method in dict.fromkeys([*methods, baseline])}
    if not (size := min(map(len, runs.values()))):
        return
    failures = sum(row["error"] is not None for rows in runs.values() for row in rows[:size])
    print(f"\n{folder.name}: {size} questions, {failures} failures; against {baseline}, with 95% intervals")
    columns = [*metrics, "passages_read", "hop_rate", "model_hop_rate"]
    print(f"| method | {' | '.join(columns)} |")
    for method, rows in runs.items():
        cells = []
        for place, column in enumerate(columns):
            ours, theirs = ([row["scores"][column] for row in own[:size]] for own in (rows, runs[baseline]))
            cells.append(f"{sum(ours) / size:.2f}")
            if place < 2 and method != baseline:
                change = paired_bootstrap(ours, theirs)
                cells[-1] += f" ({change.value:+.2f}; {change.low:+.2f} to {change.high:+.2f})"
        print(f"| {method} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("action", choices=["run", "tables"])
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--limit", type=int, help="questions; 0 only builds the index")
    arguments = parser.parse_args()
    for name in arguments.suites:
        suite, folder = SUITES[name], arguments.out / name
        if arguments.action == "run":
            run(arguments.data, arguments.out, name, arguments.limit)
        else:
            table(folder, list(suite.methods), suite.metrics, "once")
            if suite.ablations:
                table(folder, [*suite.ablations, "atlas", "once"], suite.metrics[:2], "MLAG and LRP")


if __name__ == "__main__":
    main()
