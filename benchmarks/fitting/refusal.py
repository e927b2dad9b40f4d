"""Fit whether the passages hold an answer (answerability.json). Run it after `hops`.

Each question is weighed on what the default gathers for it; some again with their evidence out of the index.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from porag_integrations import Index
from porag_integrations.checking.answerability import Answerability, weigh
from porag_integrations.fitted import Features, logit
from porag_integrations.prompts.conversation import Conversation
from porag_integrations.search.chain import Chain, Gathered
from porag_integrations.search.library import Library
from porag_integrations.search.pool import Pool

from .. import sets
from ..common import row
from ..memo import Memo
from . import arguments, fit, save

_QUESTIONS = {
    "squad2": 200,
    "clapnq": 90,
    "covidqa": 70,
    "tatqa": 40,
    "mtrag": 50,
    "hotpotqa": 40,
    "2wiki": 40,
}
_PASSAGES = 6
_RARE_WEIGHT = 2
_REFUSED_IN_ERROR = 0.07  # Of the answerable questions, over all sets.


def weighed(index: Index, item: sets.Item, where: dict[str, Any] | None) -> tuple[Gathered, Answerability]:
    conversation = Conversation(item.messages)
    pool = Pool(Library(index, where), conversation.query, _PASSAGES, conversation.history)
    gathered = Chain().gather(pool, conversation.query, _PASSAGES)
    return gathered, weigh(conversation.query, gathered.passages, gathered.need)


def examples(name: str, index: Index, items: list[sets.Item]) -> Iterator[tuple[str, Features]]:
    for place, item in enumerate(items):
        gathered, found = weighed(index, item, None)
        if not item.answers or not item.evidence:
            yield "unanswerable", found.features
            continue
        if item.is_covered_by(gathered.passages) or name == "mtrag":
            yield "answerable", found.features
        if name != "mtrag" and place % 3:  # mtrag's other documents often answer as well.
            yield "evidence removed", weighed(index, item, item.without_evidence)[1].features


def main() -> None:
    given = arguments(__doc__)
    memo, groups = Memo(given.work), defaultdict(list)
    with memo.for_checking():
        for name, count in _QUESTIONS.items():
            index = sets.open_index(given.data, name, "train", memo)
            for kind, features in examples(name, index, sets.items(given.data, name, "train")[:count]):
                groups[name, kind].append(features)
    rows = [features for group in groups.values() for features in group]
    labels = [kind == "answerable" for (_, kind), group in groups.items() for _ in group]
    # A question that is asked of the right passage and has no answer is the rarest kind, and the hardest.
    weights = [
        _RARE_WEIGHT if kind == "unanswerable" else 1 for (_, kind), group in groups.items() for _ in group
    ]
    model = fit(rows, labels, weights)
    scores = [model(features) for features, label in zip(rows, labels, strict=True) if label]
    model = replace(model, bias=model.bias - logit(np.quantile(scores, _REFUSED_IN_ERROR)))
    save("answerability", model)
    row("set", "questions", "count", "refused")
    for (name, kind), group in groups.items():
        row(name, kind, len(group), fmean(model(features) < 0.5 for features in group))


if __name__ == "__main__":
    main()
