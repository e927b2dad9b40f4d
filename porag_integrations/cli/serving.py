"""`porag serve`."""

import ipaddress
import socket
from typing import Annotated

import typer

from ..errors import PoragError
from .flags import MODEL, OPTIONS, SOURCE, Flag, Given, QuietOption, with_flags
from .opening import check_options, check_source, load_rag, opened_source, quiet_models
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
    name: Annotated[str | None, typer.Option(help="The model's name for clients.")] = None,
    drain_seconds: Annotated[int, typer.Option(min=0, help="How long shutdown waits for answers.")] = 60,
    quiet: QuietOption = False,
    source: Given,
    model: Given,
    options: Given,
    limits: Given,
) -> None:
    """Serve answers through OpenAI's API. The answer flags are the defaults of each request."""
    from ..server import ServerLimits, create_app
    from ..server.app import LOOPBACK_NAMES

    check_source(source, options)
    check_options(options)
    server_limits = ServerLimits(**limits)
    import uvicorn

    with _bound(host, port) as listener, quiet_models(), opened_source(source, model, quiet) as index:
        address, port = listener.getsockname()[:2]
        is_local = ipaddress.ip_address(address).is_loopback
        if not is_local and api_key is None:
            note(
                "Warning: anyone who can reach this port can read your documents. Set --api-key.",
                color="yellow",
            )
        rag = load_rag({"max_queue_size": _QUEUE_SIZE, **model, **options}, index, quiet)
        hosts = dict.fromkeys([*LOOPBACK_NAMES, host]) if is_local and api_key is None else None
        app = create_app(rag, name=name, api_key=api_key, limits=server_limits, hosts=hosts)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=drain_seconds)
        listener.listen()
        note(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}/v1")
        uvicorn.Server(config).run([listener])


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
