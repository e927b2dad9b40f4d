"""The candidates for one question: what its searches have found, and how likely each is to be evidence."""

import math
from collections.abc import Sequence

from ..fitted import Features, fitted, logit
from ..results import Passage
from ..text.words import find_words, split_sentences, terms
from .library import Library, distinct
from .ties import Ties, phrases, text_of

_DEPTH = 10
_MAX_PHRASES = 32


class Pool:
    """`history` is the turn before the question, if there was one."""

    def __init__(self, library: Library, question: str, k: int, history: str = "") -> None:
        self._library, self._question, self._history = library, question, history
        self.first = library.ranked(question, k)
        self.passages = list(self.first)
        self._ranks: dict[str, dict[str, float]] = {"rank": {}, "history_rank": {}, "onward_rank": {}}
        self._note("rank", library.skim(question, len(self.first)) if library.reranks else self.first)
        if history and library.is_index:
            self._note("history_rank", library.skim(f"{question} {history}", _DEPTH))

    def search(self, query: str) -> None:
        self._note("onward_rank", self._library.skim(query, _DEPTH))

    def follow(self, anchor: Passage) -> str:
        """Search on from a passage, for the part of the question that it leaves open. Returns the query.

        What completes an answer often shares no word with the question, so each phrase is looked up too.
        """
        asked, held = set(terms(self._question)), text_of(anchor)
        sentences = sorted(split_sentences(anchor.text), key=lambda text: -len(asked & set(terms(text))))
        known = asked | set(held.subject.split())
        leads = [phrase for text in sentences for phrase in phrases(text) if not set(terms(phrase)) <= known]
        leads = list(dict.fromkeys(leads))
        still_open = [word.text for word in find_words(self._question) if set(terms(word.text)) - held.terms]
        query = " ".join([*still_open, *leads[:4]]) or self._question
        self.search(query)
        if self._library.is_index:  # Another's retriever may be slow, or billed by the call.
            for phrase in [*phrases(self._question), *leads[:_MAX_PHRASES]]:
                self.passages += distinct(self._library.skim(phrase, 2, "keyword"), self.passages)
        return query

    def _note(self, name: str, found: Sequence[Passage]) -> None:
        ranks = self._ranks[name]
        for place, passage in enumerate(found):
            ranks[passage.id] = max(ranks.get(passage.id, 0.0), 1 / (1 + place / 3))
        self.passages += distinct(found, self.passages)

    def need_features(self) -> Features:
        """Whether the question needs more than the first search's best passage can give."""
        ties = Ties(self._question, "", self.first)
        asked, texts = ties.question.terms, [text_of(passage) for passage in self.first]
        best = texts[0]
        others = [ties.features(passage, self.first[:1]) for passage in self.first[1:]]
        return {
            **self._relevance(self.first[0]),
            "length": math.log1p(len(asked)),
            "num_phrases": math.log1p(len(ties.question.phrases)),
            "best_coverage": max(ties.share(asked, text.terms) for text in texts[:3]),
            "sentence_coverage": max((ties.share(asked, set(s.split())) for s in best.sentences), default=0),
            "subject_asked": any(ties.is_asked(text) for text in texts[:3]),
            "distinct_subjects": len({text.subject for text in texts}) / len(texts),
            **{
                f"other_{name}": max((other[name] for other in others), default=0.0)
                for name in ("added_coverage", "new_subject_asked", "link", "link_back")
            },
        }

    def need(self) -> float:
        return fitted("need")(self.need_features()) if self.first else 0.0

    def features(self, chosen: Sequence[Passage], need: float) -> list[tuple[Passage, Features]]:
        """Of each candidate, as the next passage after those chosen."""
        ties = Ties(self._question, self._history, self.passages)
        rows: list[tuple[Passage, Features]] = []
        for passage in distinct(self.passages, chosen) if self.first else ():
            own = ties.features(passage, chosen) | self._relevance(passage)
            own |= {name: ranks.get(passage.id, 0.0) for name, ranks in self._ranks.items()}
            own |= {"step": math.log1p(len(chosen)), "has_history": bool(self._history), "constant": 1.0}
            own |= {"is_first": not chosen, "best_relevance": self._relevance(self.first[0])["relevance"]}
            # The same tie means more in a question that spans passages.
            rows.append((passage, own | {f"need_{name}": need * value for name, value in own.items()}))
        return rows

    def chances(self, chosen: Sequence[Passage], need: float) -> list[tuple[Passage, float]]:
        """Each candidate's probability of adding evidence to those chosen, best first."""
        scored = [(passage, fitted("evidence")(own)) for passage, own in self.features(chosen, need)]
        return sorted(scored, key=lambda pair: -pair[1])

    def _relevance(self, passage: Passage) -> dict[str, float]:
        """What the reranker said, if there is one, and if the first search found the passage."""
        if not self._library.reranks:
            return {"reranks": 0.0, "is_reranked": 0.0, "relevance": 0.0, "behind_best": 0.0}
        own = next((logit(other.score) for other in self.first if other.id == passage.id), None)
        if own is None:
            return {"reranks": 1.0, "is_reranked": 0.0, "relevance": 0.0, "behind_best": 0.0}
        behind = math.log1p(logit(self.first[0].score) - own)
        return {"reranks": 1.0, "is_reranked": 1.0, "relevance": own / 5, "behind_best": behind}
