"""The server, through the official client and through raw HTTP."""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import psutil
import pytest
from pydantic import BaseModel, Field

from porag_integrations import PoragError
from porag_integrations.engine.cache import KVCache
from porag_integrations.server import ServerLimits, create_app
from tests.cli.conftest import model  # noqa: F401
from tests.engine.helpers import assert_idle
from tests.frameworks.handbook import ONE_HOP, QUESTION, RIGHT, TwoHops, guess_until_read
from tests.scripted import scripted, tiny_rag
from tests.server.running import serving, wait_until
from tests.toolbox import ADD, call_then_answer

ASKED = [{"role": "user", "content": QUESTION}]
CHAT = "/v1/chat/completions"


def client_of(url, key="none"):
    return openai.OpenAI(
        base_url=f"{url}/v1",
        api_key=key,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def http(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=120)


@pytest.fixture(scope="module")
def rag():
    return tiny_rag(index=TwoHops(), retrieval=ONE_HOP, where={"team": "a"})


@pytest.fixture(scope="module")
def url(rag):
    with serving(rag, limits=ServerLimits(body_bytes=20_000, tokens=500, samples=4)) as url:
        yield url


def test_the_official_client_chats_streams_completes_and_lists(url):
    client = client_of(url)
    assert [item.id for item in client.models.list()] == [client.models.retrieve("tiny").id] == ["tiny"]
    with scripted(guess_until_read):
        whole = client.chat.completions.create(model="tiny", messages=ASKED, n=1, frequency_penalty=0)
        usage = {"include_usage": True}
        *chunks, last = client.chat.completions.create(
            model="tiny", messages=ASKED, stream=True, stream_options=usage
        )
        assert client.completions.create(model="tiny", prompt=QUESTION).choices[0].text == RIGHT
        pieces = list(client.completions.create(model="tiny", prompt=[QUESTION], stream=True, max_tokens=4))
    assert (
        whole.choices[0].message.content == "".join(c.choices[0].delta.content or "" for c in chunks) == RIGHT
    )
    assert [source["id"] for source in whole.sources] == ["a", "b", "c"] and chunks[
        -1
    ].sources == whole.sources
    assert last.usage == whole.usage and chunks[0].choices[0].delta.role == "assistant"
    assert (
        "".join(p.choices[0].text for p in pieces) == "Mira"
        and pieces[-1].choices[0].finish_reason == "length"
    )
    metrics = http(url).get("/metrics").text
    assert 'porag_requests_total{status="200"}' in metrics and "porag_hops_total 4" in metrics


def test_tools_and_structured_output(url):
    class Vote(BaseModel):
        stars: int = Field(ge=1, le=5)

    client, plain = client_of(url), {"model": "tiny", "extra_body": {"retrieval": "none"}}
    tools, messages = [{"type": "function", "function": ADD}], list(ASKED)
    with scripted(call_then_answer):
        with client.chat.completions.stream(messages=messages, tools=tools, **plain) as stream:
            (choice,) = stream.get_final_completion().choices
        (call,) = choice.message.tool_calls
        assert choice.finish_reason == "tool_calls" and json.loads(call.function.arguments) == {
            "a": 2,
            "b": 3,
        }
        messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "5"}]
        assert (
            client.chat.completions.create(messages=messages, tools=tools, **plain).choices[0].message.content
            == "It is 5."
        )
    parsed = (
        client.chat.completions.parse(messages=ASKED, response_format=Vote, **plain).choices[0].message.parsed
    )
    assert 1 <= parsed.stars <= 5


def test_a_client_can_narrow_the_servers_filter_and_never_lift_it(url, rag):
    for where, expected in (({}, {"team": "a"}), ({"team": "b"}, {"$and": [{"team": "a"}, {"team": "b"}]})):
        assert (
            http(url).post(CHAT, json={"messages": ASKED, "where": where, "max_tokens": 1}).status_code == 200
        )
        assert rag.index.filters[-1] == expected


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"model": "../other"}, 404, "only the model"),
        ({"index": "/tmp"}, 400, "Unknown field 'index'"),
        ({"adapter": "x"}, 400, "Unknown field"),
        ({"max_tokens": 0}, 400, "max_tokens must be at least 1"),
        ({"scaler": "best_of_n", "samples": 5}, 400, "allows 4"),
        ({"scaler": {"a": 1}}, 400, "Unknown scaler"),
        ({"token_budget": 10**6}, 400, "allows"),
        ({"max_passages": 21}, 400, "allows 20"),
        ({"n": 5}, 400, "n is 5, and this server allows 4"),
        ({"n": 2, "scaler": "best_of_n"}, 400, "n times the scaler's samples is 8"),
        ({"logprobs": True, "top_logprobs": 2}, 400, "no alternatives"),
        ({"modalities": ["audio"]}, 400, "modalities"),
        ({"reasoning_effort": "huge"}, 400, "Valid: none"),
        ({"reasoning_effort": "low", "scaler": "auto"}, 400, "not both"),
        ({"frequency_penalty": 3}, 400, "frequency_penalty"),
        ({"temperature": "hot"}, 400, "temperature"),
        ({"messages": [{"role": ["user"]}]}, 400, "role"),
        ({"messages": "Hi"}, 400, "messages"),
        ({"messages": [{"role": "user", "content": "\ud800" * 2000}]}, 400, "context holds"),
        ({"messages": [{"role": "user", "content": "x" * 20_000}]}, 413, "20,000 bytes"),
        ({"response_format": {"type": "json_schema"}}, 400, "response_format"),
        ({"tool_choice": {"type": "x"}}, 400, "tool_choice"),
        ({"where": []}, 400, ""),
    ],
)
def test_bad_requests_get_a_status_and_a_cause(url, change, status, message, streams):
    body = json.dumps({"messages": ASKED, "stream": streams} | change)
    response = http(url).post(CHAT, content=body, headers={"content-type": "application/json"})
    assert response.status_code == status and message in response.json()["error"]["message"]


