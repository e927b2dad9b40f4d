"""Sharing one model between threads, with no thread of its own.

Callers submit sequences and wait. Whichever of them finds the engine idle runs the next step, for everyone.
So a lone caller pays for no hand-over, Ctrl-C just works, and nothing is left running when the last one goes.
"""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import torch

from ..errors import BusyError, PoragError
from ..kernels import mps
from .sequence import Sequence

S = TypeVar("S", bound=Sequence)


class Turns(ABC, Generic[S]):
    """An engine, less its step. Only one thread at a time is ever in `_step` or `_free`."""

    def __init__(self, device: torch.device, max_batch_size: int, max_queue_size: int) -> None:
        self._device = device
        self.max_batch_size = max_batch_size
        self.max_queue_size = max_queue_size
        self.running: list[S] = []
        self._num_requests = 0
        self._released: deque[S] = deque()
        self._stepping = False
        self._changed = threading.Condition()

    @abstractmethod
    def _step(self) -> None:
        """Advance the `running` sequences, and set `yields` on those that stop."""

    @abstractmethod
    def _free(self, sequence: S) -> None:
        """Take back a released sequence's memory."""

    @contextmanager
    def request(self) -> Iterator[None]:
        """Hold a place for one call. Refusing only here means that no answer fails half-way for load."""
        with self._changed:
            if self._num_requests >= self.max_batch_size + self.max_queue_size:
                raise BusyError(
                    f"The queue is full (max_queue_size={self.max_queue_size}). "
                    "Try again later, or use ask_many."
                )
            self._num_requests += 1
        try:
            yield
        finally:
            with self._changed:
                self._num_requests -= 1

    def submit(self, sequence: S) -> None:
        """Start or resume. A finished sequence only has its last token read."""
        if not sequence.tokens:
            raise PoragError("The prompt has no tokens.")
        with self._changed:
            sequence.running, sequence.yields = True, False
            self.running.append(sequence)

    def wait(self, ready: Callable[[], bool]) -> None:
        """Return once `ready()`, running steps meanwhile unless another thread does."""
        while True:
            with self._changed:
                while self._stepping and not ready():
                    self._changed.wait()
                if ready():
                    return
                self._stepping = True
            with self._turn(), mps.turn_on(self._device):
                self._step()

    def release(self, sequence: S) -> None:
        """Cancel if need be, and free the cache: now, or as the step in progress ends."""
        with self._changed:
            self._released.append(sequence)
            if self._stepping:
                return
            self._stepping = True
        with self._turn():
            pass

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Ends a thread's turn at the engine: hands stopped sequences back and frees released ones."""
        try:
            yield
        finally:
            with mps.turn_on(self._device), self._changed:
                while self._released:
                    released = self._released.popleft()
                    released.yields = True
                    self._free(released)
                stopped = [sequence for sequence in self.running if sequence.yields]
                self.running = [sequence for sequence in self.running if not sequence.yields]
                for sequence in stopped:
                    sequence.running = False
                self._stepping = False
                self._changed.notify_all()
