"""An OpenAI-compatible server on loopback that says what a test scripts, in the manner of a real one."""

import json
import math
import re
import select
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class StandIn:
    """`manner` is vllm, llamacpp (which sends a lead back) or ollama (which opens a new turn, and cuts)."""

    manner: str = "vllm"
    reply: Any = lambda prompt: "Hello."
    thought: str = ""
    context: int = 4096
    has_logprobs: bool = True
    ending: str = "well"  # Or "dies" or "hangs", after two pieces.
    failures: list = field(default_factory=list)  # The statuses of the next requests.
    requests: list = field(default_factory=list)
    keys: set = field(default_factory=set)
    closed: threading.Event = field(default_factory=threading.Event)
    url: str = ""

    def page(self, path):
        owner = {"ollama": "library"}.get(self.manner, self.manner)
        card = {"id": "small", "owned_by": owner, "max_model_len": self.context if owner == "vllm" else None}
        return {
            "/v1/models": {"data": [card]},
            "/props": {"default_generation_settings": {"n_ctx": self.context}},
            "/api/ps": {"models": [{"name": "small:latest", "context_length": self.context}]},
        }[path]

    def count(self, body):
        messages = body["messages"]
        is_continued = messages[-1]["role"] == "assistant" and self.manner != "ollama"
        return sum(len(message["content"].split()) + 4 for message in messages) + (0 if is_continued else 4)

    def choices(self, body):
        messages = body["messages"]
        lead = "".join(m["content"] for m in messages[-2:] if m["role"] == "assistant")
        text = self.reply("\n".join(m["content"] for m in messages if m["role"] != "assistant"))
        if text.startswith(lead):
            text = text[len(lead) :].lstrip() if self.manner == "ollama" else text[len(lead) :]
        if lead and self.manner == "llamacpp":
            yield {"delta": {"content": lead}}
        if self.thought:
            yield {"delta": {"reasoning_content": self.thought}}
        pieces = re.findall(r"\s*\w+|\s*\W", text)
        for piece in pieces[: body["max_tokens"]]:
            entry = {"token": piece, "logprob": math.log(0.9)}
            logprobs = {"content": [entry | {"top_logprobs": [entry]}]} if self.has_logprobs else None
            yield {"delta": {"content": piece}, "logprobs": logprobs}
        yield {"delta": {}, "finish_reason": "length" if len(pieces) >= body["max_tokens"] else "stop"}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def begin(self, status, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("retry-after-ms", "1")
        self.end_headers()

    def answer(self, document, status=200):
        self.begin(status)
        self.wfile.write(json.dumps(document).encode())

    def do_GET(self):
        self.answer(self.server.stand_in.page(self.path))

    def do_POST(self):
        own, body = self.server.stand_in, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        own.requests.append(body)
        own.keys.add(self.headers["Authorization"])
        if own.failures:
            return self.answer({"error": {"message": "The model is loading."}}, own.failures.pop(0))
        if own.count(body) > own.context and own.manner != "ollama":
            return self.answer({"error": {"message": "the request exceeds the available context size"}}, 400)
        usage = {"prompt_tokens": min(own.count(body), own.context)}
        if not body.get("stream"):
            logprobs = {"content": [{"token": "1", "logprob": 0}]} if own.has_logprobs else None
            return self.answer({"choices": [{"logprobs": logprobs}], "usage": usage})
        self.begin(200, "text/event-stream")
        for place, chunk in enumerate(
            [*({"choices": [c]} for c in own.choices(body)), {"choices": [], "usage": usage}]
        ):
            if place == 2 and own.ending == "hangs" and select.select([self.connection], [], [], 60)[0]:
                own.closed.set()
            if place == 2 and own.ending != "well":
                return None
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


@contextmanager
def stand_in(*arguments, **settings):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.stand_in = StandIn(*arguments, **settings, url=f"http://127.0.0.1:{server.server_port}/v1")
        server.handle_error = lambda *_: None  # Clients hang up on purpose.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.stand_in
        finally:
            server.shutdown()
