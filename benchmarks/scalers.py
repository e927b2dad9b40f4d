"""Each scaler beside the plain answer, on dev questions of three sets. It goes on where it stopped.

python -m benchmarks.scalers DATA [SCALER ...] [--model NAME] [--questions N] [--skip N]
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

from porag_integrations import Answer, Porag
from porag_integrations.evaluation.outcomes import outcome_scores
from porag_integrations.evaluation.qa import answer_scores
from porag_integrations.scalers import SCALERS

from . import sets
from .common import SMALL, change, row
from .memo import Memo

NAMES = ("squad2", "hotpotqa", "2wiki")


def measured(item: sets.Item, answer: Answer) -> dict[str, Any]:
    scores = outcome_scores(answer, item.answers) | {"f1": answer_scores(answer.text, item.answers)["f1"]}
    return scores | {"text": answer.text, "tokens": answer.usage.generated_tokens}


def report(rows: list[dict[str, Any]], scalers: list[str]) -> None:
    row(f"{len(rows)} questions", "right", "F1", "replaced", "tokens", "times the plain answer's")
    for name in ("plain", *scalers):
        own, plain = ([r[key] for r in rows] for key in (name, "plain"))
        changes = [change([a[key] for a in own], [a[key] for a in plain]) for key in ("right", "f1")]
        replaced = fmean(a["text"] != b["text"] for a, b in zip(own, plain, strict=True))
        tokens, least = (fmean(answer["tokens"] for answer in part) for part in (own, plain))
        row(name, *changes, replaced, f"{tokens:.0f}", f"{tokens / least:.1f}")
    for name in NAMES:
        print(
            name,
            {
                key: round(fmean(r[key]["right"] for r in rows if r["set"] == name), 2)
                for key in ("plain", *scalers)
            },
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scalers", nargs="*", default=list(SCALERS))
    parser.add_argument("--work", type=Path, default=Path("runs/scorecard"))
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--questions", type=int, default=34, help="Of each set.")
    parser.add_argument("--skip", type=int, default=0, help="Of each set, before the first that is asked.")
    given = parser.parse_args()

    memo, path = Memo(given.work), given.work / f"scalers-{Path(given.model).name}.jsonl"
    path.touch()
    done = {r["id"] for r in sets.read_lines(path)}
    items = {name: [item for item in sets.items(given.data, name, "dev") if item.answers] for name in NAMES}
    chosen = [(name, items[name][given.skip + place]) for place in range(given.questions) for name in NAMES]
    if pending := [(name, item) for name, item in chosen if item.id not in done]:
        rag = Porag(
            given.model, quantization="w8a8", answer_style="short", seed=0, prefix_cache_bytes=1 << 31
        )
        indexes = {name: sets.open_index(given.data, name, "dev", memo) for name in NAMES}
    for name, item in pending:
        overrides = [{"scaler": scaler} for scaler in given.scalers]
        with memo.for_checking():
            plain = rag.ask(item.question, index=indexes[name])
            others = rag.ask_many([item.question] * len(overrides), overrides=overrides, index=indexes[name])
        answers = {"plain": plain, **dict(zip(given.scalers, others, strict=True))}
        record = {"set": name, "id": item.id} | {key: measured(item, a) for key, a in answers.items()}
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
    ids = {item.id for _, item in chosen}
    report([record for record in sets.read_lines(path) if record["id"] in ids], given.scalers)


if __name__ == "__main__":
    main()
