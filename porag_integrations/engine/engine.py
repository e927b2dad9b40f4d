"""Continuous batching with no thread of its own.

Callers submit sequences and wait. Whichever of them finds the engine idle runs the next step, for everyone:
schedule, draft, forward, verify, commit, evict. So a lone caller pays for no hand-over, Ctrl-C just works,
and nothing is left running when the last caller goes.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from ..errors import BusyError, PoragError
from .backbone import Backbone
from .meter import Meter
from .packed_step import run_packed
from .scheduler import Scheduler, isolated
from .sequence import Sequence
from .static_step import StaticStep
from .verifier import commit
from .work import Outcome, Work


class Engine:
    def __init__(
        self,
        backbone: Backbone,
        *,
        max_batch_size: int = 16,
        max_queue_size: int = 1024,
        prefix_cache_bytes: int = 1 << 30,
        cuda_graphs: bool = True,
    ) -> None:
        self.backbone = backbone
        self.max_queue_size = max_queue_size
        self.scheduler = Scheduler(backbone, max_batch_size, prefix_cache_bytes)
        self.static = StaticStep(backbone) if cuda_graphs and backbone.device.type == "cuda" else None
        self.running: list[Sequence] = []
        self._num_requests = 0
        self._released: deque[Sequence] = deque()
        self._stepping = False
        self._changed = threading.Condition()

    @contextmanager
    def request(self) -> Iterator[None]:
        """Hold a place for one call. Refusing only here means that no answer fails half-way for load."""
        with self._changed:
            if self._num_requests >= self.scheduler.max_batch_size + self.max_queue_size:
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

    def submit(self, sequence: Sequence) -> None:
        """Start or resume. A finished sequence only has its last token run, for the tap."""
        if not sequence.tokens:
            raise PoragError("The prompt has no tokens.")
        if not sequence.admitted:
            sequence.weights_stamp = self.backbone.weights_stamp()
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
            with self._turn():
                self._step()

    def release(self, sequence: Sequence) -> None:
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
            with self._changed:
                while self._released:
                    self._free(self._released.popleft())
                stopped = [sequence for sequence in self.running if sequence.yields]
                self.running = [sequence for sequence in self.running if not sequence.yields]
                for sequence in stopped:
                    sequence.running = False
                self._stepping = False
                self._changed.notify_all()

    def _free(self, sequence: Sequence) -> None:
        cache, sequence.cache, sequence.yields = sequence.cache, None, True
        if cache is not None:
            cache.hand_over(Meter())
            if sequence.error is None:
                self.scheduler.prefixes.add(cache)

    def _step(self) -> None:
        sequences = list(self.running)
        for sequence in sequences:
            sequence.check_limits()
        self.scheduler.admit(sequences)
        batch = self.scheduler.plan(sequences)
        for long_rope in (False, True):
            if group := [w for w in batch if self.scheduler.uses_long_rope(w.sequence) == long_rope]:
                batch = [work for work in batch if work not in group]
                self._run(group, long_rope)
        self.scheduler.admit(sequences)  # Siblings fork now, while their leader is still in the batch.

    def _run(self, batch: list[Work], long_rope: bool) -> None:
        started = time.perf_counter()
        try:
            if self.static is not None and self.static.accepts(batch):
                outcomes = self.static.run(batch)
            else:
                outcomes = run_packed(self.backbone, batch, long_rope)
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError | MemoryError):
                self.scheduler.prefixes.clear()
            if len(batch) == 1:
                batch[0].sequence.fail(error)
                return
            outcomes = None
        if outcomes is None:  # Nothing was committed, so each can try alone and only the culprit fails.
            for work in batch:
                self._run([work], long_rope)
            return
        for meter in {work.sequence.meter for work in batch}:
            meter.forward_passes += 1
        for work, outcome in zip(batch, outcomes, strict=True):
            isolated(work.sequence, partial(self._finish_work, work, outcome))
        if all(len(work.known) == 1 for work in batch):
            self.scheduler.costs.record(
                sum(len(work.tokens) for work in batch), time.perf_counter() - started
            )

    def _finish_work(self, work: Work, outcome: Outcome) -> None:
        sequence, cache = work.sequence, work.cache
        with torch.no_grad():
            probe_queries = commit(work, outcome)
            if sequence.eviction and len(cache.tokens) == work.evicts_at and sequence.finish_reason is None:
                sequence.eviction.evict(cache, probe_queries)
                self.scheduler.fit(sequence, cache)
