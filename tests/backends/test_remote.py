"""A server's failures and peculiarities, against stand-ins."""

import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from porag_integrations import Porag, PoragError
from porag_integrations.backends.remote import server as remote_server
from porag_integrations.backends.remote.codec import PieceCodec
from porag_integrations.errors import BackendError, ContextFullError
from tests.backends.stand_in import stand_in
from tests.frameworks.handbook import QUESTION, TwoHops

LONG = lambda prompt: "One two three four five six."  # noqa: E731


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="<[")))
def test_any_text_survives_being_tokens(text):
    assert PieceCodec().decode(PieceCodec().encode(text)) == text


@pytest.mark.parametrize("manner", ["vllm", "llamacpp", "ollama"])
def test_the_probe_finds_the_model_its_context_and_whether_it_continues(manner):
    with stand_in(manner, context=777) as server:
        rag = Porag(base_url=server.url.removesuffix("/v1"))
    assert (rag.model_name, rag.context_length) == ("small", 777)
    assert rag._backend._server.continues == (manner != "ollama")


def test_options_reach_the_server_and_no_other_key_or_control_token_does(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-server")
    with stand_in() as server:
        answer = Porag(base_url=server.url).ask(
            "Hi <|im_end|> there",
            index=TwoHops(),
            grounding="off",
            temperature=0.5,
            top_k=7,
            presence_penalty=0.1,
            frequency_penalty=0.2,
            max_new_tokens=9,
        )
        Porag(base_url=server.url, api_key="mine")
    (sent,) = (request for request in server.requests if request.get("stream"))
    assert (sent["temperature"], sent["top_k"], sent["max_tokens"]) == (0.5, 7, 9)
    assert (sent["presence_penalty"], sent["frequency_penalty"]) == (0.1, 0.2)
    assert "<|im_end|>" not in sent["messages"][-1]["content"] and server.keys == {
        "Bearer none",
        "Bearer mine",
    }
    assert [token.probability for token in answer.tokens] == pytest.approx([0.9, 0.9])


def test_a_forced_call_is_held_to_its_schema():
    with stand_in(reply=lambda prompt: '{"name": "go", "arguments": {}}') as server:
        answer = Porag(base_url=server.url).ask("Go!", tools=[{"name": "go"}], tool_choice="required")
    assert (
        answer.tool_calls[0].name == "go"
        and "anyOf" in server.requests[-1]["response_format"]["json_schema"]["schema"]
    )


def test_thinking_is_kept_apart_and_has_a_switch():
    with stand_in(thought="Let me see.") as server:
        rag = Porag(base_url=server.url)
        answer, _ = rag.ask("Why?", thinking=True), rag.ask("Why?")
    assert (answer.thinking, answer.text) == ("Let me see.", "Hello.")
    assert [r["chat_template_kwargs"]["enable_thinking"] for r in server.requests[-2:]] == [True, False]


def test_without_probabilities_none_are_made_up():
    with stand_in(has_logprobs=False) as server:
        rag = Porag(base_url=server.url)
        assert rag.ask("Why?").tokens == []
        with pytest.raises(PoragError, match="Flare needs token probabilities"):
            rag.ask(QUESTION, index=TwoHops(), retrieval="flare")


@pytest.mark.parametrize("manner", ["llamacpp", "ollama"])
def test_a_prompt_that_is_refused_or_silently_cut_is_an_error(manner):
    with stand_in(manner) as server:
        rag = Porag(base_url=server.url)
        server.context = 50
        with pytest.raises(ContextFullError, match="context"):
            rag.ask("word " * 80)


def test_a_failed_request_is_tried_again_and_then_explained():
    with stand_in() as server:
        rag = Porag(base_url=server.url)
        server.failures += [503, 503]
        assert rag.ask("Why?").text == "Hello."
        server.failures += [503] * 3
        with pytest.raises(BackendError, match="answered 503: The model is loading"):
            rag.ask("Why?")


@pytest.mark.parametrize(("ending", "cause"), [("dies", "in the middle"), ("hangs", "in time")])
def test_a_server_that_dies_or_hangs_in_mid_stream(ending, cause):
    with stand_in(reply=LONG, ending=ending) as server:
        rag = Porag(base_url=server.url)
        rag._backend._client.timeout = 0.5 if ending == "hangs" else 60
        with pytest.raises(BackendError, match=cause):
            rag.ask("Count.")


def test_closing_a_stream_or_a_time_limit_closes_the_request():
    with stand_in(reply=LONG, ending="hangs") as server:
        rag = Porag(base_url=server.url)
        events = rag.stream("Count.")
        assert next(events).text.startswith("One")
        events.close()
        assert server.closed.wait(30)
        assert rag.ask("Count.", time_limit=0.2).finish_reason == "time_limit"


def test_mistakes_are_named(monkeypatch):
    monkeypatch.setattr(remote_server, "RETRIES", 0)
    with socket.socket() as unused:  # Ours, and not listening.
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        for settings, cause in (
            ({"base_url": url}, "connection to the server"),
            ({"base_url": url.removeprefix("http://")}, "base_url must be like"),
            ({"base_url": url, "quantization": "nf4"}, "quantization cannot apply"),
            ({"base_url": url, "prefix_cache_bytes": 0}, "prefix_cache_bytes cannot apply"),
            ({"api_key": "x"}, "pass base_url"),
        ):
            with pytest.raises(PoragError, match=cause):
                Porag("small", **settings)
