"""Programs: generators that wait for the model, emit events and return a result.

ATLAS is a program, and so is a scaler. They compose with `yield from` and `together`; closing one cancels
everything under it. `drive` is the only place that runs the model, in the caller's thread, so a search
never holds up another caller's decoding.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from ..backends import Backend
from ..results import Event

T = TypeVar("T")


@dataclass(frozen=True)
class Wait:
    """Resume me once `ready()`."""

    ready: Callable[[], bool]


Program = Generator[Wait | Event, None, T]
_NO_WAIT = Wait(lambda: True)


def together(programs: Iterable[Program[T]], width: float = math.inf) -> Program[list[T]]:
    """Run programs side by side, `width` at most, so that their decoding shares steps. Results keep order."""
    queue = deque(enumerate(programs))
    results: dict[int, T] = {}
    active: dict[int, tuple[Program[T], Wait]] = {}
    try:
        while queue or active:
            while queue and len(active) < width:
                index, program = queue.popleft()
                active[index] = (program, _NO_WAIT)
            for index, (program, wait) in list(active.items()):
                if not wait.ready():
                    continue
                try:
                    while isinstance(item := next(program), Event):
                        yield item
                    active[index] = (program, item)
                except StopIteration as stop:
                    results[index] = stop.value
                    del active[index]
            can_start_another = queue and len(active) < width
            if active and not can_start_another:
                yield Wait(lambda: any(wait.ready() for _, wait in active.values()))
    finally:
        for program, _ in active.values():
            program.close()
    return [results[index] for index in sorted(results)]


def drive(
    backend: Backend, program: Program[T], cancelled: threading.Event | None = None
) -> Generator[Event, None, T | None]:
    """Yield a program's events and return its result, or None if it was cancelled."""
    is_cancelled = (cancelled or threading.Event()).is_set
    with closing(program), backend.request():
        while not is_cancelled():
            try:
                item = next(program)
            except StopIteration as stop:
                return stop.value
            if isinstance(item, Event):
                yield item
            else:
                backend.wait(lambda: is_cancelled() or item.ready())  # noqa: B023
    return None
