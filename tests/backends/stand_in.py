"""An OpenAI-compatible server on loopback that says what a test scripts, in the manner of a real one.

vllm      has /tokenize, and refuses a prompt that leaves no room for `max_tokens`
llamacpp  has /apply-template and /tokenize, and sends a lead back
ollama    opens a new turn after a lead, and cuts a long prompt without a word unless its own route forbids it
lmstudio  names its context on its own route, and reports an overflow inside a stream
openai    names no context
"""

import json
import math
import re
import select
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import Any

from porag_integrations.backends.remote.probe import QUESTION as PROBE

_OWNERS = {"ollama": "hf.co", "lmstudio": "organization_owner"}
_PIECE = re.compile(r"</?think>|\s*\w+|\s*[^\w\s<]|\s+|<")


def count_words(text):
    return len(text.split())


@dataclass
class StandIn:
    """A model with a `thought` thinks unless it `has_switch` and is told not to. `shows` says how that comes:

    field     as reasoning, without the tags, which still use up tokens
    tags      in the content, between both tags
    unopened  in the content, with only the closing tag. Ollama makes it a field, unless told not to think
    hidden    not at all
    """

    manner: str = "vllm"
    reply: Any = lambda prompt: "Hello."
    thought: str = ""
    shows: str = "field"
    has_switch: bool = True
    probe_thought: str | None = "They want one word. " * 8  # None if it does not think about that question.
    context: int = 4096
    count_tokens: Any = count_words
    has_logprobs: bool = True
    refused_fields: tuple = ()
    roles: str = "any"  # Or "alternating", or "alternating without system".
    has_own_routes: bool = True
    ending: str = "well"  # Or "dies", "hangs" or "fails" after two pieces, "silent", "empty", or a reason.
    is_busy_for: Any = lambda body: False
    pauses: bool = False  # For a second after two pieces, to see whether the client leaves.
    failures: list = field(default_factory=list)  # The next requests' statuses, each alone or with a message.
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    closed: threading.Event = field(default_factory=threading.Event)
    finished: threading.Event = field(default_factory=threading.Event)
    url: str = ""

    @property
    def keys(self):
        return {headers["Authorization"] for headers in self.headers}

    def page(self, path, body):
        """Any route but the chat's, as its status and its JSON."""
        card = {"id": "small", "owned_by": _OWNERS.get(self.manner, self.manner)}
        if path == "/v1/models":
            return 200, {"data": [card | {"max_model_len": self.context if self.manner == "vllm" else None}]}
        match self.manner if self.has_own_routes else None, path:
            case "vllm", "/tokenize":
                return 200, {"count": self.count(body)}
            case "llamacpp", "/props":
                return 200, {"default_generation_settings": {"n_ctx": self.context}}
            case "llamacpp", "/apply-template":
                return 200, {"prompt": json.dumps(body)}
            case "llamacpp", "/tokenize":
                return 200, {"tokens": [0] * self.count(json.loads(body["content"]))}
            case "lmstudio", "/api/v0/models/small":
                return 200, {"max_context_length": 131072, "loaded_context_length": self.context}
            case "ollama", "/api/ps":
                return 200, {"models": [{"name": "small:latest", "context_length": self.context}]}
            case "ollama", "/api/chat" if body.get("_debug_render_only"):
                is_open = self.shows == "unopened" and self.thinks(body)
                return 200, {"_debug_info": {"rendered_template": "<think>\n" if is_open else "assistant\n"}}
            case "ollama", "/api/chat" if body.get("truncate") is False and self.count(body) > self.context:
                return 400, {"error": "the input length exceeds the context length"}
            case "ollama", "/api/chat":
                return 200, {"prompt_eval_count": min(self.count(body), self.context)}
        return 404, {"error": "not found"}

    def count(self, body):
        messages = body["messages"]
        is_continued = messages[-1]["role"] == "assistant" and self.manner not in ("ollama", "openai")
        return sum(self.count_tokens(m["content"]) + 4 for m in messages) + (0 if is_continued else 4)

    def refusal(self, body):
        roles = [message["role"] for message in body["messages"]]
        turns = roles[1:] if roles[0] == "system" and self.roles == "alternating" else roles
        if "max_tokens" in body and "max_tokens" in self.refused_fields:
            return "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        if body.keys() & set(self.refused_fields):
            return "Extra inputs are not permitted"
        if self.roles != "any" and (
            turns[0] != "user" or "system" in turns or any(a == b for a, b in pairwise(turns))
        ):
            return "Conversation roles must alternate user/assistant/user/assistant/..."
        if body.get("continue_final_message") and "</think>" in body["messages"][-1]["content"]:
            return "continue_final_message is set but the final message does not appear in the chat"
        needed = self.count(body) + (body["max_tokens"] if self.manner == "vllm" else 0)
        if needed > self.context and self.manner not in ("ollama", "lmstudio"):
            return f"This model's maximum context length is {self.context} tokens."
        return None

    def thinks(self, body):
        if self.manner == "ollama":
            is_on = body.get("reasoning_effort") != "none" and body.get("think", True)
        else:
            is_on = body.get("chat_template_kwargs", {}).get("enable_thinking", True)
        return bool(self.thought) and (is_on or not self.has_switch)

    def tokens(self, body):
        """Each with the field that it is sent in, or None if it is swallowed."""
        messages = body["messages"]
        lead = "".join(m["content"] for m in messages[-2:] if m["role"] == "assistant")
        prompt = "\n".join(m["content"] for m in messages if m["role"] != "assistant")
        is_probe = PROBE[0]["content"] in prompt
        text, thought = ("OK.", self.probe_thought) if is_probe else (self.reply(prompt), self.thought)
        if text.startswith(lead):
            text = text[len(lead) :] if body.get("continue_final_message") else text[len(lead) :].lstrip()
            text = text.lstrip() if self.manner == "ollama" else text
        answer = [("content", piece) for piece in _PIECE.findall(text)]
        shows = self.shows
        if shows == "unopened" and self.manner == "ollama" and body.get("reasoning_effort") != "none":
            shows = "field"
        is_in_content = shows in ("tags", "unopened")
        if not self.thinks(body) or thought is None or (is_in_content and "response_format" in body):
            return answer
        if is_in_content:
            marked = f"<think>\n{thought}\n</think>\n\n".removeprefix("<think>\n" * (shows == "unopened"))
            return [("content", piece) for piece in _PIECE.findall(marked)] + answer
        name = "reasoning" if shows == "field" else None
        return [(None, "<think>"), *((name, p) for p in _PIECE.findall(thought)), (None, "</think>"), *answer]

    def chunks(self, body):
        limit, tokens = body.get("max_tokens") or body["max_completion_tokens"], self.tokens(body)
        if self.manner == "llamacpp" and body["messages"][-1]["role"] == "assistant":
            yield {"choices": [{"delta": {"content": body["messages"][-1]["content"]}}]}
        for name, piece in tokens[:limit]:
            entry = {"token": piece, "logprob": math.log(0.9)}
            has_logprobs = self.has_logprobs and body.get("logprobs")
            logprobs = {"content": [entry | {"top_logprobs": [entry]}]} if has_logprobs else None
            if name:
                yield {"choices": [{"delta": {name: piece}, "logprobs": logprobs}]}
        reason = "length" if len(tokens) >= limit else "stop"
        yield {"choices": [{"delta": {}, "finish_reason": reason if self.ending == "well" else self.ending}]}
        usage = {
            "prompt_tokens": min(self.count(body), self.context),
            "completion_tokens": len(tokens[:limit]),
        }
        if "stream_options" in body:
            yield {"choices": [], "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def begin(self, status, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("retry-after-ms", "1")
        self.end_headers()

    def answer(self, status, document):
        self.begin(status)
        self.wfile.write(json.dumps(document).encode())

    def send(self, chunk):
        fingerprint = "fp_ollama" if self.server.stand_in.manner == "ollama" else None
        self.wfile.write(f"data: {json.dumps(chunk | {'system_fingerprint': fingerprint})}\n\n".encode())

    def hang(self):
        if select.select([self.connection], [], [], 60)[0]:
            self.server.stand_in.closed.set()

    def do_GET(self):
        self.answer(*self.server.stand_in.page(self.path, None))

    def do_POST(self):
        own, body = self.server.stand_in, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        own.headers.append(self.headers)
        if self.path != "/v1/chat/completions":
            return self.answer(*own.page(self.path, body))
        own.requests.append(body)
        if own.is_busy_for(body):
            return self.answer(429, {"error": {"message": "Too many requests."}})
        if own.failures:
            failure = own.failures.pop(0)
            status, message = failure if isinstance(failure, tuple) else (failure, "The model is loading.")
            return self.answer(status, {"error": {"message": message}})
        if refusal := own.refusal(body):
            return self.answer(400, {"error": {"message": refusal}})
        if own.ending == "silent":
            return self.hang()
        self.begin(200, "text/event-stream")
        if own.ending == "empty":
            return None
        if own.manner == "lmstudio" and own.count(body) > own.context:
            cause = f"The model is loaded with context length of only {own.context} tokens."
            return self.send({"error": {"message": cause}})
        for place, chunk in enumerate(own.chunks(body)):
            if place == 2 and own.ending == "hangs":
                return self.hang()
            if place == 2 and own.pauses and select.select([self.connection], [], [], 1)[0]:
                return own.closed.set()
            if place == 2 and own.ending == "fails":
                return self.send({"error": {"message": "The engine is dead."}})
            if place == 2 and own.ending == "dies":
                return None
            self.send(chunk)
        own.finished.set()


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
