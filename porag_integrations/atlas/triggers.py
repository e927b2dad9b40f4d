"""Triggers other than MLAG: our second signal, and the published baselines."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ..text.words import find_words, proper_names, terms
from ..validation import Checked, Share, Weight
from .span import Signal, Span


@runtime_checkable
class Trigger(Protocol):
    def check(self, span: Span) -> Signal | None:
        """Called on each drafted sentence while a hop is possible. A signal starts one."""


def least_sure(span: Span) -> tuple[str, int]:
    """The content word that the model doubted most, and the position of its least likely token."""
    words = [word for word in span.words if word.word.is_content] or span.words
    places = [(word.text, position) for word in words for position in word.positions]
    return min(places, key=lambda place: span.confidence(place[1]).probability, default=("", span.start))


@dataclass(frozen=True)
class Coverage(Checked):
    """Catches the confidently wrong: fires when no one passage holds enough of the question's terms.

    The score is the share of terms that the best passage lacks. Facts about named things often span several
    passages, so `threshold` is low, and applies when the question has a name, or the draft takes one from
    the passages; otherwise `nameless_threshold` does. It looks at the first span only, and only before the
    first hop: a question that spans passages keeps its score however much is read.
    """

    threshold: Share = 0.04
    nameless_threshold: Share = 0.5

    def scaled(self, factor: float) -> "Coverage":
        return Coverage(min(self.threshold * factor, 1), min(self.nameless_threshold * factor, 1))

    def check(self, span: Span) -> Signal | None:
        asked = set(terms(span.question))
        if not asked or not span.is_first or span.hop > 0:
            return None
        missing = min((asked - set(terms(p.titled_text)) for p in span.passages), key=len, default=asked)
        said = asked | set(terms(span.text))
        names = (set(terms(name)) for passage in span.passages for name in proper_names(passage.text))
        is_named = proper_names(span.question) or any(name and name <= said for name in names)
        threshold = self.threshold if is_named else self.nameless_threshold
        if (score := len(missing) / len(asked)) <= threshold:
            return None
        word = next(
            w.text for w in find_words(span.question) if w.is_content and missing & set(terms(w.text))
        )
        return Signal("coverage", word, least_sure(span)[1], score, threshold)


@dataclass(frozen=True)
class Always:
    """Fires on every first span: the baseline for what a trigger saves."""

    def check(self, span: Span) -> Signal | None:
        return Signal("always", *least_sure(span), 1.0, 0.0) if span.is_first else None


@dataclass(frozen=True)
class Flare(Checked):
    """FLARE (Jiang et al., 2023): fires when any token of the sentence is less likely than `threshold`."""

    threshold: Share = 0.6
    needs = "token probabilities"

    def scaled(self, factor: float) -> "Flare":
        return Flare(min(self.threshold / factor, 1))

    def check(self, span: Span) -> Signal | None:
        position = min(range(span.start, span.end), key=lambda p: span.confidence(p).probability)
        if (probability := span.confidence(position).probability) >= self.threshold:
            return None
        word = next((word.text for word in span.words if position in word.positions), "")
        return Signal("flare", word, position, probability, self.threshold)


@dataclass(frozen=True)
class Rind(Checked):
    """DRAGIN's RIND (Su et al., 2024): entropy x the most attention from a later token, in the last layer.

    Attention is renormalised over the span, as in the authors' code, but not multiplied by the span's length,
    which their paper does not do. It fires on the first content word over the threshold, and keeps the text
    before that word.
    """

    threshold: Weight = 0.1
    needs = "attention"

    def scaled(self, factor: float) -> "Rind":
        return Rind(self.threshold * factor)

    def check(self, span: Span) -> Signal | None:
        size = span.num_rows
        rows = span.rows(-1).mean(0)[:, span.start : span.start + size]
        influence = (rows / rows.sum(1, keepdim=True).clamp(min=1e-12)).tril(-1).amax(0).tolist()
        for word in span.words:
            for position in word.positions if word.word.is_content else ():
                if position - span.start < size:
                    score = span.confidence(position).entropy * influence[position - span.start]
                    if score > self.threshold:
                        return Signal(
                            "rind", word.text, word.positions[0], score, self.threshold, keeps_lead=True
                        )
        return None
