"""What is read, and what is refused, before the model writes a word. Searches are memoised, so it can resume.

python -m benchmarks.evidence DATA [found] [refusals] [remote]

"remote" writes whole answers, on our engine and on llama.cpp, whose programs must be on the PATH.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from porag_integrations import Porag

from . import llama_cpp, sets
from .common import TINY, row
from .memo import Memo

_REFUSAL_SETS = ("squad2", "covidqa", "clapnq", "hotpotqa", "2wiki")


def found(rag: Porag, name: str, items: list[sets.Item], index: Any) -> None:
    limit = 6 if name == "musique" else 4
    items = [item for item in items if item.evidence]

    def read(question: Any, **options: Any) -> Any:
        reading, _ = rag._read_first(
            question, {"index": index, "grounding": "off", "min_relevance": 0, **options}
        )
        return reading

    def share(readings: list[Any]) -> float:
        return fmean(item.is_covered_by(r.sources) for item, r in zip(items, readings, strict=True))

    once = [share([read(i.question, retrieval="once", max_passages=k) for i in items]) for k in (2, 3, limit)]
    default = [read(item.messages, max_passages=limit) for item in items]
    lower: Any = ""
    if name in sets.MULTI_HOP:
        lower = share([read(item.question.lower(), max_passages=limit) for item in items])
    passages, hops = fmean(len(r.sources) for r in default), fmean(r.num_hops > 0 for r in default)
    row(name, len(items), limit, *once, share(default), lower, passages, hops)


def refusals(rag: Porag, name: str, items: list[sets.Item], index: Any) -> None:
    groups: dict[str, list[bool]] = {"with evidence": [], "evidence removed": [], "unanswerable": []}
    for item in items:
        reading, is_refused = rag._read_first(item.messages, {"index": index})
        if not item.evidence:
            groups["unanswerable"].append(is_refused)
        elif name in sets.SINGLE_HOP:
            groups["with evidence"].append(is_refused)
            without = {"index": index, "where": item.without_evidence}
            groups["evidence removed"].append(rag._read_first(item.messages, without)[1])
        elif item.is_covered_by(reading.sources):
            groups["with evidence"].append(is_refused)
    row(name, *(f"{fmean(group):.2f} of {len(group)}" if group else "" for group in groups.values()))


def after_answering(rags: list[Porag], name: str, items: list[sets.Item], index: Any) -> None:
    options = {"index": index, "max_passages": 4, "max_new_tokens": 16, "min_relevance": 0}
    shares = [
        fmean(item.is_covered_by(rag.ask(item.question, **options).sources) for item in items) for rag in rags
    ]
    row(name, len(items), *shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=["found", "refusals"])
    parser.add_argument("--work", type=Path, default=Path("runs/scorecard"))
    parser.add_argument("--questions", type=int, default=100, help="Of each set.")
    given = parser.parse_args()
    memo, rag = Memo(given.work), Porag(TINY)  # The model only counts tokens.

    def run(measure: Any, names: tuple[str, ...]) -> None:
        for name in names:
            items = sets.items(given.data, name, "dev")[: given.questions]
            measure(rag, name, items, sets.open_index(given.data, name, "dev", memo))

    if "found" in given.tables:
        once = ("once, 2", "once, 3", "once, limit")
        row("set", "questions", "limit", *once, "default", "in lower case", "passages read", "searches again")
        run(found, sets.ALL)
    if "refusals" in given.tables:
        row("set", "refused with evidence", "with it removed", "of the unanswerable")
        with memo.for_checking():
            run(refusals, _REFUSAL_SETS)
    if "remote" in given.tables:
        row("set", "questions", "evidence, our engine", "llama.cpp")
        with llama_cpp.running(TINY, "Q8_0", settings="") as url, memo.for_checking():
            both = [rag, Porag(base_url=url)]
            run(lambda _, *rest: after_answering(both, *rest), ("hotpotqa", "2wiki"))


if __name__ == "__main__":
    main()
