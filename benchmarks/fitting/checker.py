"""Fit the checker (found.json, unchanged.json and contradiction.json).

True statements are people's answers and the documents' own sentences. False ones are the same with one thing
changed, or checked against passages from which their evidence was taken out.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from porag_integrations import Passage
from porag_integrations.checking import Entailment
from porag_integrations.checking.checker import find_premise
from porag_integrations.checking.claims import Statement, find_statements
from porag_integrations.checking.facts import facts_of
from porag_integrations.fitted import Logistic, logit
from porag_integrations.text.words import proper_names, split_sentences

from .. import sets
from ..common import row
from ..memo import Memo
from . import arguments, fit, save
from .changes import CHANGES

_QUESTIONS = 90
# The share of people's true sentences that each model may mark. An answer of many sentences adds them up.
_FALSE_ALARMS = {"unsupported": 0.04, "contradicted": 0.02}


@dataclass(frozen=True)
class Example:
    kind: str
    statement: Statement
    passages: list[Passage]
    status: str


def _answered(data: Path, name: str) -> Iterator[tuple[sets.Item, list[Passage]]]:
    documents = {document["id"]: document for document in sets.documents(data, name, "train")}
    for item in [item for item in sets.items(data, name, "train") if item.answers and item.evidence][
        :_QUESTIONS
    ]:
        yield item, [Passage(id, documents[id]["text"], title=documents[id]["title"]) for id in item.evidence]


def _changed(
    kind: str, statement: Statement, passages: list[Passage], dice: random.Random
) -> Iterator[Example]:
    context = " ".join(passage.text for passage in passages)
    options = [text for change in CHANGES if (text := change(statement.text, context, dice))]
    if options:
        text = options[0] if dice.random() < 0.3 else dice.choice(options)
        yield Example(f"{kind}, changed", replace(statement, text=text), passages, "contradicted")


def _without_evidence(statement: Statement, passages: list[Passage]) -> list[Passage]:
    for fact in find_premise(statement, passages)[:2]:
        quote = fact.quote().text
        passages = [replace(passage, text=passage.text.replace(quote, "")) for passage in passages]
    return passages


def examples(data: Path) -> Iterator[Example]:
    dice = random.Random(0)
    for name in ("clapnq", "mtrag"):
        for item, passages in _answered(data, name):
            statements = find_statements(item.answers[0])
            for statement in dice.sample(statements, min(2, len(statements))):
                yield Example(name, statement, passages, "supported")
                if dice.random() < 0.5:
                    yield from _changed(name, statement, passages, dice)
                elif name == "clapnq":  # mtrag's passages repeat each other, so the evidence would remain.
                    rest = _without_evidence(statement, passages)
                    yield Example("evidence removed", statement, rest, "unsupported")
    for name in ("squad2", "tatqa", "hotpotqa"):
        for item, passages in _answered(data, name):
            context = " ".join(passage.text for passage in passages)
            answer = item.answers[-1]
            if answer in context and (statements := find_statements(answer, item.question)):
                yield Example(f"{name}, short", statements[0], passages, "supported")
                cells = [f.text.rpartition(": ")[2][:-1] for f in facts_of(passages[0]) if f.is_cell]
                wrong = [
                    other for other in cells or proper_names(context) if other not in answer + item.question
                ]
                for statement in find_statements(dice.choice(wrong), item.question)[:1] if wrong else ():
                    yield Example(f"{name}, wrong short", statement, passages, "unsupported")
            sentences = [
                text for text in split_sentences(context) if 40 < len(text) < 250 and "|" not in text
            ]
            if sentences:
                statement = Statement(dice.choice(sentences))
                yield Example("copied", statement, passages, "supported")
                yield from _changed("copied", statement, passages, dice)


def padded(data: Path) -> Iterator[Example]:
    """A true start with another answer's end, as a model goes on from what it read to what it recalls."""
    dice = random.Random(1)
    for name in ("clapnq", "mtrag"):
        answers = [(find_statements(item.answers[0]), passages) for item, passages in _answered(data, name)]
        sentences = [statement.text for statements, _ in answers for statement in statements]
        for statements, passages in answers:
            for statement in statements[:1] + statements[2:3]:
                start = statement.text.rstrip(". ").split()[: dice.randint(6, 20)]
                end = dice.choice(sentences).split()[-dice.randint(6, 14) :]
                yield Example("padded", Statement(" ".join([*start, "and", *end])), passages, "unsupported")


def main() -> None:
    given = arguments(__doc__)
    rows, kept = [], []
    with Memo(given.work).for_checking():
        for example in [*examples(given.data), *padded(given.data)]:
            if premise := find_premise(example.statement, example.passages):
                rows.append(Entailment().features(example.statement, premise, example.passages))
                kept.append(example)
    labels = [example.status == "supported" for example in kept]
    by_people = [features for features, e in zip(rows, kept, strict=True) if e.kind in ("clapnq", "mtrag")]

    def against(status: str) -> tuple[Logistic, float]:
        """The model for one way of failing, and the logit under which people's true sentences may fall."""
        own = [
            (f, e.status != status)
            for f, e in zip(rows, kept, strict=True)
            if e.status in (status, "supported")
        ]
        sides = [label for _, label in own]
        weights = [len(sides) / (2 * sides.count(label)) for label in sides]  # Each side counts the same.
        model = fit([features for features, _ in own], sides, weights, strength=0.3)
        return model, logit(np.quantile([model(features) for features in by_people], _FALSE_ALARMS[status]))

    model, least = against("unsupported")
    # A short answer is one claim, and no paraphrase, so it gets no such allowance.
    weights = {**model.weights, "is_short": model.weights["is_short"] + least}
    save("found", found := Logistic(weights, model.bias - least))
    model, least = against("contradicted")
    save("unchanged", unchanged := replace(model, bias=model.bias - least))
    # To say "contradicted" of what is merely absent misleads, so that error counts double.
    failing = [(features, e.status == "contradicted") for features, e in zip(rows, kept, strict=True)]
    failing = [pair for pair, label in zip(failing, labels, strict=True) if not label]
    costs = [1 if is_contradicted else 2 for _, is_contradicted in failing]
    save("contradiction", fit(*zip(*failing, strict=True), costs))

    accepted = defaultdict(list)
    for features, example in zip(rows, kept, strict=True):
        accepted[example.kind].append(min(found(features), unchanged(features)) >= 0.5)
    row("kind", "examples", "judged supported")
    for kind, verdicts in accepted.items():
        row(kind, len(verdicts), fmean(verdicts))


if __name__ == "__main__":
    main()
