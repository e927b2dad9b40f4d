"""Where answers are checked, no method of ours may trade the plain answer for a worse one."""

import pytest

from porag_integrations import Index
from porag_integrations.scalers import SCALERS, Auto, BestOfN
from tests.scalers.test_selection import in_turn
from tests.scripted import scripted, tiny_rag

TEXTS = [
    "Snapshots are compressed with Zstandard.",
    "Snapshots of logs are compressed monthly, and kept in the cellar.",
    "Old snapshots are deleted by the night shift.",
    "Tea is served at four in the garden.",
]
QUESTION = "What are snapshots compressed with?"


@pytest.fixture(scope="module")
def rag():
    index = Index()
    index.add_texts(TEXTS, ids=list("abcd"))
    options = {"retrieval": "once", "max_passages": 3, "max_new_tokens": 60, "seed": 0}
    return tiny_rag(index=index, grounding=None, **options)


@pytest.mark.parametrize("scaler", SCALERS)
def test_a_supported_plain_answer_stands(rag, scaler):
    with scripted(in_turn(TEXTS[0], "With cheese.")):
        answer = rag.ask(QUESTION, scaler=scaler, samples=2, token_budget=250)
    assert answer.text == TEXTS[0] and TEXTS[0] in [candidate.text for candidate in answer.candidates]


@pytest.mark.parametrize("scaler", ["auto", "self_consistency", "re2"])
def test_a_failing_plain_answer_gives_way_to_a_supported_one(rag, scaler):
    with scripted(in_turn("With cheese.", TEXTS[0])):
        answer = rag.ask(QUESTION, scaler=scaler, samples=2)
    assert answer.text == TEXTS[0] and all(claim.is_supported for claim in answer.claims)


def test_a_refusal_is_not_traded_for_a_guess(rag):
    with scripted(in_turn("The passages do not say.", "With cheese."), verdict=in_turn(0.0, 1.0)):
        assert rag.ask(QUESTION, scaler="self_consistency", samples=2).finish_reason == "no_evidence"


def test_auto_spends_nothing_on_an_answer_that_it_trusts(rag):
    with scripted(TEXTS[0], verdict=0.9) as script:
        rag.ask(QUESTION, scaler="auto")
        assert len(script.prompts) == 1
        assert len(rag.ask(QUESTION, scaler=Auto(trust=1.0)).candidates) > 1


def test_auto_spends_nothing_on_a_supported_list_or_where_the_callers_thresholds_are_met(rag):
    with scripted(TEXTS[0]) as script:
        rag.ask("List all that is said about snapshots.", scaler="auto", retrieval="atlas")
        assert len(script.prompts) == 1
    with scripted("With cheese."):
        assert len(rag.ask(QUESTION, scaler=Auto(confidence=0, support=0)).candidates) == 1


def test_a_callers_own_rater_has_the_last_word(rag):
    scaler = BestOfN(samples=2, rater=lambda question, answer, sources: float("cheese" in answer))
    with scripted(in_turn(TEXTS[0], "With cheese.")):
        assert rag.ask(QUESTION, scaler=scaler).text == "With cheese."


def test_a_short_answer_stays_short_after_working():
    wordy = "Having read the question again, I find that the answer is 42."
    with scripted(in_turn(wordy, "42")) as script:
        answer = tiny_rag().ask("How many?", scaler="re2", answer_style="short", max_new_tokens=80)
    assert answer.text == "42"
    assert all("Question: How many?\nReply with the answer alone." in prompt for prompt in script.prompts)
