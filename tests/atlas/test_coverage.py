"""The `Coverage` trigger, on real spans of a model that is sure of what it says."""

from dataclasses import dataclass

import pytest

from porag_integrations import Passage, PoragError
from porag_integrations.atlas import Adaptive, Coverage
from tests.scripted import scripted, tiny_rag

NAMED = "Where was the founder of Zorblax born?"  # Its terms: founder, Zorblax, born.
NAMELESS = "Who approves travel expenses abroad?"  # Four terms.
FOUNDER = "The founder of Zorblax is Mira Quell."


@dataclass
class Shelf:
    """Finds the same passages, whatever the query."""

    passages: list

    def search(self, query, k=4, where=None):
        return self.passages[:k]


@dataclass
class Finds:
    """A query that brings these passages."""

    passages: list

    def search(self, span, signal, library, k):
        yield from ()
        return f"query {span.hop}", self.passages


def signals(
    question, texts, draft="Nobody knows.", trigger=None, found=(), title=None, unsure=(), heeded=True
):
    """What the trigger says to each span, with that span. Unless `heeded`, no hop follows."""
    seen = []

    class Watched:
        def check(self, span):
            seen.append(((trigger or Coverage()).check(span), span))
            return seen[-1][0] if heeded else None

    index = Shelf([Passage(text, text, title=title) for text in texts])
    policy = Adaptive((Watched(),), Finds([Passage(text, text) for text in found]))
    with scripted(draft, unsure=unsure):
        tiny_rag(index=index).ask(question, retrieval=policy, min_relevance=0)
    return seen


def first(*arguments, **settings):
    return signals(*arguments, **settings)[0][0]


def test_the_score_is_the_share_of_terms_that_the_best_passage_lacks():
    signal = first(NAMED, ["Zorblax sells lamps.", FOUNDER])
    assert (signal.reason, signal.word, signal.threshold) == ("coverage", "born", Coverage().threshold)
    assert signal.score == pytest.approx(1 / 3)


def test_terms_spread_over_two_passages_do_not_cover_the_question():
    assert first(NAMED, [FOUNDER, "Mira Quell was born in Oslo."]).score == pytest.approx(1 / 3)


def test_one_passage_covers_it_with_its_title_and_in_any_inflection():
    texts = ["Its FOUNDERS were born in Oslo."]
    assert first(NAMED, texts, title="Zorblax") is None
    assert first(NAMED, texts).word == "Zorblax"


def test_a_question_with_no_name_may_lack_up_to_half_its_terms():
    assert first(NAMELESS, ["The lead approves travel."]) is None
    signal = first(NAMELESS, ["The lead approves leave."])
    assert (signal.word, signal.score, signal.threshold) == ("travel", 3 / 4, Coverage().nameless_threshold)


@pytest.mark.parametrize(
    ("draft", "fires"), [("It is Mira Quell.", True), ("It is Ada Lind.", False), ("It is the lead.", False)]
)
def test_a_name_that_the_draft_takes_from_a_passage_lowers_the_threshold(draft, fires):
    signal = first(NAMELESS, ["The lead, Mira Quell, approves travel expenses."], draft)
    assert (signal is not None) == fires


def test_a_question_of_stop_words_has_nothing_to_cover():
    assert first("Who is it?", [FOUNDER]) is None


def test_the_signal_points_at_the_content_word_that_the_model_doubted():
    signal, span = signals(NAMED, [FOUNDER], "She was born in Paris today.", unsure=["was", "Paris"])[0]
    assert [word.text for word in span.words if signal.position in word.positions] == ["Paris"]


def test_it_looks_at_the_first_sentence_only():
    seen = signals(NAMED, [FOUNDER], "Nobody knows. It is a secret.", heeded=False)
    assert [(signal is not None, span.hop) for signal, span in seen] == [(True, 0), (False, 0)]


def test_it_does_not_fire_after_a_hop_although_the_question_stays_uncovered():
    seen = signals(NAMED, [FOUNDER], found=["Mira Quell keeps bees."])
    assert [(signal is not None, span.hop) for signal, span in seen] == [(True, 0), (False, 1)]
    assert all(span.is_first for _, span in seen)


def test_scaling_moves_both_thresholds_and_stops_at_never():
    assert Coverage(0.1, 0.25).scaled(2) == Coverage(0.2, 0.5)
    assert first(NAMED, ["Tea is served at four."]).score == 1
    assert first(NAMED, ["Tea is served at four."], trigger=Coverage().scaled(1000)) is None
    with pytest.raises(PoragError, match="threshold"):
        Coverage(threshold=1.5)
