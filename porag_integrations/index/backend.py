"""What the places that hold passages have in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from ..errors import PoragError
from .records import Change, Stamp, Vectors
from .store import Store

T = TypeVar("T")


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Storage(ABC):
    """`store` answers for text, filters and keywords; subclasses say where it and the vectors live."""

    # Up to this many vectors are compared one by one, which is exact and no slower than asking Chroma.
    exact_limit: int
    # Written by another tool: there is no stamp, and we do not write.
    foreign = False

    def __init__(self, label: str) -> None:
        self.label = label
        self.store = Store()
        self._lock = threading.RLock()
        self._closed = False

    @contextmanager
    def reading(self) -> Iterator[Store]:
        """The store, brought up to date and then held still."""
        with self._lock:
            if self._closed:
                raise PoragError("The index is closed.")
            self._refresh()
            with self.store.transaction():
                yield self.store

    def stamp(self) -> Stamp | None:
        with self.reading() as store:
            return store.stamp()

    def samples(self, count: int) -> list[tuple[str, Vectors]]:
        """Some stored vectors, each with the text that it was made from."""
        with self.reading() as store:
            rows, vectors = self.vectors(store.rows_after(0, count))
            records = store.records(rows)
            return [(records[row].embedded_text, vector) for row, vector in zip(rows, vectors, strict=True)]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.store.close()

    @abstractmethod
    def _refresh(self) -> None:
        """Take in what others have written."""

    @abstractmethod
    def exists(self) -> bool:
        """A collection is created by the first write, so that a mistyped name leaves nothing behind."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]:
        """Hold the right to call `apply`."""

    @abstractmethod
    def apply(self, change: Change) -> None: ...

    @abstractmethod
    def vectors(self, rows: Sequence[int]) -> tuple[list[int], Vectors]:
        """Those of `rows` that exist, and their vectors."""

    @abstractmethod
    def neighbours(self, query: Vectors, count: int) -> list[int] | None:
        """Rows among which the `count` nearest should be, or None when Chroma cannot say."""

    @abstractmethod
    def check(self, repair: bool) -> tuple[list[str], list[str]]:
        """The problems that remain, and those that were repaired."""
