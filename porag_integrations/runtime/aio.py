"""Blocking event streams, seen from asyncio."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar

T = TypeVar("T")


async def iterate_in_thread(
    start: Callable[[threading.Event], Generator[T, None, Any]],
) -> AsyncGenerator[T, None]:
    """Run `start(cancelled)` in a thread of its own: a shared pool would cap how many requests can batch."""
    loop = asyncio.get_running_loop()
    items: asyncio.Queue[tuple[str, Any]] = asyncio.Queue()
    cancelled = threading.Event()
    ended = asyncio.Event()

    def tell_loop(function: Callable[..., None], *arguments: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, and nobody listens.
            loop.call_soon_threadsafe(function, *arguments)

    def pump() -> None:
        try:
            for item in start(cancelled):
                tell_loop(items.put_nowait, ("item", item))
            tell_loop(items.put_nowait, ("end", None))
        except BaseException as error:
            tell_loop(items.put_nowait, ("error", error))
        finally:
            tell_loop(ended.set)

    threading.Thread(target=contextvars.copy_context().run, args=(pump,), name="porag-request").start()
    try:
        while (message := await items.get())[0] == "item":
            yield message[1]
        if message[0] == "error":
            raise message[1]
    finally:
        cancelled.set()
        await ended.wait()
