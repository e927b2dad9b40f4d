"""Where a request comes from, and the web pages of other origins that may call the server."""

import ipaddress
import re
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from ..errors import PoragError

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/?#*@]+")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def is_loopback(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def names_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


def is_local_client(scope: Scope) -> bool:
    """A proxy on this machine connects from loopback too, and so does another site's page in a browser."""
    headers, (address, _) = Headers(scope=scope), scope.get("client") or (None, 0)
    own_url = f"//{headers.get('host', '')}"
    is_direct = not any(name in headers for name in _PROXY_HEADERS) and names_loopback(own_url)
    return is_loopback(address) and is_direct and names_loopback(headers.get("origin", own_url))


def checked_origins(origins: Collection[str], has_key: bool) -> list[str]:
    """As browsers spell them."""
    if isinstance(origins, str):
        raise PoragError("allow_origins must be a list of origins.")
    spelled = [origin.lower().removesuffix("/") for origin in origins]
    for origin in spelled:
        if origin == "*" and not has_key:
            raise PoragError("The origin * would let every web page read your documents. Set an API key too.")
        if origin != "*" and not _ORIGIN.fullmatch(origin):
            raise PoragError(
                f"An origin looks like https://example.org or http://localhost:3000, not {origin!r}."
            )
    return spelled
