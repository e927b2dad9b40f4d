"""The back-end protocol over a server. All requests run on one event loop, in a thread of its own."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import openai

from ...errors import BusyError, PoragError
from ...text.codec import Codec
from ..protocol import Order
from .codec import PieceCodec
from .generation import RemoteGeneration
from .server import Server

_POLL_SECONDS = 0.05  # A caller that is cancelled wakes nobody.


class RemoteBackend:
    num_layers = hidden_size = 0

    def __init__(
        self, model: str | None, base_url: str, api_key: str | None, max_batch_size: int, max_queue_size: int
    ) -> None:
        if not isinstance(base_url, str) or not base_url.startswith(("http://", "https://")):
            raise PoragError(f'base_url must be like "http://127.0.0.1:8080/v1", not {base_url!r}.')
        if "@" in urlsplit(base_url).netloc:  # It would be shown in errors and stored with evaluations.
            raise PoragError("base_url must hold no password: pass api_key=.")
        url = base_url if urlsplit(base_url).path.strip("/") else f"{base_url.rstrip('/')}/v1"
        # Without a key, the client would send OPENAI_API_KEY to a server that it was not meant for.
        self._server = Server(url, api_key or os.environ.get("PORAG_BASE_URL_KEY") or "none", model)
        self._server.probe()
        self.name, self.context_length = str(self._server.model), self._server.context_length
        self.codec: Codec = PieceCodec()
        self.max_batch_size = max_batch_size
        self.sampling_defaults: Mapping[str, Any] = {}
        self.lacks = frozenset({"attention", "hidden states", "a cache", "logits"})
        if not self._server.gives_probabilities:
            self.lacks |= {"token probabilities"}
        self._places = threading.Semaphore(max_batch_size + max_queue_size)
        self._changed = threading.Condition()
        self._client, self._loop = self._server.client(openai.AsyncOpenAI), asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(self._loop, self._client), daemon=True).start()
        weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop).atexit = False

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
        return RemoteGeneration(order, self._notify)

    def run(self, generation: Any, max_new_tokens: int, until: Callable[[Any], bool] | None) -> None:
        if generation.finish_reason is None and generation.num_output >= max_new_tokens:
            generation.finish_reason = "length"
        if generation.finish_reason is not None:
            return
        generation.max_new_tokens, generation.until, generation.running = max_new_tokens, until, True
        self._loop.call_soon_threadsafe(generation.resumed.set)
        if generation.request is None:
            fetch = generation.fetch(self._server, self._client)
            generation.request = asyncio.run_coroutine_threadsafe(fetch, self._loop)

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
        return {"weights": None, "device": self._server.url, "precision": "the server's"}

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()


def _serve(loop: asyncio.AbstractEventLoop, client: Any) -> None:
    loop.run_forever()
    loop.run_until_complete(client.close())
    loop.close()
