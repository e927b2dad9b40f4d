"""Right, wrong and refused answers on nine sets, beside plain RAG. It goes on where it stopped.

python -m benchmarks.scorecard DATA [--model NAME] [--questions N]
"""

import argparse
import json
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from porag_integrations import Answer, Index, Porag, Source
from porag_integrations.checking.claims import admits_ignorance
from porag_integrations.evaluation import paired_bootstrap
from porag_integrations.evaluation.outcomes import outcome_scores
from porag_integrations.text.words import split_sentences

from . import sets
from .common import LARGE, change, row
from .memo import Memo

NAMES = (*sets.TRAINABLE, "xquad_en")
_COLUMNS = ("right", "wrong", "refused", "wrong_unmarked", "evidence", "passages", "hops", "cpu_seconds")
_TUTORIAL_PASSAGES = 4
# LangChain's RAG tutorial pulls this prompt, rlm/rag-prompt, from its hub.
_TUTORIAL_PROMPT = (
    "You are an assistant for question-answering tasks. Use the following pieces of retrieved context to "
    "answer the question. If you don't know the answer, just say that you don't know. Use three sentences "
    "maximum and keep the answer concise.\nQuestion: {question} \nContext: {context} \nAnswer:"
)
Case = tuple[sets.Item, dict[str, Any] | None]


def cases(items: list[sets.Item], count: int, offset: int) -> Iterator[Case]:
    """Every fifth has no answer: one of the set's own, or else one whose evidence is out of the index."""
    answerable = (item for item in items if item.answers and item.evidence)
    unanswerable = (replace(item, answers=()) for item in items if not item.evidence)
    for place in range(offset, offset + count):
        if place % 5 < 4:
            yield next(answerable), None
        elif item := next(unanswerable, None):
            yield item, None
        else:
            item = next(answerable)
            yield replace(item, answers=(), evidence=()), item.without_evidence


def ours(rag: Porag, index: Index, item: sets.Item, where: Any) -> Answer:
    return rag.ask(item.messages if item.history else item.question, index=index, where=where)


def plain(rag: Porag, index: Index, item: sets.Item, where: Any) -> Answer:
    """A vector search for the question. An answer that opens with "I don't know" counts as a refusal."""
    found = index.search(item.question, _TUTORIAL_PASSAGES, where, mode="vector", rerank=False)
    context = "\n\n".join(passage.titled_text for passage in found)
    answer = rag.ask(_TUTORIAL_PROMPT.format(question=item.question, context=context))
    if any(map(admits_ignorance, split_sentences(answer.text)[:1])):
        answer.finish_reason = "no_evidence"
    return replace(answer, sources=[Source(**vars(passage)) for passage in found])


def measured(item: sets.Item, answer: Answer, cpu_seconds: float) -> dict[str, Any]:
    scores = outcome_scores(answer, item.answers)
    scores |= {"passages": len(answer.sources), "cpu_seconds": cpu_seconds}
    if item.answers:
        scores["evidence"] = item.is_covered_by(answer.sources)
        scores["hops"] = any(search.hop for search in answer.retrievals)
    return {"question": item.question, "answers": item.answers, "scores": scores, **answer.to_dict()}


def report(rows: list[dict[str, Any]]) -> None:
    row("set", "method", "questions", *_COLUMNS)
    for name in (*NAMES, "all"):
        for method in ("ours", "plain"):
            own = [r["scores"] for r in rows if r["method"] == method and name in (r["set"], "all")]
            columns = [[scores[column] for scores in own if column in scores] for column in _COLUMNS]
            row(name, method, len(own), *(fmean(values) if values else "" for values in columns))
    scores = {(r["set"], r["id"], r["method"]): r["scores"] for r in rows}
    paired = [(name, id) for name, id, method in scores if method == "plain" and (name, id, "ours") in scores]
    for column in ("right", "wrong_unmarked") if paired else ():
        sides = [[scores[name, id, method][column] for name, id in paired] for method in ("ours", "plain")]
        print(f"{column}, ours less plain, {len(paired)} questions: {paired_bootstrap(*sides)}")


def beside_exact(rows: list[dict[str, Any]], exact: list[dict[str, Any]]) -> None:
    """What quantization changes, on the questions that both runs have."""
    own, other = ({(r["set"], r["id"]): r for r in part if r["method"] == "ours"} for part in (rows, exact))
    if pairs := [(own[key], other[key]) for key in own if key in other]:
        right = change(*([r["scores"]["right"] for r in side] for side in zip(*pairs, strict=True)))
        same = fmean(a["text"] == b["text"] for a, b in pairs)
        print(f"right, beside the exact path's, {len(pairs)} questions: {right}; the same text: {same:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/scorecard"))
    parser.add_argument("--model", default=LARGE)
    parser.add_argument("--quantization")
    parser.add_argument("--questions", type=int, default=17, help="Of each set.")
    parser.add_argument("--split", default="dev", choices=("dev", "train"))
    parser.add_argument("--methods", nargs="*", default=["ours", "plain"], choices=("ours", "plain"))
    given = parser.parse_args()

    memo = Memo(given.work)
    path = given.work / f"{Path(given.model).name}-{given.quantization or 'exact'}-{given.split}.jsonl"
    path.touch()
    done = {(r["set"], r["id"], r["method"]) for r in sets.read_lines(path)}
    names = NAMES if given.split == "dev" else sets.TRAINABLE
    chosen = {
        name: list(cases(sets.items(given.data, name, given.split), given.questions, offset))
        for offset, name in enumerate(names)
    }
    # A question of each set in turn, so that a run which is cut short is still a fair sample.
    pending = [
        (name, *chosen[name][place], method)
        for place in range(given.questions)
        for name in names
        for method in given.methods
        if (name, chosen[name][place][0].id, method) not in done
    ]
    if pending:
        rag = Porag(given.model, quantization=given.quantization)
        indexes = {name: sets.open_index(given.data, name, given.split, memo, "auto") for name in names}
    for name, item, where, method in pending:
        started = time.process_time()
        answer = {"ours": ours, "plain": plain}[method](rag, indexes[name], item, where)
        record = {"set": name, "id": item.id, "method": method}
        record |= measured(item, answer, time.process_time() - started)
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
    report(sets.read_lines(path))
    exact = given.work / f"{Path(given.model).name}-exact-{given.split}.jsonl"
    if given.quantization and exact.exists():
        beside_exact(sets.read_lines(path), sets.read_lines(exact))


if __name__ == "__main__":
    main()
