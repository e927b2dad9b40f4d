"""The model's verdict on its passages decides a refusal, whatever else the prompt holds."""

import pytest

from porag_integrations.prompts.wording import NOT_ANSWERED, NOTHING_RELEVANT
from tests.answering.conftest import chat
from tests.scripted import scripted

COST = "How much does the Kestrel gauge cost?"
INVENTED = "It costs 40 crowns. That is cheap."
TOOL = {"name": "weather", "parameters": {"type": "object"}}


@pytest.mark.parametrize(
    ("question", "options"),
    [
        (COST, {}),
        (f"Hello,\n\n{COST}", {}),
        ([{"role": "system", "content": "Be kind to our staff. " * 15}, *chat(COST)], {}),
        (f"I am new here, and I have been asked to order a few things. {'Thank you. ' * 60}{COST}", {}),
        (chat("Who designed it?", "Ada Kroll.", COST), {}),
        (COST, {"tools": [TOOL]}),
        (COST, {"retrieval": "once"}),
        (COST, {"scaler": "self_consistency", "samples": 2}),
        (COST, {"answer_style": "short"}),
    ],
    ids=range(9),
)
def test_nothing_switches_a_refusal_off_and_the_draft_is_not_streamed(rag, question, options):
    with scripted(INVENTED, reading=f"Search: {COST}", verdict=0.01):
        *events, done = rag.stream(question, **options)
    answer = done.answer
    assert (answer.text, answer.finish_reason, answer.claims) == (NOT_ANSWERED, "no_evidence", [])
    assert "".join(event.text for event in events if event.type == "text") == NOT_ANSWERED
    assert answer.sources and not any(source.cited for source in answer.sources)
    assert answer.evidence == pytest.approx(0.01, abs=1e-4)


@pytest.mark.parametrize("option", ["min_relevance", "min_evidence"])
def test_either_threshold_at_zero_always_answers(rag, option):
    with scripted(INVENTED, verdict=0.0):
        assert rag.ask(COST, **{option: 0}).text == INVENTED


def test_min_evidence_is_compared_with_the_verdict(rag):
    with scripted(INVENTED, verdict=0.8):
        reasons = [rag.ask(COST, min_evidence=least).finish_reason for least in (0.79, 0.81)]
    assert reasons == ["stop", "no_evidence"]


def test_a_model_that_says_neither_yes_nor_no_refuses_nothing(rag):
    with scripted(INVENTED, verdict="Perhaps"):
        answer = rag.ask(COST)
    assert (answer.text, answer.evidence) == (INVENTED, None)


def test_a_call_of_a_tool_is_not_refused(rag):
    with scripted('<tool_call>\n{"name": "weather", "arguments": {}}\n</tool_call>', verdict=0.0):
        assert rag.ask("Will it rain in Lima?", tools=[TOOL]).finish_reason == "tool_calls"


@pytest.mark.parametrize(
    "question",
    [
        f"The Kestrel gauge costs 40 crowns.\n\n{COST}",
        chat("The Kestrel gauge costs 40 crowns.", "OK.", COST),
    ],
)
def test_what_the_user_has_said_supports_an_answer(rag, question):
    with scripted("The Kestrel gauge costs 40 crowns."):
        (claim,) = rag.ask(question).claims
    assert claim.is_supported and claim.quotes[0].passage_id == "message 1"


def test_a_filter_that_matches_nothing_is_named(rag):
    with scripted(INVENTED) as script:
        answer = rag.ask(COST, where={"team": "nobody"})
    assert answer.finish_reason == "no_evidence" and "'team': 'nobody'" in answer.text and not script.prompts


@pytest.mark.parametrize("refusal", [NOT_ANSWERED, NOTHING_RELEVANT])
@pytest.mark.parametrize("before", [COST, f"I am a contractor. {COST}"])
def test_the_model_never_sees_an_earlier_refusal(rag, refusal, before):
    with scripted("Staff get 25 days of leave a year.") as script:
        answer = rag.ask(chat(before, refusal, "How much leave do staff get?"))
    assert answer.finish_reason == "stop" and refusal not in script.prompts[0]
    assert ("I am a contractor" in script.prompts[0]) == (before != COST)


def test_a_negative_answer_is_an_answer_though_the_model_takes_it_for_none(rag):
    with scripted("Lunch is not provided.", verdict=0.01):
        answer = rag.ask("What about lunch in the canteen?")
    assert answer.finish_reason == "stop" and [claim.status for claim in answer.claims] == ["supported"]


def test_a_reply_that_only_repeats_the_question_is_refused(rag):
    with scripted(COST.lower()):
        assert rag.ask(COST).finish_reason == "no_evidence"
