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


@pytest.mark.parametrize(("ending", "opening"), [("<think>", ""), ("", "<think>")], ids=["template", "model"])
def test_a_stop_string_holds_only_once_the_thought_has_ended(ending, opening):
    with scripted(f"{opening}A\nB</think>\n\nOslo\nmore"):
        answer = rag_with(ending).ask("Where?", answer_style="short", max_new_tokens=64)
    assert (answer.thinking, answer.text, answer.finish_reason) == ("A\nB", "Oslo", "stop")


@pytest.mark.parametrize(("ending", "warns"), [("", True), (SWITCHED, False), ("<think>", False)])
def test_asking_a_model_without_a_switch_to_think_is_not_passed_over(ending, warns):
    with scripted("</think>Oslo."):
        answer = rag_with(ending).ask("Where?", thinking=True)
    assert any("no switch for thinking" in warning for warning in answer.warnings) == warns
