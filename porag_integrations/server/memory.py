"""Handing freed memory back to the system.

glibc keeps what a thread has freed in one of many heaps. With a thread for each request, every heap grows
towards the largest batch that it has seen: hundreds of megabytes in all.
"""

import asyncio
import ctypes
import sys

_REQUESTS_BETWEEN_TRIMS = 16


class Trimmer:
    def __init__(self) -> None:
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
        self._num_requests = 0

    def count_request(self) -> None:
        self._num_requests += 1
        if self._trim is not None and self._num_requests % _REQUESTS_BETWEEN_TRIMS == 0:
            asyncio.get_running_loop().run_in_executor(None, self._trim, ctypes.c_size_t(0))
