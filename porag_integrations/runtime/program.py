"""Programs: generators that wait on the engine, emit events and return a result.

ATLAS is a program, and so is a scaler. They compose with `yield from` and `together`; closing one cancels
everything under it. `drive` is the only place that runs the engine, in the caller's thread, so a search
never holds up another caller's decoding.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from ..results import Event

if TYPE_CHECKING:
    from ..engine.engine import Engine

T = TypeVar("T")


@dataclass(frozen=True)
class Wait:
    """Resume me once `ready()`."""

    ready: Callable[[], bool]


Program = Generator[Wait | Event, None, T]


def together(programs: Iterable[Program[T]], width: int | None = None) -> Program[list[T]]:
    """Run programs side by side, `width` at most, so that their decoding shares steps. Results keep order."""
    queue = deque(enumerate(programs))
    results: dict[int, T] = {}
    active: dict[int, tuple[Program[T], Wait | None]] = {}
    try:
        while queue or active:
            while queue and len(active) < (width or len(queue) + len(active)):
                index, program = queue.popleft()
                active[index] = (program, None)
            for index, (program, wait) in list(active.items()):
                if wait is not None and not wait.ready():
                    continue
                try:
                    while isinstance(item := next(program), Event):
                        yield item
                    active[index] = (program, item)
                except StopIteration as stop:
                    results[index] = stop.value
                    del active[index]
            if active and not (queue and width and len(active) < width):
                yield Wait(lambda: any(wait is None or wait.ready() for _, wait in active.values()))
    finally:
        for program, _ in active.values():
            program.close()
    return [results[index] for index in sorted(results)]


def drive(
    engine: "Engine", program: Program[T], cancelled: threading.Event | None = None
) -> Generator[Event, None, T | None]:
    """Yield a program's events and return its result, or None if it was cancelled."""
    is_cancelled = (cancelled or threading.Event()).is_set
    try:
        with engine.request():
            while not is_cancelled():
                try:
                    item = next(program)
                except StopIteration as stop:
                    return stop.value
                if isinstance(item, Event):
                    yield item
                else:
                    engine.wait(lambda: is_cancelled() or item.ready())  # noqa: B023
    finally:
        program.close()
    return None
