"""Reasoning models on servers: each way that thinking arrives, with a switch for it and without."""

from contextlib import contextmanager

import pytest

from porag_integrations import Porag
from porag_integrations.backends import Order, Sampling
from porag_integrations.backends.remote import generation as remote_generation
from porag_integrations.text.codec import Transcript
from tests.backends.stand_in import stand_in

THOUGHT = (
    "Okay, the user asks where.\n\n" + "Let me see. " * 80 + "Done."
)  # More than an answer's 256 tokens.
KINDS = {
    "vllm with a parser": {"manner": "vllm", "shows": "field"},
    "vllm without": {"manner": "vllm", "shows": "unopened"},
    "both tags": {"manner": "lmstudio", "shows": "tags"},
    "ollama, thinking only": {"manner": "ollama", "shows": "unopened"},
    "gpt-oss": {"manner": "ollama", "shows": "field"},
    "openai": {"manner": "openai", "shows": "hidden", "refused_fields": ("max_tokens", "logprobs")},
    "only on hard questions": {"manner": "llamacpp", "shows": "field", "probe_thought": None},
}
SWITCHED = list(KINDS)[:4]


@contextmanager
def thinker(kind, has_switch=False):
    settings = {"thought": THOUGHT, "has_switch": has_switch, "reply": lambda prompt: "Oslo.\nIn Norway."}
    with stand_in(**KINDS[kind], **settings) as server:
        yield Porag(base_url=server.url), server


def streamed(events, kind):
    return "".join(event.text for event in events if event.type == kind)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_always_thinks_gives_its_answer_apart_from_its_thought(kind):
    with thinker(kind) as (rag, server):
        events = list(rag.stream("Where?"))
        answer, short = events[-1].answer, rag.ask("Where?", answer_style="short")
        server.reply = lambda prompt: '{"town": "Oslo"}'
        assert rag.ask("Where?", json_schema={"type": "object"}).text == '{"town": "Oslo"}'
    assert (answer.text, answer.finish_reason, answer.warnings) == ("Oslo.\nIn Norway.", "stop", [])
    assert streamed(events, "text") == answer.text and streamed(events, "thinking") == answer.thinking
    assert answer.thinking.endswith("" if kind == "openai" else THOUGHT) and short.text == "Oslo."
    assert not any("Let me see" in str(request) for request in server.requests)


@pytest.mark.parametrize("has_switch", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_an_order_of_one_token_gets_the_answers_first_with_its_probabilities(kind, has_switch):
    with thinker(kind, has_switch) as (rag, _):
        backend = rag._backend
        prompt = backend.codec.encode_chat([{"role": "user", "content": "Where?"}])
        generation = backend.start(Order(prompt, Sampling(), 1, Transcript(backend.codec), observes=True))
        backend.run(generation, 1, None)
        backend.wait(lambda: not generation.running)
    assert (generation.error, generation.finish_reason, generation.text) == (None, "length", "Oslo")
    likeliest = {backend.codec.decode([token]): p for token, p in generation.confidences[0].likeliest}
    assert likeliest == ({} if "token probabilities" in backend.lacks else {"Oslo": pytest.approx(0.9)})
    assert ("token probabilities" in backend.lacks) == (kind == "openai")


@pytest.mark.parametrize("kind", SWITCHED)
def test_a_model_with_a_switch_thinks_only_on_request(kind):
    with thinker(kind, has_switch=True) as (rag, _):
        asked, plain = rag.ask("Where?", thinking=True), rag.ask("Where?")
    assert (asked.thinking, plain.thinking) == (THOUGHT, "")
    assert asked.text == plain.text == "Oslo.\nIn Norway."


@pytest.mark.parametrize("kind", KINDS)
def test_thinking_that_never_ends_is_no_answer(kind, monkeypatch):
    monkeypatch.setattr(remote_generation, "THINKING_TOKENS", 8)
    with thinker(kind) as (rag, _):
        answer = rag.ask("Where?")
    assert (answer.text, answer.finish_reason) == ("", "length") and "no answer followed" in answer.warnings[
        0
    ]


@pytest.mark.parametrize("kind", SWITCHED)
def test_where_thinking_can_be_switched_off_that_rescues_the_answer(kind, monkeypatch):
    monkeypatch.setattr(remote_generation, "THINKING_TOKENS", 8)
    with thinker(kind, has_switch=True) as (rag, _):
        answer = rag.ask("Where?", thinking=True, max_new_tokens=20)
    assert (answer.text, answer.finish_reason) == ("Oslo.\nIn Norway.", "stop")
    assert "without thinking" in answer.warnings[0]


def test_a_servers_limit_is_not_taken_for_our_budget(monkeypatch):
    monkeypatch.setattr(remote_generation, "THINKING_TOKENS", 0)
    with stand_in(thought="Hm.", has_switch=False, reply=lambda prompt: "one two three four five") as server:
        answer = Porag(base_url=server.url).ask("Count.", max_new_tokens=6, token_budget=100)
    assert (answer.text, answer.finish_reason, answer.usage.completion_tokens) == ("one two", "length", 6)


def test_a_thinker_may_answer_at_once():
    with thinker("vllm without") as (rag, server):
        server.thought = ""
        answer = rag.ask("Where?")
    assert (answer.thinking, answer.text) == ("", "Oslo.\nIn Norway.")


def test_asking_a_model_that_cannot_think_is_not_passed_over():
    with stand_in() as server:
        answer = Porag(base_url=server.url).ask("Why?", thinking=True)
    assert answer.text == "Hello." and "no switch for thinking" in answer.warnings[0]
