"""A server's failures and peculiarities, against stand-ins."""

import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

import langchain_ext
import llamaindex_ext
from langchain_ext import ChatPorag
from porag_integrations import Porag, PoragError
from porag_integrations.atlas import Adaptive
from porag_integrations.backends.remote import connection
from porag_integrations.backends.remote.codec import PieceCodec
from porag_integrations.cli import main
from porag_integrations.errors import BackendError, BusyError
from tests.backends.stand_in import stand_in
from tests.backends.test_contract import FIRST, OnParis
from tests.backends.test_templates import UNRULY_CHAT
from tests.frameworks.handbook import QUESTION, RIGHT, NewQuery, TwoHops, guess_until_read

LONG = lambda prompt: "One two three four five six."  # noqa: E731


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="<[")))
def test_any_text_survives_being_tokens(text):
    codec = PieceCodec(lambda messages, thinks: 7)
    prompt = codec.encode_chat([{"role": "user", "content": text}])
    assert codec.decode(codec.encode(text)) == text
    assert len(prompt.tokens) == 7 and codec.decode(prompt.tokens) == prompt.text


@pytest.mark.parametrize("manner", ["vllm", "llamacpp", "ollama", "lmstudio"])
def test_the_probe_finds_the_model_its_context_and_whether_it_continues(manner):
    with stand_in(manner, context=777) as server:
        rag = Porag(base_url=server.url.removesuffix("/v1"))
    assert (rag.model_name, rag.context_length) == ("small", 777)
    assert rag._backend._server.continues == (manner != "ollama")


def test_options_reach_the_server_and_no_control_token_does():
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
    (sent,) = (request for request in server.requests if request["max_tokens"] == 9)
    assert (sent["temperature"], sent["top_k"], sent["max_tokens"]) == (0.5, 7, 9)
    assert (sent["presence_penalty"], sent["frequency_penalty"]) == (0.1, 0.2)
    assert "<|im_end|>" not in sent["messages"][-1]["content"]
    assert [token.probability for token in answer.tokens] == pytest.approx([0.9, 0.9])


def test_a_forced_call_is_held_to_its_schema():
    with stand_in(reply=lambda prompt: '{"name": "go", "arguments": {}}') as server:
        answer = Porag(base_url=server.url).ask("Go!", tools=[{"name": "go"}], tool_choice="required")
    assert (
        answer.tool_calls[0].name == "go"
        and "anyOf" in server.requests[-1]["response_format"]["json_schema"]["schema"]
    )


def test_without_probabilities_none_are_made_up():
    with stand_in(has_logprobs=False) as server:
        rag = Porag(base_url=server.url)
        assert rag.ask("Why?").tokens == []
        with pytest.raises(PoragError, match="Flare needs token probabilities"):
            rag.ask(QUESTION, index=TwoHops(), retrieval="flare")


def test_a_failed_request_is_tried_again_and_then_explained():
    with stand_in() as server:
        rag = Porag(base_url=server.url)
        server.failures += [503, 503]
        assert rag.ask("Why?").text == "Hello."
        server.failures += [503] * 3
        with pytest.raises(BackendError, match="answered 503: The model is loading"):
            rag.ask("Why?")


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("dies", "in the middle"),
        ("hangs", "in time"),
        ("fails", "middle of its reply: The engine is dead"),
        *((reason, f"cut its reply off: {reason}") for reason in ("abort", "error", "content_filter", "new")),
    ],
)
def test_a_reply_that_breaks_off_is_an_error_that_names_the_cause(ending, cause):
    with stand_in(reply=LONG) as server:
        rag, server.ending = Porag(base_url=server.url), ending
        rag._backend._connection._client.timeout = 0.5 if ending == "hangs" else 60
        with pytest.raises(BackendError, match=cause):
            rag.ask("Count.")


@pytest.mark.parametrize(
    "message", ["The upstream took too long", "context deadline exceeded: input too long"]
)
def test_a_gateways_time_out_is_no_full_context(message):
    with stand_in() as server:
        rag = Porag(base_url=server.url)
        server.failures += [(504, message)] * 3
        with pytest.raises(BackendError, match=f"504: {message}"):
            rag.ask("Why?")


def test_a_silent_server_is_asked_once(monkeypatch):
    with stand_in() as server:
        rag, server.ending, server.requests = Porag(base_url=server.url), "silent", []
        monkeypatch.setattr(connection, "SILENT_SECONDS", 1)
        rag._backend._connection._client.timeout = 1
        with pytest.raises(BackendError, match="in time"):
            rag.ask("Count.")
        assert server.closed.wait(30) and len(server.requests) == 1


def test_a_429_is_a_busy_error_which_chatporag_tries_again_unless_it_has_begun_to_answer():
    with stand_in() as server:
        rag = Porag(base_url=server.url, grounding="off")
        server.failures += [429] * 3
        with pytest.raises(BusyError, match="is busy"):
            rag.ask("Why?")
        server.failures += [429] * 3
        assert ChatPorag(rag=rag).invoke("Why?").text == "Hello."

        server.reply = lambda prompt: f"{FIRST} {guess_until_read(prompt)}"
        server.is_busy_for = lambda body: body["messages"][-1]["role"] == "assistant"  # The hop's request.
        hopping = ChatPorag(rag=rag, index=TwoHops(), retrieval=Adaptive((OnParis(),), NewQuery()))
        shown = []
        with pytest.raises(BusyError):
            shown.extend(chunk.text for chunk in hopping.stream(QUESTION))
        assert "".join(shown).strip() == FIRST


