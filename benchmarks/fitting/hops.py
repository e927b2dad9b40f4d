"""Fit when to search again (need.json) and which passage to read next (evidence.json)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from porag_integrations import Index, Passage
from porag_integrations.fitted import Features, Logistic, logit
from porag_integrations.prompts.conversation import Conversation
from porag_integrations.search.chain import Chain
from porag_integrations.search.library import Library
from porag_integrations.search.pool import Pool

from .. import sets
from ..common import row
from ..memo import Memo
from . import arguments, fit, save

_QUESTIONS = {name: 90 if name in sets.SINGLE_HOP else 150 for name in sets.TRAINABLE}
_PASSAGES = 4
_SINGLE_HOP_RATE = 0.16  # The most that any single-hop set may search again before writing.


@dataclass
class Case:
    name: str
    item: sets.Item
    library: Library

    def pool(self) -> Pool:
        conversation = Conversation(self.item.messages)
        return Pool(self.library, conversation.query, _PASSAGES, conversation.history)


def cases(name: str, index: Index, items: list[sets.Item]) -> Iterator[Case]:
    for place, item in enumerate(items[: _QUESTIONS[name]]):
        if item.evidence:
            library = Library(index, None)
            library.reranks = place % 5 > 0  # The same weights must serve an index with no reranker.
            yield Case(name, item, library)


def fit_need(all_cases: list[Case]) -> None:
    known = [case for case in all_cases if case.name != "mtrag"]
    rows = [case.pool().need_features() for case in known]
    model = fit(rows, [case.name in sets.MULTI_HOP for case in known])
    scores = {name: [] for name in _QUESTIONS}
    for case, features in zip(known, rows, strict=True):
        scores[case.name].append(model(features))
    threshold = max(np.quantile(scores[name], 1 - _SINGLE_HOP_RATE) for name in sets.SINGLE_HOP)
    save("need", replace(model, bias=model.bias - logit(threshold)))


def steps(case: Case, model: Logistic | None) -> Iterator[tuple[Features, bool]]:
    """Each candidate at each step, along the model's own choices, or at first along the right ones."""
    pool, item = case.pool(), case.item
    need = pool.need()
    chosen: list[Passage] = []
    while len(chosen) < _PASSAGES and (rows := pool.features(chosen, need)):
        found = {passage.source for passage in chosen if item.is_evidence(passage)}
        if not item.quote:  # Evidence is named by document, so nothing is known of its other passages.
            rows = [(passage, features) for passage, features in rows if passage.source not in found]
        if not rows:
            return
        labels = [item.is_evidence(passage) for passage, _ in rows]
        yield from zip((features for _, features in rows), labels, strict=True)
        scores = labels if model is None else [model(features) for _, features in rows]
        chosen.append(rows[int(np.argmax(scores))][0])
        if need > Chain().threshold and len(chosen) < _PASSAGES:
            pool.follow(chosen[-1])


def report(all_cases: list[Case], chain: Chain) -> None:
    row(
        f"set, min_probability {chain.min_probability}",
        "questions",
        "one search",
        "chain",
        "passages",
        "searches again",
    )
    for name in _QUESTIONS:
        results = []
        limit = 6 if name == "musique" else _PASSAGES
        for case in (case for case in all_cases if case.name == name):
            pool = case.pool()
            once = case.item.is_covered_by(pool.first[:limit])
            gathered = chain.gather(pool, "", limit)
            read = gathered.passages
            results.append((once, case.item.is_covered_by(read), len(read), len(gathered.searches) > 1))
        row(name, len(results), *map(fmean, zip(*results, strict=True)))


def main() -> None:
    given = arguments(__doc__)
    memo = Memo(given.work)
    all_cases: list[Case] = []
    for name in _QUESTIONS:
        index = sets.open_index(given.data, name, "train", memo)
        all_cases += cases(name, index, sets.items(given.data, name, "train"))
    fit_need(all_cases)
    model = None
    for _ in range(2):
        rows, labels = zip(*(step for case in all_cases for step in steps(case, model)), strict=True)
        model = fit(rows, labels)
    save("evidence", model)
    for least in (0.01, Chain().min_probability, 0.07):  # How much evidence is lost by reading less.
        report(all_cases, Chain(min_probability=least))


if __name__ == "__main__":
    main()
