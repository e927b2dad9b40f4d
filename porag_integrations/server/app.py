"""The routes, and who may use them."""

import hmac
import os
import time
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from fastapi import Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from ..adapters.binding import resolved
from ..errors import PoragError
from .exchange import Exchange, describe_error, json_response
from .metrics import Metrics
from .requests import Refusal, ServerLimits, check_defaults, parse_call

if TYPE_CHECKING:
    from ..porag import Porag

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def create_app(
    rag: "Porag",
    *,
    name: str | None = None,
    api_key: str | None = None,
    limits: ServerLimits | None = None,
    hosts: Collection[str] | None = None,
) -> FastAPI:
    """An ASGI app. `name` is the model's name for clients. With `hosts`, other Host headers are refused."""
    if api_key is not None and not api_key.strip():
        raise PoragError("The API key is empty.")
    is_folder = os.path.isdir(rag.model_name)
    model = name or (os.path.basename(os.path.abspath(rag.model_name)) if is_folder else rag.model_name)
    limits, metrics = limits or ServerLimits(), Metrics()
    check_defaults(resolved(rag, {}), limits)
    card = {"id": model, "object": "model", "created": int(time.time()), "owned_by": "porag"}

    async def admit(request: Request) -> None:
        # Otherwise a web page could reach a loopback server by pointing its own name at it.
        if hosts is not None and request.url.hostname not in hosts:
            raise Refusal(403, "wrong_host", f"This server answers only as {', '.join(hosts)}.")
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(key.encode("latin-1"), (api_key or "").encode())
        if api_key is not None and not (scheme.lower() == "bearer" and is_right):
            raise Refusal(401, "invalid_api_key", "Send the API key, as Authorization: Bearer KEY.")

    def exchange(is_chat: bool) -> Response:
        parse = partial(parse_call, is_chat=is_chat, model=model, defaults=resolved(rag, {}), limits=limits)
        return Exchange(rag, model, parse, limits.body_bytes, metrics)

    app = FastAPI(openapi_url=None)
    guarded: dict[str, Any] = {"dependencies": [Depends(admit)]}

    @app.exception_handler(Refusal)
    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = Refusal(error.status_code, "invalid_request", error.detail)
        status, document = describe_error(error)
        return json_response(document, status)

    @app.post("/v1/chat/completions", **guarded)
    async def chat_completions() -> Response:
        return exchange(is_chat=True)

    @app.post("/v1/completions", **guarded)
    async def completions() -> Response:
        return exchange(is_chat=False)

    @app.get("/v1/models", **guarded)
    async def models() -> Response:
        return json_response({"object": "list", "data": [card]})

    @app.get("/v1/models/{wanted:path}", **guarded)
    async def one_model(wanted: str) -> Response:
        if wanted != model:
            raise Refusal(404, "model_not_found", f"This server has only the model {model!r}.")
        return json_response(card)

    @app.get("/metrics", **guarded)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    return app
