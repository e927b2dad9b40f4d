"""From what a caller passes to what is searched for and asked."""

import pytest

from porag_integrations import PoragError
from porag_integrations.engine.lookup import Lookup
from porag_integrations.prompts.conversation import Conversation
from porag_integrations.scalers import BestOfN, EntropyGuided
from tests.frameworks.handbook import QUESTION, TwoHops
from tests.scripted import scripted, tiny_rag


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("My build fails with E4012.\n\nHow do I fix it?", "My build fails with E4012.\n\nHow do I fix it?"),
        ("Question: I have an X2.\nHow do I reset it?\nAnswer:", "I have an X2.\nHow do I reset it?"),
        ("Context: lamps\n---\nQuery: Who sells them?\n\nBe brief.", "Who sells them?"),
        ("Lamps are sold here. " * 40 + "\nWho sells them?", "Who sells them?"),
    ],
    ids=range(4),
)
def test_the_query_is_the_whole_question_without_its_template(text, query):
    assert Conversation(text).query == query


@pytest.mark.parametrize(
    ("latest", "refers_back"), [("Where was she born?", True), ("Is there a gym here?", False)]
)
def test_only_a_follow_up_is_searched_with_the_turn_before(latest, refers_back):
    turns = [("user", "Who approves travel?"), ("assistant", "Ada Kroll does."), ("user", latest)]
    conversation = Conversation([{"role": role, "content": text} for role, text in turns])
    assert conversation.question == latest and ("Ada Kroll" in conversation.query) == refers_back


def test_a_short_answer_is_its_first_line_with_text():
    with scripted("\n Oslo\nAnd more."):
        assert tiny_rag().ask(QUESTION, answer_style="short").text == "Oslo"


@pytest.mark.parametrize(
    ("defaults", "call"),
    [
        ({"index": TwoHops(), "trigger_threshold": 2}, {"retrieval": "once"}),
        (
            {"index": TwoHops(), "retrieval": "atlas", "trigger_threshold": 2, "where": {"a": 1}},
            {"index": None},
        ),
        ({"scaler": "auto", "samples": 2}, {"scaler": None}),
        ({"kv_budget": 64, "eviction": "snapkv"}, {"kv_budget": None}),
    ],
)
def test_a_call_can_switch_off_a_default(defaults, call):
    with scripted("Oslo"):
        assert tiny_rag(**defaults).ask(QUESTION, **call).text == "Oslo"


class Strings:
    def search(self, query, k=4, where=None):
        return ["a text"]


class NoChoice:
    def run(self, solver):
        return solver.answer()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda rag: rag.ask_many(None), "list of questions"),
        (lambda rag: rag.ask_many(["a"], overrides={"seed": 1}), "overrides"),
        (lambda rag: rag.ask_many(["a"], on_answer=3), "on_answer"),
        (lambda rag: rag.ask("a", index=Strings()), "Passage"),
        (lambda rag: rag.ask("a", scaler=NoChoice()), "Choice"),
        (lambda rag: tiny_rag(adapter=["a"]), "adapter must be"),
        (lambda rag: Lookup("5"), "max_tokens"),
        (lambda rag: BestOfN(rater="x"), "rater"),
        (lambda rag: EntropyGuided(betas=1), "betas"),
    ],
)
def test_a_wrong_type_is_named(mistake, message):
    with pytest.raises(PoragError, match=message):
        mistake(tiny_rag(max_new_tokens=2))


@pytest.mark.parametrize("latest", ["What did she study?", "How old is that town?"])
def test_a_chain_of_follow_ups_keeps_its_subject(latest):
    turns = [
        "Is there a gym here?",
        "No.",
        "Who founded Zorblax?",
        "Mira Quell.",
        "Where was she born?",
        "Lindau.",
    ]
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate([*turns, latest])]
    query = Conversation(messages).query
    assert all(name in query for name in ("Zorblax", "Mira Quell", "Lindau")) and "gym" not in query
