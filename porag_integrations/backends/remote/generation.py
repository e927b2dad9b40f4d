"""One order as one streamed request. While it is paused, the server writes on and its chunks wait."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn

from ...engine.sampling import Confidence
from ...errors import BackendError, PoragError
from ..protocol import Order
from .codec import Chat, PieceCodec, token_of
from .server import Server
from .stream import ChunkReader, Piece


class RemoteGeneration:
    kv_bytes = 0

    def __init__(self, order: Order, notify: Callable[[], None]) -> None:
        self.prompt, self.sampling = order.prompt.tokens, order.sampling
        self.tokens = [*self.prompt, *order.lead]
        self.num_given = len(self.tokens)
        self.num_prompt_tokens = len(self.prompt)  # Our estimate, until the server gives its count.
        self.confidences: list[Confidence] = []
        self.running = False
        self.finish_reason: str | None = None
        self.error: BaseException | None = None
        self.max_new_tokens = order.max_new_tokens
        self.until: Callable[[Any], bool] | None = None
        self.request: Future[None] | None = None
        self.resumed = asyncio.Event()
        self._order, self._notify = order, notify
        for token in order.lead:
            order.transcript.push(token)
        if order.transcript.stopped:
            self.finish_reason = "stop"

    @property
    def num_output(self) -> int:
        return len(self.tokens) - len(self.prompt)

    @property
    def text(self) -> str:
        return self._order.transcript.text

    @property
    def char_ends(self) -> list[int]:
        return self._order.transcript.ends

    @property
    def num_seen(self) -> int:
        return len(self.tokens)

    def attention(self, layer: int, start: int, end: int) -> NoReturn:
        raise PoragError("A server does not show the model's attention.")

    def hidden_states(self, start: int, end: int) -> NoReturn:
        raise PoragError("A server does not show the model's hidden states.")

    async def fetch(self, server: Server, client: Any) -> None:
        """Runs on the back end's event loop. Cancelling it closes the request."""
        left = self._order.deadline - time.monotonic()
        reason, failure = None, None
        try:
            async with asyncio.timeout(None if left == math.inf else left):
                with server.explained():
                    reason = await self._read(server, client)
        except TimeoutError:
            reason = "time_limit"
        except PoragError as error:
            failure = error
        await self.resumed.wait()  # A paused generation must not change under its reader.
        self.finish_reason, self.error = reason, failure
        self._pause()

    async def _read(self, server: Server, client: Any) -> str:
        order = self._order
        assert isinstance(order.prompt, Chat)
        # Under a schema, the server writes the JSON alone, and what precedes it is ours.
        lead = "" if order.grammar is not None else PieceCodec().decode(order.lead)
        reader, reason = ChunkReader(lead, not server.continues), None
        async with await client.chat.completions.create(**server.request(order, lead)) as chunks:
            async for chunk in chunks:
                if chunk.usage and chunk.usage.prompt_tokens:
                    server.check_whole(order.prompt, chunk.usage.prompt_tokens)
                    self.num_prompt_tokens = chunk.usage.prompt_tokens - len(order.lead)
                    order.meter.prefilled_tokens += chunk.usage.prompt_tokens
                for choice in chunk.choices:
                    reason = choice.finish_reason or reason
                    for piece in reader.read(choice):
                        await self.resumed.wait()
                        if self.num_output >= self.max_new_tokens:
                            return "length"
                        self._push(piece)
                        if order.transcript.stopped:
                            return "stop"
        if reason is None:
            raise BackendError(f"The server at {server.url} stopped in the middle of its reply.")
        return "length" if reason == "length" else "stop"

    def _push(self, piece: Piece) -> None:
        text, confidence = piece
        self.tokens.append(token_of(text))
        if self._order.observes:
            self.confidences.append(confidence)
        self._order.meter.generated_tokens += 1
        self._order.transcript.push(self.tokens[-1])
        is_open = self.num_output < self.max_new_tokens and not self._order.transcript.stopped
        if is_open and self.until is not None and self.until(self):
            self._pause()
        self._notify()

    def _pause(self) -> None:
        self.resumed.clear()
        self.running = False
        self._notify()
