"""The `thinking` switch, on templates that have one and on those that always think."""

import pytest

from porag_integrations import PoragError
from tests import tiny
from tests.scripted import scripted, tiny_rag

SWITCHED = "{% if not enable_thinking %}<think></think>{% endif %}"


def rag_with(ending):
    tokenizer = tiny.build_tokenizer()
    tokenizer = type(tokenizer)(tokenizer_object=tokenizer.backend_tokenizer, eos_token=tokenizer.eos_token)
    tokenizer.chat_template = tiny.TEMPLATE + ending
    return tiny_rag(tokenizer=tokenizer)


@pytest.mark.parametrize(("thinking", "thought"), [(None, ""), (False, ""), (True, "Hm.")])
def test_a_model_with_a_switch_thinks_only_on_request(thinking, thought):
    with scripted(lambda prompt: "Oslo." if "</think>" in prompt else "<think>Hm.</think>Oslo."):
        answer = rag_with(SWITCHED).ask("Where?", thinking=thinking)
    assert (answer.thinking, answer.text) == (thought, "Oslo.")


def test_endless_thinking_is_cut_to_leave_an_answer():
    # The script goes by position: 256 tokens of thought, the 11 that close it, and the answer.
    with scripted("m" * (256 + 11) + "Oslo."):
        answer = rag_with("<think>").ask("Where?")
    assert (answer.text, answer.finish_reason, answer.thinking) == ("Oslo.", "stop", "m" * 256)
    assert "cut short" in answer.warnings[0]


def test_false_stops_a_model_that_has_no_switch():
    with scripted("m" * 11 + "Oslo."):
        answer = rag_with("<think>").ask("Where?", thinking=False)
    assert (answer.text, answer.thinking) == ("Oslo.", "")


def test_thinking_is_refused_where_it_has_no_room():
    with pytest.raises(PoragError, match="no room for thinking"):
        tiny_rag().ask("Where?", thinking=True, answer_style="short")
