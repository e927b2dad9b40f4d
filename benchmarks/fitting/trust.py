"""Fits how far a scaler trusts a reply, on the short answers that every view of a train question gives.

python -m benchmarks.fitting.trust DATA    # It goes on where it stopped.
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

from porag_integrations import Porag
from porag_integrations.answering import views
from porag_integrations.evaluation.outcomes import holds_reference
from porag_integrations.fitted import Logistic
from porag_integrations.runtime.program import Program
from porag_integrations.scalers import Choice, Solver

from .. import sets
from ..common import LARGE, SMALL, row
from ..memo import Memo
from . import arguments, fit, save

NAMES = ("squad2", "hotpotqa", "2wiki")
_QUESTIONS = {LARGE: 14, SMALL: 25}  # Of each set.
_FOLDS = 6


@dataclass
class EveryView:
    """A scaler that only records."""

    answers: tuple[str, ...]
    rows: list[dict[str, Any]] = field(default_factory=list)

    def run(self, solver: Solver) -> Program[Choice]:
        plain, grounds = (yield from solver.plain()), solver.grounds
        if grounds is not None:
            others = yield from solver.viewing(1).each(len(grounds.views), lambda own, _: own.answer())
            self.rows = [
                {
                    "text": reply.text,
                    "right": any(holds_reference(reply.text, answer) for answer in self.answers),
                    "in_style": solver.is_in_style(reply),
                    "passes": all(claim.is_supported for claim in reply.claims),
                    "features": grounds.features(reply),
                }
                for reply in (plain, *others)
            ]
        return Choice(plain, [])


def recorded(data: Path, memo: Memo, model: str, count: int) -> Iterator[dict[str, Any]]:
    path = memo.folder / f"views-{Path(model).name}.jsonl"
    path.touch()
    done = {record["id"] for record in sets.read_lines(path)}
    items = {name: [i for i in sets.items(data, name, "train") if i.answers] for name in NAMES}
    pending = [(name, items[name][place]) for place in range(count) for name in NAMES]
    if pending := [(name, item) for name, item in pending if item.id not in done]:
        rag = Porag(model, quantization="w8a8", answer_style="short", prefix_cache_bytes=1 << 31)
        indexes = {name: sets.open_index(data, name, "train", memo) for name in NAMES}
    for name, item in pending:
        with memo.for_checking(), patch.object(views, "SMALL_WIDTH", math.inf):  # Every view, for both.
            rag.ask(item.question, index=indexes[name], scaler=(recorder := EveryView(item.answers)))
        record = {"id": item.id, "question": item.question, "answers": item.answers, "replies": recorder.rows}
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
    return (record for record in sets.read_lines(path) if record["replies"])


def fit_to(records: Sequence[dict[str, Any]]) -> Logistic:
    replies = [reply for record in records for reply in record["replies"]]
    return fit([reply["features"] for reply in replies], [reply["right"] for reply in replies], strength=0.3)


def gain(replies: list[dict[str, Any]], enough: float, margin: float) -> int:
    """In right answers, if `auto` keeps a plain answer with `enough` trust, and a rival needs `margin`."""
    plain, best = replies[0], max(replies, key=lambda reply: reply["trust"] * reply["in_style"])
    if plain["passes"] and (plain["trust"] >= enough or not best["passes"]):
        return 0
    if best["passes"] and not plain["passes"]:
        margin = 0.0
    return best["right"] - plain["right"] if best["trust"] > plain["trust"] + margin else 0


def main() -> None:
    given = arguments(__doc__)
    memo = Memo(given.work)
    by_model = {model: list(recorded(given.data, memo, model, count)) for model, count in _QUESTIONS.items()}
    records = [record for own in by_model.values() for record in own]
    save("trust", fit_to(records))
    for fold in range(_FOLDS):  # Thresholds are judged on questions that the weights have not seen.
        ids = set(sorted({record["id"] for record in records})[fold::_FOLDS])
        trust = fit_to([record for record in records if record["id"] not in ids])
        for reply in (reply for record in records if record["id"] in ids for reply in record["replies"]):
            reply["trust"] = trust(reply["features"])
    row("Auto.trust", "margin", *(f"{Path(model).name}, of {len(own)}" for model, own in by_model.items()))
    for enough, margin in product((0.4, 0.5, 0.6, 0.7), (0.0, 0.1, 0.2, 0.3)):
        gains = ([gain(record["replies"], enough, margin) for record in own] for own in by_model.values())
        row(enough, margin, *(f"{own.count(1)} mended, {own.count(-1)} spoiled" for own in gains))


if __name__ == "__main__":
    main()
