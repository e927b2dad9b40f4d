"""PORAG beside its baselines, on HotpotQA: its table in docs/benchmarks.md.

    python -m benchmarks.training DATA run      # resumable
    python -m benchmarks.training DATA tables

Each method trains its CPU recipe on hotpotqa/train.json, and is scored on dev.json as by `porag eval`
with `--corpus given --max-passages 3`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.common import TINY, row
from benchmarks.memo import Memo
from benchmarks.quality import read_rows
from porag_integrations import Porag
from porag_integrations.evaluation import evaluate, load_dataset, paired_bootstrap
from porag_integrations.evaluation.qa import answer_scores
from porag_integrations.scalers import BestOfN

RECIPES = {"porag": "cpu.yaml", "grpo": "cpu-grpo.yaml", "raft": "cpu-raft.yaml"}
METHODS = ("base", *RECIPES)
NUM_QUESTIONS = 300
_SETTINGS: dict[str, dict[str, Any]] = {
    "once": {"retrieval": "once"},
    "mlag": {"retrieval": "mlag"},
    "dragin": {"retrieval": "dragin"},
    "best-by-heads": {"retrieval": "once", "scaler": BestOfN(rater="heads")},
    "best-by-model": {"retrieval": "once", "scaler": BestOfN(rater="model")},
}


def _settings(method: str) -> list[str]:
    return list(_SETTINGS) if method == "porag" else ["once", "mlag"]


def run(data: Path, out: Path, methods: list[str], overrides: list[str]) -> None:
    dataset = load_dataset("hotpotqa", data / "hotpotqa" / "dev.json")
    index = Memo(out.parent).index("hotpotqa-dev.json-True", dataset)
    source = ["data.dataset=hotpotqa", f"data.train={data / 'hotpotqa' / 'train.json'}"]
    for method in methods:
        if method != "base" and not (out / method / "report.json").exists():
            # In its own process, so that the peak memory is this method's alone.
            command = [sys.executable, "-m", "porag_integrations", "train", RECIPES[method]]
            subprocess.run([*command, *source, f"out={out / method}", *overrides], check=True)
        rag = Porag(TINY, adapter=None if method == "base" else out / method / "adapter", max_passages=3)
        for name in _settings(method):
            folder = out / f"{method}-{name}"
            evaluate(
                rag, dataset, folder, limit=NUM_QUESTIONS, corpus="given", index=index, **_SETTINGS[name]
            )
        print(f"{method}: done", flush=True)


def _change(rows: list[dict[str, Any]], base: list[dict[str, Any]], score: str = "f1") -> str:
    now, then = ([item["scores"][score] for item in part] for part in (rows, base))
    change = paired_bootstrap(now, then)
    return f"{mean(now):.3f} ({change.value:+.3f}; {change.low:+.3f} to {change.high:+.3f})"


def _shortened(base: list[dict[str, Any]], rows: list[dict[str, Any]]) -> float:
    """The base model's F1 with each answer cut to the length of the tuned model's."""
    return mean(
        answer_scores(" ".join(old["text"].split()[: len(new["text"].split())]), old["answers"])["f1"]
        for old, new in zip(base, rows, strict=True)
    )


def show(out: Path) -> None:
    base, porag = (read_rows(out / f"{method}-once") for method in ("base", "porag"))
    print(f"{len(base)} questions; differences are from the base model with one search, with 95% intervals")
    row("method", "setting", "F1", "F1 from PORAG's", "recall", "EM", "words", "base F1 if cut", "failures")
    for method in METHODS:
        for name in _settings(method):
            if len(rows := read_rows(out / f"{method}-{name}")) == len(base) > 0:
                changes = _change(rows, base), _change(rows, porag) if len(porag) == len(base) else ""
                exact = mean(item["scores"]["em"] for item in rows)
                words = mean(len(item["text"].split()) for item in rows)
                failures = sum(item["error"] is not None for item in rows)
                recall, cut = _change(rows, base, "recall"), f"{_shortened(base, rows):.3f}"
                row(method, name, *changes, recall, exact, words, cut, failures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("action", choices=["run", "tables"])
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--set", action="append", default=[], help="an override, such as trainer.seed=1")
    arguments = parser.parse_args()
    out = arguments.out / "training"
    if arguments.action == "run":
        return run(arguments.data, out, arguments.methods, arguments.set)
    show(out)
    for file in sorted(out.glob("*/training.png")):
        report = json.loads(file.with_name("report.json").read_text())
        print(file.parent.name, {key: report.get(key) for key in ("training_seconds", "memory", "head_fit")})


if __name__ == "__main__":
    main()
