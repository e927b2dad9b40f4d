"""What a reply's words show about it, with no reference answer. The reward heads read these cues."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import regex

from ..results import Passage
from ..text.words import answer_words, find_names, split_sentences, terms

_BRIEF_WORDS = 4
_ENOUGH_NEW_TERMS = 3
_AUXILIARY = "is|are|was|were|do|does|did|has|have|had|can|could|will|would|should"
_ASKS_VERDICT = regex.compile(rf"(?:^\W*|[,.;] )(?:{_AUXILIARY})\b")
_ASKS_FACT = regex.compile(r"\b(?:what|which|who|whom|whose|where|when|how|or)\b")
_ASKS_NUMBER = regex.compile(r"^\W*when\b|\bwhen\W*$|\b(?:year|date|how (?:many|much|old|long|far))\b")


class Cues(NamedTuple):
    """Saved heads have a weight for each, in this order: any change needs a new `reward_heads.FORMAT`."""

    words_found: float
    pairs_found: float
    any_found: float
    is_span: float
    is_name: float
    is_title: float
    commonness: float
    brevity: float
    found_and_brief: float
    inverse_length: float
    in_first_passage: float
    terms_asked: float
    new_terms_found: float
    num_new_terms: float
    sentence_relevance: float
    new_terms_relevance: float
    is_verdict: float
    is_wanted_verdict: float
    is_short_for_verdict: float
    has_number: float
    has_wanted_number: float
    is_offered_choice: float


NUM_CUES = len(Cues._fields)


class CueReader:
    """A question and its passages, read once for all the replies. Only English questions have a kind."""

    def __init__(self, question: str, passages: Sequence[Passage]) -> None:
        words = [word for passage in passages for word in answer_words(passage.titled_text)]
        self._counts, self._pairs, self._text = Counter(words), set(pairwise(words)), f" {' '.join(words)} "
        self._titles = {tuple(answer_words(passage.title)) for passage in passages if passage.title}
        self._asked = set(terms(question))
        self._first = set(terms(passages[0].titled_text)) if passages else set()
        self._names: set[tuple[str, ...]] = set()
        self._sentences: list[set[str]] = []
        for passage in passages:
            for sentence in split_sentences(passage.text):
                self._names.update(tuple(answer_words(name.text)) for name in find_names(sentence))
                self._sentences.append({*terms(sentence), *terms(passage.title or "")})
        self._terms = set[str]().union(*self._sentences)
        self._relevances = [_share(list(self._asked), sentence) for sentence in self._sentences]
        question = question.lower()
        self._wants_verdict = bool(_ASKS_VERDICT.search(question)) and not _ASKS_FACT.search(question)
        self._wants_number = bool(_ASKS_NUMBER.search(question))
        self._offers_choice = " or " in question

    def cues(self, reply: str) -> Cues:
        """Each is from 0 to 1, and 0 for an empty reply."""
        if not (words := answer_words(reply)):
            return Cues(*[0.0] * NUM_CUES)
        own = terms(reply)
        new = [term for term in own if term not in self._asked]
        new_found = [term for term in new if term in self._terms]
        found, asked = _share(words, self._counts), _share(own, self._asked)
        brevity = min(_BRIEF_WORDS / len(words), 1.0)
        is_verdict, has_number = words[0] in ("yes", "no"), any(word[-1].isdigit() for word in words)
        return Cues(
            words_found=found,
            pairs_found=_share(list(pairwise(words)), self._pairs) if words[1:] else found,
            any_found=found > 0,
            is_span=f" {' '.join(words)} " in self._text,
            is_name=tuple(words) in self._names,
            is_title=tuple(words) in self._titles,
            commonness=fmean(math.tanh(math.log1p(self._counts[word]) / 3) for word in words),
            brevity=brevity,
            found_and_brief=found * brevity,
            inverse_length=1 / len(words),
            in_first_passage=_share(own, self._first),
            terms_asked=asked,
            new_terms_found=len(new_found) / max(len(own), 1),
            num_new_terms=min(len(set(new_found)) / _ENOUGH_NEW_TERMS, 1.0),
            sentence_relevance=self._relevance(own),
            new_terms_relevance=self._relevance(new),
            is_verdict=is_verdict,
            is_wanted_verdict=self._wants_verdict and is_verdict,
            is_short_for_verdict=self._wants_verdict / len(words),
            has_number=has_number,
            has_wanted_number=self._wants_number and has_number,
            is_offered_choice=self._offers_choice * asked,
        )

    def _relevance(self, own: Sequence[str]) -> float:
        """How well one sentence holds both these terms and the question's."""
        pairs = zip(self._sentences, self._relevances, strict=True)
        return max((relevance * _share(own, sentence) for sentence, relevance in pairs), default=0.0)


def _share(items: Sequence[object], known: Container[object]) -> float:
    return sum(item in known for item in items) / max(len(items), 1)
