"""What a caller may pass, and how a mistake is named."""

import pytest

from porag_integrations import PoragError
from porag_integrations.engine.lookup import Lookup
from porag_integrations.scalers import BestOfN, EntropyGuided
from tests.frameworks.handbook import QUESTION, TwoHops
from tests.scripted import scripted, tiny_rag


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
