"""`porag serve`."""

import ipaddress
import logging
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from ..errors import PoragError
from .flags import MODEL, OPTIONS, SOURCE, Flag, Given, QuietOption, with_flags
from .opening import check_options, check_source, load_rag, opened_source, quiet_models, show_start
from .terminal import note

_QUEUE_SIZE = 64
_LIMITS = (
    Flag("body_bytes", int, "The largest request. Default: 1 MiB.", spelling="--limit-body-bytes"),
    Flag("tokens", int, "The longest answer. Default: 2,048.", spelling="--limit-tokens"),
    Flag("samples", int, "The widest scaler. Default: 16.", spelling="--limit-samples"),
    Flag(
        "token_budget", int, "The most tokens for a scaler. Default: 8,192.", spelling="--limit-token-budget"
    ),
    Flag("passages", int, "The most passages read. Default: 20.", spelling="--limit-passages"),
)


@with_flags(source=SOURCE, model=MODEL, options=OPTIONS, limits=_LIMITS)
def serve_command(
    *,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(envvar="PORAG_API_KEY", help="What clients must send.")
    ] = None,
    is_public: Annotated[
        bool, typer.Option("--public", help="Let anyone who can reach --host in, without a key.")
    ] = False,
    name: Annotated[str | None, typer.Option(help="The model's name for clients.")] = None,
    drain_seconds: Annotated[int, typer.Option(min=0, help="How long shutdown waits for answers.")] = 60,
    opens: Annotated[bool, typer.Option("--open", help="Show the page in a browser.")] = False,
    origins: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-origin", metavar="URL", help="A web site that may call the server. Repeatable."
        ),
    ] = None,
    hide_paths: Annotated[
        bool | None,
        typer.Option("--hide-paths/--show-paths", help="In replies. Default: shown only on this machine."),
    ] = None,
    log_questions: Annotated[bool, typer.Option("--log-questions", help="Log each question.")] = False,
    quiet: QuietOption = False,
    source: Given,
    model: Given,
    options: Given,
    limits: Given,
) -> None:
    """Serve a chat page and OpenAI's API. The answer flags are the defaults of each request."""
    show_start(quiet)
    from ..server import ServerLimits, create_app
    from ..server.app import LOOPBACK_NAMES
    from ..server.origins import checked_origins

    if quiet and log_questions:
        raise PoragError("--log-questions cannot apply with --quiet, which logs no requests.")
    origins = checked_origins(origins or (), has_key=api_key is not None)
    check_source(source, options)
    check_options(options)
    server_limits = ServerLimits(**limits)
    import uvicorn

    is_local = _is_loopback(host)
    if is_public and (is_local or api_key is not None):
        raise PoragError("--public cannot apply on loopback, or with an API key.")
    if not is_local and api_key is None and not is_public:
        raise PoragError(
            f"Anyone who can reach {host} could read your documents. Set --api-key, or pass --public."
        )
    with _bound(host, port) as listener, quiet_models(), opened_source(source, model, quiet) as index:
        address, port = listener.getsockname()[:2]
        rag = load_rag({"max_queue_size": _QUEUE_SIZE, **model, **options}, index, quiet)
        hosts = dict.fromkeys([*LOOPBACK_NAMES, host]) if is_local and api_key is None else None
        app = create_app(
            rag,
            name=name,
            api_key=api_key,
            limits=server_limits,
            hosts=hosts,
            allow_origins=origins,
            hide_paths=hide_paths,
            log_questions=log_questions,
        )
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=drain_seconds)
        listener.listen()
        note(f"Serving on {_url(address, port)}v1")
        page = _url("localhost" if ipaddress.ip_address(address).is_unspecified else address, port)
        if not quiet:
            note(f"Chat at {page} (Ctrl-C ends the server)")
        if opens:  # Some browsers return only when they are closed.
            threading.Thread(target=_open, args=(page,), daemon=True).start()
        with _showing_requests(quiet):
            uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        address = host if ":" in host else socket.gethostbyname(host)
        return ipaddress.ip_address(address).is_loopback
    except (OSError, ValueError) as error:
        raise PoragError(f"Cannot listen on {host}: {error}.") from None


def _url(address: str, port: int) -> str:
    return f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"


def _open(page: str) -> None:
    if not webbrowser.open(page):
        note(f"Warning: found no browser to start. Open {page} in one.", color="yellow")


class _RequestLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {record.getMessage()}")


@contextmanager
def _showing_requests(quiet: bool) -> Iterator[None]:
    from ..server.access_log import logger

    handler = _RequestLines()
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.propagate = False  # Our other loggers' lines are shown as warnings.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True


def _bound(host: str, port: int) -> socket.socket:
    """Taken before the model loads, so that a port in use shows at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise PoragError(f"Cannot listen on {host}, port {port}: {error}.") from None
    return listener
