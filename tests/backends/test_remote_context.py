"""Prompts near a server's limit, where our own estimate of their tokens is far off."""

import pytest

from llamaindex_ext import PoragLLM
from porag_integrations import Passage, Porag
from porag_integrations.errors import ContextFullError
from tests.backends.stand_in import stand_in

MANNERS = ["vllm", "llamacpp", "ollama", "lmstudio", "openai"]
CONTEXT = 2000
# A passage, and a tokenizer that makes 200 tokens of it. We would estimate 70 for one, and 600 for the other.
TEXTS = {
    "dense": ("zqxjkv " * 69, lambda text: len(text) * 200 // 483),
    "russian": ("собака " * 100, lambda text: 2 * len(text.split())),
}


class Shelf:
    def __init__(self, text):
        self.passages = [Passage(str(n), f"{n} {text}", score=1.0) for n in range(20)]

    def search(self, query, k, where=None):
        return self.passages[:k]


def rag_on(server, **settings):
    known = {"context_length": CONTEXT} if server.manner == "openai" else {}
    return Porag(base_url=server.url, grounding="off", **known, **settings)


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("manner", MANNERS)
def test_passages_fill_the_context_by_the_servers_own_count(manner, text):
    passage, count_tokens = TEXTS[text]
    with stand_in(manner, context=CONTEXT, count_tokens=count_tokens) as server:
        answer = rag_on(server).ask("Which?", index=Shelf(passage), retrieval="once", max_passages=20)
    assert answer.text == "Hello." and "context was full" in answer.warnings[0]
    assert answer.usage.prompt_tokens in map(server.count, server.requests)
    assert 0 <= CONTEXT - 256 - answer.usage.prompt_tokens < 220  # One more passage would not fit.


@pytest.mark.parametrize("manner", MANNERS)
def test_a_question_that_does_not_fit_is_an_error_even_if_a_stop_string_would_end_the_stream(manner):
    with stand_in(manner, context=CONTEXT, count_tokens=len, reply=lambda prompt: "Oslo\nand more") as server:
        rag = rag_on(server)
        with pytest.raises(ContextFullError):
            rag.ask("zqxjkv " * 400, answer_style="short")


@pytest.mark.parametrize("manner", ["vllm", "llamacpp", "ollama"])
def test_behind_a_proxy_that_hides_the_servers_own_routes_the_context_can_be_named(manner):
    with stand_in(manner, context=CONTEXT, count_tokens=len, has_own_routes=False) as server:
        rag = Porag(base_url=server.url, context_length=CONTEXT)
        assert rag.ask("zqxjkv " * 200).text == "Hello."
        with pytest.raises(ContextFullError):
            rag.ask("zqxjkv " * 400)


@pytest.mark.parametrize("manner", ["llamacpp", "ollama", "lmstudio"])
def test_a_context_that_has_shrunk_since_the_start_is_still_an_error(manner):
    with stand_in(manner) as server:
        rag, server.context = Porag(base_url=server.url), 50
        with pytest.raises(ContextFullError, match="context"):
            rag.ask("word " * 80)


def test_an_empty_stream_is_no_answer():
    with stand_in("lmstudio") as server:
        rag, server.ending = Porag(base_url=server.url), "empty"
        with pytest.raises(ContextFullError, match="wrote nothing"):
            rag.ask("Why?")


def test_a_thinker_keeps_room_to_think():
    passage, count_tokens = TEXTS["dense"]
    settings = {
        "context": CONTEXT,
        "count_tokens": count_tokens,
        "thought": "Hm. " * 200,
        "has_switch": False,
    }
    with stand_in(**settings) as server:
        answer = rag_on(server).ask("Which?", index=Shelf(passage), retrieval="once", max_passages=20)
    assert answer.text == "Hello." and answer.sources


def test_usage_is_the_servers_count():
    with stand_in("ollama", thought="Let me see.", has_switch=False) as server:
        usage = Porag(base_url=server.url).ask("Why is it so?").usage
    assert usage.prompt_tokens == usage.prefilled_tokens == 4 + 8
    assert usage.completion_tokens == usage.generated_tokens == len(server.tokens(server.requests[-1]))


def test_llamaindex_is_not_told_of_a_window_that_nobody_named():
    with stand_in("openai") as server:
        assert PoragLLM(base_url=server.url).metadata.context_window == 3900
        assert PoragLLM(base_url=server.url, context_length=8000).metadata.context_window == 8000
