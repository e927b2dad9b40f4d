"""The back-end protocol over a server."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ...errors import BusyError, PoragError
from ...text.codec import Codec, Message
from ..protocol import UNKNOWN_CONTEXT, Order
from .codec import PieceCodec
from .connection import Connection
from .counting import Counter
from .generation import RemoteGeneration
from .probe import probe
from .server import Server

_POLL_SECONDS = 0.05  # A caller that is cancelled wakes nobody.
_THINKING_RESERVE = 2048  # Of the context, for a model that always thinks.
_OUR_FIELDS = {"model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", "stop"}


class RemoteBackend:
    num_layers = hidden_size = 0
    encoder_device: str | None = None

    def __init__(
        self,
        model: str | None,
        base_url: str,
        max_batch_size: int,
        max_queue_size: int,
        *,
        api_key: Any,
        context_length: int | None,
        extra_body: Mapping[str, Any] | None,
    ) -> None:
        url, extra_body = _checked_url(base_url), _checked_fields({} if extra_body is None else extra_body)
        self._connection = connection = Connection(url, _checked_key(api_key))
        self._server = server = connection.result(probe(connection, model, context_length, extra_body))
        self._counter = Counter(server)
        connection.result(self._counter.find_tokenizer())
        self.name, self.context_length = server.model, server.context_length
        if server.always_thinks and server.context_length != UNKNOWN_CONTEXT:
            self.context_length -= min(_THINKING_RESERVE, server.context_length // 4)
        self.codec: Codec = PieceCodec(partial(_count, server, self._counter))
        self.max_batch_size = max_batch_size
        self.sampling_defaults: Mapping[str, Any] = {}
        self.lacks = frozenset({"attention", "hidden states", "a cache", "logits"})
        if not server.gives_probabilities:
            self.lacks |= {"token probabilities"}
        given = {"context_length": context_length, "extra_body": extra_body}
        self._given = {name: value for name, value in given.items() if value}
        self._places = threading.Semaphore(max_batch_size + max_queue_size)
        self._changed = threading.Condition()

    @contextmanager
    def request(self) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise BusyError("The queue is full (max_queue_size). Try again later, or use ask_many.")
        try:
            yield
        finally:
            self._places.release()

    def start(self, order: Order, after: RemoteGeneration | None = None) -> RemoteGeneration:
        if after is not None:
            self.release(after)  # The server finds the shared prefix by itself.
        return RemoteGeneration(
            order, self._server, self._counter, self._notify, after.thought if after else ""
        )

    def run(self, generation: Any, max_new_tokens: int, until: Callable[[Any], bool] | None) -> None:
        if generation.finish_reason is None and generation.num_output >= max_new_tokens:
            generation.finish_reason = "length"
        if generation.finish_reason is not None:
            return
        generation.max_new_tokens, generation.until, generation.running = max_new_tokens, until, True
        self._connection.loop.call_soon_threadsafe(generation.resumed.set)
        if generation.request is None:
            generation.request = self._connection.submit(generation.fetch())

    def wait(self, ready: Callable[[], bool]) -> None:
        with self._changed:
            while not ready():
                self._changed.wait(_POLL_SECONDS)

    def release(self, generation: Any) -> None:
        if generation.request is not None:
            generation.request.cancel()

    def read_ahead(self, tokens: list[int]) -> None:
        """Declined: a server is sent nothing but what was asked."""

    def compile(self, schema: Mapping[str, Any]) -> Mapping[str, Any]:
        return schema

    def running_kv_bytes(self) -> int:
        return 0

    def describe(self) -> dict[str, Any]:
        return {"weights": None, "device": self._connection.url, "precision": "the server's", **self._given}

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _count(server: Server, counter: Counter, messages: list[Message], thinks: bool) -> int:
    """The answer's length is not known here, so a quarter of the context stands for it."""
    return server.connection.result(counter.count(server.chat(messages, thinks), server.context_length // 4))


def _checked_url(base_url: Any) -> str:
    if not isinstance(base_url, str) or not base_url.startswith(("http://", "https://")):
        raise PoragError(f'base_url must be like "http://127.0.0.1:8080/v1", not {base_url!r}.')
    parts = urlsplit(base_url)
    if "@" in parts.netloc or parts.query:  # It would be shown in errors and stored with evaluations.
        raise PoragError("base_url must hold no password and no query: pass api_key=.")
    return base_url if parts.path.strip("/") else f"{base_url.rstrip('/')}/v1"


def _checked_key(api_key: Any) -> str:
    """Without a key, the client would send OPENAI_API_KEY to a server that it was not meant for."""
    if hasattr(api_key, "get_secret_value"):  # As LangChain's users hold keys.
        api_key = api_key.get_secret_value()
    key = api_key or os.environ.get("PORAG_BASE_URL_KEY") or "none"
    # The HTTP library's own complaint would show the key.
    if not isinstance(key, str) or not key.isascii() or not key.strip().isprintable():
        raise PoragError("The server's API key must be one line of ASCII text.")
    return key.strip()


def _checked_fields(extra_body: Any) -> dict[str, Any]:
    if not isinstance(extra_body, Mapping):
        raise PoragError(f"extra_body must be a dict of a request's fields, not {type(extra_body).__name__}.")
    if ours := sorted(_OUR_FIELDS & extra_body.keys()):
        raise PoragError(f"extra_body cannot set {', '.join(ours)}, which Porag's own options decide.")
    return dict(extra_body)
