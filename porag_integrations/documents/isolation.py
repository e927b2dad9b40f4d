"""Running parsers in a process of their own, so that a crash, a hang or a flood of memory fails one file.

One worker serves the whole program, a file at a time. It ends when its pipe closes, so never outlives us
by more than the time limit.
"""

import atexit
import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ..errors import PoragError
from .limits import Limits

T = TypeVar("T")
# How faulthandler ends a process. Its timer is a thread in C, so it fires inside a native parser too.
_TIMED_OUT = 1
_OUT_OF_MEMORY = 3
_BROKEN = 4
_START = f"""
import os, sys
sys.path[:] = sys.argv[1:]
try:
    from {__name__} import serve
    serve()
except MemoryError:
    os._exit({_OUT_OF_MEMORY})
except BaseException:
    os._exit({_BROKEN})
"""


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def forget(self) -> None:
        """After a fork, the worker belongs to the parent."""
        self._lock, self._process = threading.Lock(), None

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError), process:
                pass  # Leaving the block closes the pipes and waits.

    def run(self, function: Callable[..., T], arguments: tuple[Any, ...], limits: Limits) -> T:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._process = _start()
            process = self._process
            assert process.stdin and process.stdout
            try:
                pickle.dump((function, arguments, limits), process.stdin)
                process.stdin.flush()
                result = pickle.load(process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError) as error:
                raise PoragError(_cause(process.wait(), limits)) from error
            except BaseException:
                self.stop()  # Its late reply would be taken for the next file's.
                raise
        if isinstance(result, PoragError):
            raise result
        return result


def _start() -> "subprocess.Popen[bytes]":
    # BLAS would reserve memory for a thread on every core, and that counts against the limit.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", _START, *map(str, sys.path)]
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    return subprocess.Popen(command, env=environment, **pipes)


def _cause(status: int, limits: Limits) -> str:
    if status == _TIMED_OUT:
        return f"over the seconds limit: not read after {limits.seconds:,}"
    if status == _OUT_OF_MEMORY:
        return f"over the memory_bytes limit of {limits.memory_bytes:,}"
    return f"its parser crashed (status {status}): it is damaged, or over the memory_bytes limit"


_worker = _Worker()
isolated = _worker.run
atexit.register(_worker.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.forget)


def restart_clock(limits: Limits) -> None:
    """In the worker, allow `limits.seconds` from now."""
    if _is_worker.is_set():
        faulthandler.dump_traceback_later(limits.seconds, exit=True)


_is_worker = threading.Event()


def _limit_memory(num_bytes: int) -> None:
    if sys.platform == "linux":  # Other systems have no such limit, or do not enforce it.
        import resource

        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling != resource.RLIM_INFINITY:
            num_bytes = min(num_bytes, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (num_bytes, ceiling))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def serve() -> None:
    _is_worker.set()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # What a library prints must not get into the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # Pages that never close their tags nest thousands deep.
    sys.setrecursionlimit(50_000)
    # A long document is millions of small objects, which the collector would visit again and again.
    gc.set_threshold(100_000)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        function, arguments, limits = pickle.load(requests)
        _limit_memory(limits.memory_bytes)
        restart_clock(limits)
        try:
            result = function(*arguments)
        except PoragError as error:
            result = error
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(result, replies)
        replies.flush()
        del arguments, result