def test_bodies_that_are_not_small_json(url):
    as_json = {"content-type": "application/json"}
    for body, status in ((b"[" * 15_000, 400), (b"\xff{", 400), (b"1", 400), (iter([b" " * 9000] * 3), 413)):
        assert http(url).post(CHAT, content=body, headers=as_json).status_code == status
    assert http(url).post(CHAT, content=json.dumps({"messages": ASKED})).status_code == 415


def test_the_key_and_the_host_are_checked():
    with serving(tiny_rag(), api_key="sesame", hosts=["127.0.0.1"]) as url:
        assert client_of(url, "sesame").models.list().data
        with pytest.raises(openai.AuthenticationError):
            client_of(url, "sesam").chat.completions.create(model="tiny", messages=ASKED)
        assert [http(url).get(path).status_code for path in ("/health", "/metrics")] == [200, 401]
        headers = {"host": "other.test", "authorization": "Bearer sesame"}
        assert http(url).get("/v1/models", headers=headers).status_code == 403


def test_a_failure_hides_its_details():
    with serving(tiny_rag(index=TwoHops(OSError("/secret")), retrieval=ONE_HOP)) as url, scripted("Paris."):
        response = http(url).post(CHAT, json={"messages": ASKED})
    assert response.status_code == 500 and "secret" not in response.text


@pytest.mark.parametrize("streams", [False, True])
def test_a_disconnect_cancels_the_work_and_a_full_queue_says_so(streams):
    rag, body = tiny_rag(max_batch_size=1, max_queue_size=0), {"messages": ASKED, "max_tokens": 2000}
    with serving(rag) as url, scripted("word " * 400) as script:
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
            payload = json.dumps(body | {"stream": streams, "scaler": "self_consistency"})
            headers = ["host: localhost", "content-type: application/json", f"content-length: {len(payload)}"]
            connection.sendall("\r\n".join([f"POST {CHAT} HTTP/1.1", *headers, "", payload]).encode())
            wait_until(lambda: script.num_tokens > 0)
            assert http(url).post(CHAT, json=body).status_code == 429
        wait_until(lambda: 'status="499"' in http(url).get("/metrics").text)
        assert_idle(rag._backend.engine)
        assert script.num_tokens < 4000


def test_sixteen_clients_each_get_their_own_answer_and_nothing_piles_up():
    rag = tiny_rag(index=TwoHops(), retrieval="once", max_batch_size=8, prefix_cache_bytes=1 << 20)
    bodies = [
        {
            "messages": [{"role": "user", "content": f"Question {n}?" * n}],
            "max_tokens": 8,
            "seed": n,
            "temperature": n % 2,
        }
        for n in range(1, 17)
    ]

    def act(number):
        with http(url) as client:
            if number % 4 == 2:
                with client.stream(
                    "POST", CHAT, json=bodies[number] | {"stream": True, "max_tokens": 900}
                ) as response:
                    return next(response.iter_lines()).startswith("data: ")
            if number % 8 == 3:
                return client.post(CHAT, json=bodies[number] | {"top_p": 7}).status_code == 400
            return client.post(CHAT, json=bodies[number]).json()["choices"]

    def held():
        wait_until(lambda: "porag_active_requests 0.0" in http(url).get("/metrics").text)
        gc.collect()
        assert (
            sum(
                item.num_bytes
                for item in gc.get_objects()
                if type(item) is KVCache and item.geometry is rag._backend.engine.backbone.geometry
            )
            <= 1 << 20
        )
        wait_until(lambda: not any(thread.name == "porag-request" for thread in threading.enumerate()))
        return psutil.Process().memory_info().rss

    with serving(rag) as url, ThreadPoolExecutor(16) as pool:
        alone, memory = list(map(act, range(16))), []
        assert all(alone)
        for _ in range(3):
            for _ in range(2):
                assert list(pool.map(act, range(16))) == alone
            memory.append(held())
    assert memory[2] - memory[1] < 30 << 20


def test_the_command_listens_on_loopback_and_drains_on_shutdown(model):  # noqa: F811
    command = [
        sys.executable,
        "-m",
        "porag_integrations",
        "serve",
        "--model",
        model,
        "--retrieval",
        "none",
        "--port",
        "0",
        "-q",
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"PORAG_API_KEY": "k"}
    ) as process:
        try:
            url = process.stderr.readline().split()[-1].removesuffix("/v1")
            assert url.startswith("http://127.0.0.1:")
            schema = {"type": "array", "items": {"const": 1}, "minItems": 150, "maxItems": 150}
            form = {"type": "json_schema", "json_schema": {"name": "ones", "schema": schema}}
            stream = client_of(url, "k").chat.completions.create(
                model=model.name, messages=ASKED, stream=True, response_format=form, max_tokens=500
            )
            process.send_signal(signal.SIGTERM)
            assert json.loads("".join(chunk.choices[0].delta.content or "" for chunk in stream)) == [1] * 150
            assert process.wait(60) in (0, -signal.SIGTERM) and not process.stderr.read()
        finally:
            process.kill()


def test_a_default_above_a_limit_is_refused_at_the_start():
    with pytest.raises(PoragError, match="--limit-tokens"):
        create_app(tiny_rag(max_new_tokens=4000))
