"""Judging one statement against passages.

Words find what was invented, and entailment finds what was turned round. Neither is enough, so two fitted
models weigh both, on a premise of the few sentences that share the most with the statement. One asks whether
it is found there at all, the other whether a detail was changed, and the lower answer counts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from ..fitted import Features, fitted
from ..results import Passage, Quote
from ..text.words import terms
from ..validation import Checked, Share
from .claims import Statement
from .encoders import ENTAILMENT_MODEL, entailment
from .facts import Fact, facts_of, in_words
from .mismatch import changes_unit, name_terms, numbers, replaces, turns_round, word_terms

_MAX_FACTS = 3


class Verdict(NamedTuple):
    """A plain (status, score) pair will do as well."""

    status: Literal["supported", "unsupported", "contradicted"]
    score: float
    quotes: Sequence[Quote] = ()


@runtime_checkable
class Checker(Protocol):
    def check(self, statement: Statement, passages: Sequence[Passage]) -> Verdict:
        """Whether the passages bear out `statement.text`, or with `statement.is_denied` its opposite."""


@dataclass(frozen=True)
class Entailment(Checked):
    """`model` is a cross-encoder for entailment. A statement is supported from a score of `threshold`."""

    model: str = ENTAILMENT_MODEL
    threshold: Share = 0.5
    device: str | None = None  # By default, that of the language model.

    def check(self, statement: Statement, passages: Sequence[Passage]) -> Verdict:
        premise = find_premise(statement, passages)
        if not premise:
            return Verdict("unsupported", 0.0)
        features = self.features(statement, premise, passages)
        quotes = list(dict.fromkeys(fact.quote() for fact in premise))
        score = min(fitted("found")(features), fitted("unchanged")(features))
        if features["changed_unit"]:  # Too rare for a fitted weight, and it leaves no doubt.
            score = 0.0
        if statement.is_denied:  # What is unsupported is not thereby false.
            if score >= self.threshold:
                return Verdict("contradicted", 1 - score, quotes)
            score = features["contradiction"] * min(2 * (1 - features["missing_share"]), 1)
        elif score < self.threshold and fitted("contradiction")(features) >= 0.5:
            return Verdict("contradicted", score, quotes)
        return (
            Verdict("supported", score, quotes) if score >= self.threshold else Verdict("unsupported", score)
        )

    def features(
        self, statement: Statement, premise: Sequence[Fact], passages: Sequence[Passage]
    ) -> Features:
        """`premise` has the closest fact first."""
        text, closest = statement.text, premise[0]
        order = {passage.id: place for place, passage in enumerate(passages)}
        whole = in_words(sorted(premise, key=lambda fact: (order[fact.passage.id], fact.start)))
        said = word_terms(text)
        closeness = len(said & word_terms(in_words([closest]))) / max(len(said), 1)
        # Several sentences seem to entail any mixture of their words, so the closest is read alone too.
        is_chain = _is_chain(text, premise)
        reads_closest = len(premise) > 1 and closeness >= 0.5 and not is_chain
        premises = [whole, in_words([closest])] if reads_closest else [whole]
        readings = entailment(self.model, [(premise_text, text) for premise_text in premises], self.device)
        entailed, contradicted = max(entailed for entailed, _ in readings), readings[0][1]

        missing = said - word_terms(whole)
        everything = " ".join(passage.titled_text for passage in passages)
        nowhere = missing - word_terms(everything)
        missing_share = len(missing) / max(len(said), 1)
        own = statement.answer or text  # A question's words are not the answer's fault.
        answer_terms = set(terms(statement.answer))
        return {
            "entailment": entailed,
            "contradiction": contradicted,
            "close_contradiction": contradicted * (1 - missing_share),
            "closest_contradiction": readings[-1][1] * closeness,
            "closest_entailment": readings[-1][0],
            "missing_share": missing_share,
            "invented_words": math.log1p(len(nowhere)),
            "unexplained_words": (1 - entailed) * math.log1p(len(missing)),
            "closeness": closeness,
            "missing_number": bool(numbers(own) - numbers(whole)),
            "replaced_number": replaces(text, closest.text, numbers),
            "missing_name": bool(name_terms(own) & missing),
            "replaced_name": not is_chain and replaces(text, closest.text, name_terms),
            "changed_unit": changes_unit(text, whole),
            "turned_round": closeness * turns_round(text, closest.text),
            "is_short": bool(statement.answer),
            "answer_apart": bool(answer_terms - closest.terms) and len({f.passage.id for f in premise}) == 1,
        }


def find_premise(statement: Statement, passages: Sequence[Passage]) -> list[Fact]:
    """The few facts that cover the most of a statement's words.

    Numbers only settle ties. Otherwise a wrong number would fetch the sentence that it was taken from.
    """
    facts = [fact for passage in passages for fact in facts_of(passage)]
    headings = {passage.id: word_terms(passage.full_title) for passage in passages}
    said, about = word_terms(statement.text), word_terms(statement.about)
    figures, answer = numbers(statement.text), word_terms(statement.answer)
    open_terms, open_figures = set(said), set(figures)

    def gain(fact: Fact) -> float:
        heading = headings[fact.passage.id]
        # A cell's column is often a year, which is as much its name as any word.
        labels = numbers(fact.text.rpartition(": ")[0]) if fact.is_cell else set()
        new: float = len(open_terms & fact.terms) + len(open_figures & labels)
        new += 0.75 * len(open_terms & heading - fact.terms)
        held = numbers(fact.text)
        if not new and not (open_figures & held and not (said and _is_taken(premise, figures))):
            return 0
        ties = len(open_figures & held) + len(answer & fact.terms) + len(said & (fact.terms | heading)) / 4
        return new + 0.4 * ties + 0.1 * len(about & (fact.terms | heading))

    premise: list[Fact] = []
    while facts and len(premise) < _MAX_FACTS and gain(best := max(facts, key=gain)) > 0:
        premise.append(best)
        facts.remove(best)
        open_terms -= best.terms | headings[best.passage.id]
        open_figures -= numbers(best.text)
    return premise


def _is_chain(text: str, premise: Sequence[Fact]) -> bool:
    """Whether a second fact names someone in the closest one, and has all that the statement adds to it."""
    closest = premise[0]
    added = word_terms(text) - word_terms(in_words([closest]))
    between = name_terms(closest.text) - word_terms(text)
    says_more_than_a_name = bool(added - name_terms(text))
    return says_more_than_a_name and any(added <= fact.terms and between & fact.terms for fact in premise[1:])


def _is_taken(premise: Sequence[Fact], figures: set[str]) -> bool:
    """Whether the closest fact has a number of its own that the statement lacks, and may have replaced."""
    return not premise or bool(numbers(premise[0].text) - figures)
