"""Indexes that we keep ourselves: in memory, or in a folder that several processes may open."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import BusyError, PoragError
from .backend import Storage
from .records import Change, Vectors
from .store import Store
from .vector_index import FolderVectors, MemoryVectors

logger = logging.getLogger(__name__)

DATABASE = "passages.sqlite3"


class MemoryStorage(Storage):
    """The store holds everything, and Chroma only speeds up search."""

    exact_limit = 1_000

    def __init__(self, label: str = "the index in memory") -> None:
        super().__init__(label)
        self._index: MemoryVectors | FolderVectors = MemoryVectors()
        self._writers = threading.RLock()

    def _refresh(self) -> None:
        """Nobody else can write here."""

    def exists(self) -> bool:
        return True

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._writers:
            yield

    def apply(self, change: Change) -> None:
        self.store.apply(change)

    def vectors(self, rows: Sequence[int]) -> tuple[list[int], Vectors]:
        return self.store.vectors(rows)

    def neighbours(self, query: Vectors, count: int) -> list[int] | None:
        return self._index.neighbours(self.store, query, count)

    def check(self, repair: bool) -> tuple[list[str], list[str]]:
        with self.reading() as store:
            return store.source_problems() + store.keyword_problems() + self._index.problems(store), []

    def close(self) -> None:
        with self._writers, self._lock:
            super().close()
            self._index.close()


class FolderStorage(MemoryStorage):
    """One writer at a time, by file lock. Readers wait for nobody."""

    _index: FolderVectors

    def __init__(self, folder: Path, wait_seconds: float) -> None:
        super().__init__(str(folder.parent))
        self._folder = folder
        self._wait_seconds = wait_seconds
        self._index = FolderVectors(folder)
        self._file_lock = FileLock(folder / "write.lock")
        self._attached = False
        self._recovered: list[str] = []
        self._refresh()
        if self._attached and not self.store.read_only and not self._index.is_current(self.store):
            self._recover()

    def _recover(self) -> None:
        try:
            with self._locked(0):
                if not self._index.is_current(self.store):
                    logger.warning(
                        "The last write to %s did not finish. Repairing its vector index.", self.label
                    )
                    self._index.update(self.store)
                    self._recovered = ["The vector index was incomplete."]
        except BusyError:
            pass  # The write is still going on.
        except PoragError as error:
            logger.warning("%s Search works meanwhile, more slowly.", error)

    def _refresh(self) -> None:
        if (not self._attached or self.store.is_outdated) and self.exists():
            self._attach()

    def _attach(self) -> None:
        with self._lock:
            if not self._attached or self.store.read_only:  # A full disk may have room by now.
                if self._attached:
                    self.store.close()
                self.store, self._attached = Store(self._folder / DATABASE), True

    def neighbours(self, query: Vectors, count: int) -> list[int] | None:
        # Chroma writes to its folder even to search.
        return None if self.store.read_only else super().neighbours(query, count)

    def exists(self) -> bool:
        return (self._folder / DATABASE).is_file()

    @contextmanager
    def _locked(self, wait_seconds: float) -> Iterator[None]:
        with self._writers, ExitStack() as held:
            if self._closed:
                raise PoragError("The index is closed.")
            if self._attached and not self.exists():
                raise PoragError(f"The index at {self.label} was deleted while it was open. Open it again.")
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(self._file_lock.acquire(wait_seconds))
            except Timeout:
                raise BusyError(
                    f"Another writer has held {self.label} for {wait_seconds:g} seconds. Try again when it "
                    "has finished, or use a Chroma server for writers that must run at once."
                ) from None
            except OSError as error:
                raise PoragError(f"Cannot write to {self.label}: {error.strerror or error}.") from error
            self._attach()
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._locked(self._wait_seconds):
            self.store.upgrade()
            yield
            self._index.update(self.store)

    def check(self, repair: bool) -> tuple[list[str], list[str]]:
        if not self.exists():
            return [], []
        if self.store.read_only:
            return self.store.source_problems() + self.store.keyword_problems(), []
        with self._locked(self._wait_seconds):
            repaired, self._recovered = self._recovered, []
            if lost := self.store.source_problems():
                return [*lost, "Restore the index from a backup, or delete it and index again."], repaired
            keyword, vector = self.store.keyword_problems(), self._index.problems(self.store)
            if not repair or not (keyword or vector):
                return keyword + vector, repaired
            if keyword:
                self.store.rebuild_keywords()
            if vector:
                self._index.discard()
                self._index.update(self.store)
            remaining = self.store.keyword_problems() + self._index.problems(self.store)
            return remaining, repaired + [problem for problem in keyword + vector if problem not in remaining]