@pytest.mark.parametrize("key", ["mine", SecretStr("mine")], ids=["text", "secret"])
@pytest.mark.parametrize("kind", [Porag, ChatPorag, langchain_ext.PoragLLM, llamaindex_ext.PoragLLM])
def test_every_entry_point_sends_its_key(kind, key):
    with stand_in() as server:
        held = kind(base_url=server.url, api_key=key)
    assert server.keys == {"Bearer mine"} and "mine" not in repr(held)


def test_what_the_environment_holds_for_openai_reaches_no_other_server(monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: private\nAuthorization: Bearer private")
    with stand_in() as server:
        Porag(base_url=server.url).ask("Why?")
    assert server.keys == {"Bearer none"} and "private" not in "".join(map(str, server.headers))


NOT_OPENAIS = ("chat_template_kwargs", "top_k", "min_p", "repetition_penalty", "repeat_penalty")


@pytest.mark.parametrize(
    ("manner", "refused"),
    [
        ("vllm", ("chat_template_kwargs",)),
        ("vllm", ("logprobs", "stream_options")),
        ("openai", (*NOT_OPENAIS, "continue_final_message")),
    ],
)
def test_only_the_fields_that_a_server_refuses_are_left_out(manner, refused):
    with stand_in(manner, refused_fields=refused) as server:
        rag = Porag(base_url=server.url, grounding="off")
        server.reply = lambda prompt: f"{FIRST} {guess_until_read(prompt)}"
        answer = rag.ask(QUESTION, index=TwoHops(), retrieval=Adaptive((OnParis(),), NewQuery()))
    assert answer.text == f"{FIRST} {RIGHT}" and not answer.warnings
    assert {*NOT_OPENAIS, "logprobs", "seed"} - set(refused) <= server.requests[-1].keys()


@pytest.mark.parametrize(("manner", "refused"), [("ollama", ()), ("openai", NOT_OPENAIS)])
@pytest.mark.parametrize("option", [{"top_k": 5}, {"min_p": 0.1}, {"repetition_penalty": 1.2}], ids=str)
def test_a_filter_that_the_server_ignores_or_refuses_is_refused(manner, refused, option):
    with stand_in(manner, refused_fields=refused) as server:
        rag = Porag(base_url=server.url, temperature=0.5)
        with pytest.raises(PoragError, match=f"does not take {next(iter(option))}"):
            rag.ask("Why?", **option)


def test_a_server_that_takes_no_temperature_is_named():
    with stand_in("openai", refused_fields=(*NOT_OPENAIS, "max_tokens", "temperature")) as server:
        answer = Porag(base_url=server.url).ask("Why?")
    assert answer.text == "Hello." and "temperature" in answer.warnings[0]


def test_extra_fields_and_a_context_length_are_taken_from_the_command_line(capsys):
    with stand_in("openai") as server:
        flags = ["--base-url", server.url, "--retrieval", "none", "--context-length", "100"]
        assert main(["ask", "Why?", *flags, "--extra-body", '{"service_tier": "flex"}']) == 0
        assert {request["service_tier"] for request in server.requests} == {"flex"}
        assert main(["ask", "word " * 100, *flags]) == 2 and "holds 100" in capsys.readouterr().err


@pytest.mark.parametrize("roles", ["alternating", "alternating without system"])
def test_a_template_that_is_strict_about_roles_gets_all_the_text(roles):
    with stand_in(roles=roles) as server:
        assert Porag(base_url=server.url).ask(UNRULY_CHAT).text == "Hello."
    assert all(message["content"] in str(server.requests[-1]) for message in UNRULY_CHAT)
    assert (server.requests[-1]["messages"][0]["role"] == "system") == (roles == "alternating")


def test_closing_a_stream_or_a_time_limit_closes_the_request():
    with stand_in(reply=LONG) as server:
        rag, server.ending = Porag(base_url=server.url), "hangs"
        events = rag.stream("Count.")
        assert next(events).text.startswith("One")
        events.close()
        assert server.closed.wait(30)
        assert rag.ask("Count.", time_limit=0.2).finish_reason == "time_limit"


def test_ollama_is_never_left_in_mid_stream_and_its_failures_still_show():
    with stand_in("ollama", reply=LONG) as server:
        rag, server.pauses = Porag(base_url=server.url), True
        server.finished.clear()
        assert rag.ask("Count.", stop=" two").text == "One"
        assert server.finished.wait(30) and not server.closed.is_set()
        server.pauses, server.ending = False, "fails"
        with pytest.raises(BackendError, match="The engine is dead"):
            rag.ask("Count.")


def test_mistakes_are_named(monkeypatch):
    monkeypatch.setattr(connection, "RETRIES", 0)
    with socket.socket() as unused:  # Ours, and not listening.
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        for settings, cause in (
            ({"base_url": url}, "connection to the server"),
            ({"base_url": url.removeprefix("http://")}, "base_url must be like"),
            ({"base_url": url, "quantization": "nf4"}, "quantization cannot apply"),
            ({"base_url": url, "prefix_cache_bytes": 0}, "prefix_cache_bytes cannot apply"),
            ({"base_url": url, "cuda_graphs": True}, "cuda_graphs cannot apply"),
            ({"base_url": f"{url}?key=x"}, "no password and no query"),
            ({"base_url": url, "api_key": "two\nlines"}, "one line"),
            ({"base_url": url, "extra_body": {"stream": False}}, "cannot set stream"),
            ({"base_url": url, "context_length": 0}, "context_length"),
            ({"api_key": "x"}, "pass base_url"),
            ({"context_length": 9, "extra_body": {}}, "context_length, extra_body: pass base_url"),
        ):
            with pytest.raises(PoragError, match=cause):
                Porag("small", **settings)
