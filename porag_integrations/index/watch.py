"""Noticing that files have changed.

We look rather than listen: that sees exactly the files that a sync sees, also on network drives, behind
links, and in a folder that is deleted and made again.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .walk import Found, Unlisted, Walker

_PAUSE_SECONDS = 1.0
# In a large folder the pause grows, so that looking takes at most this share of the time.
_BUSY_SHARE = 0.1


def snapshot(roots: Iterable[Path], walker: Walker) -> set[object]:
    items = (item for _, item in walker.walk(roots) if not isinstance(item, Unlisted))
    return {(item.source, item.signature) if isinstance(item, Found) else item for item in items}


def changes(look: Callable[[], object]) -> Iterator[bool]:
    """Yields after every look, whether anything differs from the look before. The first always does."""
    before = None
    while True:
        started = time.monotonic()
        now = look()
        pause = max(_PAUSE_SECONDS, (time.monotonic() - started) / _BUSY_SHARE)
        yield now != before
        before = now
        time.sleep(pause)
