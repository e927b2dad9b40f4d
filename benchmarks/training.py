"""Training from a folder alone, and PORAG beside its baselines. It goes on where it stopped.

python -m benchmarks.training DATA [METHOD ...]

The folder holds the articles of squad2's dev corpus. PORAG is `porag train --docs`; the other methods take
its questions, steps and adapter shape. All are scored on squad2's dev questions, which none has seen.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import fields
from pathlib import Path
from statistics import fmean

from trl import GRPOConfig, SFTConfig

from porag_integrations import Index, Porag
from porag_integrations.evaluation.outcomes import outcome_scores
from porag_training.recipe import load_recipe

from . import sets
from .common import TINY, change, row
from .memo import Memo

METHODS = ("porag", "base", "raft", "grpo", "ppo")


def write_folder(data: Path, folder: Path) -> None:
    articles = defaultdict(list)
    for document in sets.documents(data, "squad2", "dev"):
        articles[document["title"]].append(document["text"])
    folder.mkdir(parents=True, exist_ok=True)
    for number, (title, texts) in enumerate(articles.items()):
        (folder / f"{number}.md").write_text("\n\n".join([f"# {title}", *texts]), encoding="utf-8")


def baseline_recipe(method: str, out: Path) -> Path:
    recipe = load_recipe("docs.yaml").model_dump(exclude_defaults=True)
    recipe |= {"method": method, "out": str(out / method)}
    del recipe["data"]["writer"]
    files = {"train": "questions.jsonl", "held_out": "held_out.jsonl", "index": "index"}
    recipe["data"] |= {key: str(out / "porag" / name) for key, name in files.items()} | {"held_out_limit": 2}
    if kind := {"grpo": GRPOConfig, "raft": SFTConfig}.get(method):
        known = {field.name for field in fields(kind)}
        recipe["trainer"] = {key: value for key, value in recipe["trainer"].items() if key in known}
    if method == "raft":
        # A row is a question, where the others have a group.
        recipe["trainer"]["per_device_train_batch_size"] = 1
        del recipe["trainer"]["loss_type"]
    (file := out / f"{method}.yaml").write_text(json.dumps(recipe))
    return file


def train(method: str, data: Path, out: Path) -> None:
    """In a process of its own, so that the peak memory is this method's alone."""
    if method == "porag":
        write_folder(data, out / "articles")
        arguments = ["--docs", str(out / "articles"), f"out={out / method}"]
    else:
        arguments = [str(baseline_recipe(method, out))]
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "porag_integrations", "train", *arguments], check=True)
    print(f"{method}: the command took {(time.monotonic() - started) / 60:.1f} minutes")


def score(method: str, data: Path, out: Path, memo: Memo) -> None:
    options = load_recipe("docs.yaml").data.model_dump(include={"answer_style", "max_passages"})
    if method != "base":
        options["adapter"] = out / method / "adapter"
    items = sets.items(data, "squad2", "dev")
    with Index(out / "porag" / "index", create=False, reranker=memo.rerank) as index, memo.for_checking():
        answers = Porag(TINY, index, **options).ask_many([item.question for item in items])
    rows = [
        outcome_scores(answer, item.answers) | {"text": answer.text}
        for item, answer in zip(items, answers, strict=True)
    ]
    (out / f"{method}.json").write_text(json.dumps(rows))


def show(out: Path) -> None:
    rows = {m: json.loads(file.read_text()) for m in METHODS if (file := out / f"{m}.json").exists()}
    row("method", "right", "wrong", "refused", "right, from PORAG's", "words", "steps", "minutes", "GB")
    for method, own in rows.items() if {"base", "porag"} <= rows.keys() else ():
        right, wrong, behind = (
            change([r[key] for r in own], [r[key] for r in rows[other]])
            for key, other in (("right", "base"), ("wrong", "base"), ("right", "porag"))
        )
        words, cost = fmean(len(r["text"].split()) for r in own), ()
        if method != "base":
            report = json.loads((out / method / "report.json").read_text())
            cost = (
                report["steps"],
                report["training_seconds"] / 60,
                report["memory"]["peak_process_bytes"] / 1e9,
            )
        row(method, right, wrong, fmean(r["refused"] for r in own), behind, words, *cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("methods", nargs="*", default=list(METHODS), help="porag must have run first.")
    parser.add_argument("--out", type=Path, default=Path("runs/training"))
    given = parser.parse_args()
    memo = Memo(given.out)
    for method in given.methods:
        if method != "base" and not (given.out / method / "report.json").exists():
            train(method, given.data, given.out)
        if not (given.out / f"{method}.json").exists():
            score(method, given.data, given.out, memo)
    show(given.out)


if __name__ == "__main__":
    main()
