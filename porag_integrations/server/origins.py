"""The web pages of other origins that may call the server."""

import re
from collections.abc import Collection

from ..errors import PoragError

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/?#*@]+")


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
