"""One request for an answer, from its body to its last byte, cancelled if the client goes away."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..errors import BusyError, ContextFullError, PoragError
from .metrics import Metrics
from .replies import Formatter
from .requests import Call, Refusal

if TYPE_CHECKING:
    from ..porag import Porag

logger = logging.getLogger(__name__)

CLIENT_LEFT = 499
_BODY_SECONDS = 60
_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


def json_response(document: Any, status: int = 200) -> Response:
    headers = {"Retry-After": "1"} if status == 429 else None
    return Response(json.dumps(document, default=str), status, headers, "application/json")


def describe_error(error: Exception) -> tuple[int, dict[str, Any]]:
    status, code, message = 400, "invalid_request", str(error)
    if isinstance(error, Refusal):
        status, code = error.status, error.code
    elif isinstance(error, BusyError):
        status, code, message = 429, "queue_full", "The queue is full. Try again later."
    elif isinstance(error, ContextFullError):
        code = "context_length_exceeded"
    elif not isinstance(error, PoragError):
        logger.error(f"A request failed: {type(error).__name__}: {error}", exc_info=error)
        status, code, message = 500, "internal_error", "The server failed. Its log has the cause."
    kind = "server_error" if status == 500 else "invalid_request_error"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Exchange(Response):
    """The status waits for the answer's first piece, so a refusal is an HTTP error even in a stream."""

    def __init__(
        self, rag: "Porag", model: str, parse: Callable[[bytes], Call], max_body_bytes: int, metrics: Metrics
    ) -> None:
        super().__init__()
        self._rag, self._model, self._parse, self._metrics = rag, model, parse, metrics
        self._max_body_bytes = max_body_bytes
        self._is_streaming = False
        self._status = CLIENT_LEFT

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._metrics.active.track_inprogress():
                body = await self._body(Request(scope, receive))
                call = await asyncio.to_thread(self._parse, body)
                tasks = [
                    asyncio.ensure_future(work) for work in (self._answer(call, scope, send), _left(receive))
                ]
                try:
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks)
                if not tasks[0].cancelled():
                    tasks[0].result()
        except ClientDisconnect:
            pass
        except Exception as error:
            self._status, document = describe_error(error)
            if self._is_streaming:
                await self._send_event(send, json.dumps(document), is_last=True)
            else:
                await json_response(document, self._status)(scope, receive, send)
        finally:
            self._metrics.requests.labels(self._status).inc()

    async def _body(self, request: Request) -> bytes:
        # A web page can post other types to a local port without asking first.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "invalid_request", "Send the header Content-Type: application/json.")
        too_large = Refusal(
            413, "body_too_large", f"The body may have at most {self._max_body_bytes:,} bytes."
        )
        if int(request.headers.get("content-length", 0)) > self._max_body_bytes:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in request.stream():
                    body += piece
                    if len(body) > self._max_body_bytes:
                        raise too_large
        except TimeoutError:
            raise Refusal(408, "timeout", f"The body must arrive within {_BODY_SECONDS} seconds.") from None
        return bytes(body)

    async def _answer(self, call: Call, scope: Scope, send: Send) -> None:
        formatter = Formatter(call, self._model)
        async with aclosing(self._rag.astream(call.question, **call.options)) as events:
            async for event in events:
                for chunk in formatter.chunks(event) if call.streams else ():
                    await self._send_event(send, json.dumps(chunk, default=str))
        assert event.answer is not None
        self._metrics.record(event.answer)
        self._status = 200
        if call.streams:
            await self._send_event(send, "[DONE]", is_last=True)
        else:
            await json_response(formatter.whole(event.answer))(scope, None, send)  # type: ignore[arg-type]

    async def _send_event(self, send: Send, data: str, is_last: bool = False) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await send(
            {"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": not is_last}
        )


async def _left(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
