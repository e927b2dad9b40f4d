"""Embedded Chroma as a copy of the store's vectors that can always be thrown away.

A kill during Chroma's flush damages it silently, and a process that has it open overwrites what another
wrote since. So it is only touched under a file lock, and only trusted while it is sealed. The seal is a
small file, removed before each write and put back after it with a new version. Without a seal the
folder is never opened again; with a version that we have not seen, it is reopened first.
"""

import json
import logging
import os
import shutil
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import BusyError, PoragError
from .backend import batches
from .chroma import (
    BATCH_ROWS,
    CONFIGURATION,
    ChromaFailure,
    EmbeddedClient,
    explained,
    graph_is_whole,
    search_problems,
)
from .records import Vectors
from .store import Store

logger = logging.getLogger(__name__)

_COLLECTION = "vectors"
_SEARCH_WAIT_SECONDS = 0.25
_WRITE_WAIT_SECONDS = 120
_MIN_FREE_BYTES = 1_000_000


def _copy_rows(store: Store, collection: Any, after_row: int) -> int:
    """Bring a collection that holds the rows up to `after_row` up to date. Returns how many it lost."""
    removed = [str(row) for row in store.removed_rows() if row <= after_row]
    for ids in batches(removed, BATCH_ROWS):
        collection.delete(list(ids))
    for batch in batches(store.rows_after(after_row), BATCH_ROWS):
        rows, vectors = store.vectors(batch)
        collection.add([str(row) for row in rows], vectors)
    store.clear_removed()
    return len(removed)


def _neighbours(store: Store, collection: Any, last_row: int, query: Vectors, count: int) -> list[int]:
    """Chroma's nearest, with room for rows that it wrongly still holds, and the rows that it lacks."""
    wanted = count + len(store.removed_rows())
    found = collection.query(query[None], n_results=wanted, include=[])["ids"][0]
    return list({*map(int, found), *store.rows_after(last_row)})


def _problems(store: Store, collection: Any) -> list[str]:
    if (held := collection.count()) != store.count():
        return [f"Chroma holds {held} vectors for {store.count()} passages."]
    stored = (store.vectors(batch) for batch in batches(store.rows(), 1_000))
    return search_problems(collection, (([str(row) for row in rows], vectors) for rows, vectors in stored))


class MemoryVectors:
    """Filled when a search first needs it, so that a small index never starts Chroma."""

    def __init__(self) -> None:
        self._collection: Any = None
        self._last_row = 0
        self._release: Any = None

    def neighbours(self, store: Store, query: Vectors, count: int) -> list[int] | None:
        with explained("the index in memory"):
            return _neighbours(store, self._current(store), self._last_row, query, count)

    def problems(self, store: Store) -> list[str]:
        with explained("the index in memory"):
            return _problems(store, self._current(store)) if self._collection else []

    def _current(self, store: Store) -> Any:
        if self._collection is None:
            import chromadb

            # All of a process's in-memory clients share one Chroma, and must agree on its settings.
            client = chromadb.EphemeralClient(_shared_settings())
            name = f"porag-{uuid.uuid4().hex}"
            self._collection = client.create_collection(
                name, configuration=CONFIGURATION, embedding_function=None
            )
            self._release = weakref.finalize(self, _drop_collection, client, name)
            self._release.atexit = False
        try:
            _copy_rows(store, self._collection, self._last_row)
        except BaseException:
            self.discard()
            raise
        self._last_row = store.last_row()
        return self._collection

    def discard(self) -> None:
        if self._release:
            self._release()
        self._collection, self._last_row, self._release = None, 0, None

    close = discard


def _shared_settings() -> Any:
    import chromadb
    from chromadb.api.shared_system_client import SharedSystemClient

    running = getattr(SharedSystemClient, "_identifier_to_system", {}).get("ephemeral")
    # The defaults are what the caller's own later client will ask for. Chroma 1.5 sends no telemetry.
    return running.settings if running else chromadb.Settings()


def _drop_collection(client: Any, name: str) -> None:
    # The caller may have reset the shared Chroma.
    with suppress(Exception):
        client.delete_collection(name)
        client.close()


@dataclass(frozen=True)
class _Seal:
    folder: str
    version: str
    last_row: int
    checksum: str
    deleted: int
    sizes: dict[str, int]


class FolderVectors:
    """Only `neighbours` and `is_current` may be called without the index's write lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seal_file = folder / "chroma.json"
        self._file_lock = FileLock(folder / "chroma.lock")
        self._client: EmbeddedClient | None = None

    def _seal(self) -> _Seal | None:
        try:
            seal = _Seal(**json.loads(self._seal_file.read_bytes()))
            chroma = self._folder / seal.folder
            whole = all((chroma / name).stat().st_size >= size for name, size in seal.sizes.items())
        except (OSError, ValueError, TypeError):
            return None
        return seal if whole and chroma.parent == self._folder and chroma.name.startswith("chroma-") else None

    def _sealed_collection(self, seal: _Seal) -> Any:
        self._client = client = EmbeddedClient.of(self._folder / seal.folder)
        if client.version != seal.version:
            client.reset()
            client.version = seal.version
        return client.collection(_COLLECTION)

    def is_current(self, store: Store) -> bool:
        seal = self._seal()
        if seal is None:
            return not store.last_row()
        return (seal.last_row, seal.checksum) == (store.last_row(), store.checksum())

    def neighbours(self, store: Store, query: Vectors, count: int) -> list[int] | None:
        try:
            with self._file_lock.acquire(_SEARCH_WAIT_SECONDS, poll_interval=0.002):
                if (seal := self._seal()) is None:
                    return None
                try:
                    with explained(str(self._folder)):
                        return _neighbours(store, self._sealed_collection(seal), seal.last_row, query, count)
                except ChromaFailure as error:
                    logger.warning("%s Searching without it until it is rebuilt.", error)
                    self._seal_file.unlink()
                    return None
        except OSError:
            # A writer has the lock, or the folder is read-only.
            return None

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        try:
            with self._file_lock.acquire(_WRITE_WAIT_SECONDS, poll_interval=0.002):
                yield
        except Timeout:
            raise BusyError(f"Another process is keeping the vector index at {self._folder} busy.") from None
        except (OSError, ChromaFailure) as error:
            raise PoragError(
                f"Could not update the vector index at {self._folder}: {error}. The passages are stored. "
                "If the disk is full, make room; the next open repairs it."
            ) from error

    def update(self, store: Store) -> None:
        if self.is_current(store):
            return
        with self._exclusive():
            seal = self._seal()
            # Deleted vectors stay in the graph, and spoil it once they outnumber the rest.
            if seal and seal.deleted + len(store.removed_rows()) <= max(store.count(), 1_000):
                with suppress(ChromaFailure):
                    if seal.last_row <= store.last_row():
                        return self._write(store, seal)
            self._write(store, None)

    def _write(self, store: Store, seal: _Seal | None) -> None:
        """Extend the sealed folder, or with no seal build a new one."""
        self._seal_file.unlink(missing_ok=True)
        name = seal.folder if seal else f"chroma-{uuid.uuid4().hex[:12]}"
        if seal is None:
            self.close()
            for stale in self._folder.glob("chroma-*"):
                shutil.rmtree(stale, ignore_errors=True)
        self._client = client = EmbeddedClient.of(self._folder / name)
        with explained(str(self._folder)):
            if seal is None:
                collection = client.client.create_collection(
                    _COLLECTION, configuration=CONFIGURATION, embedding_function=None
                )
            else:
                collection = self._sealed_collection(seal)
            deleted = _copy_rows(store, collection, seal.last_row if seal else 0)
            if collection.count() != store.count():
                raise ChromaFailure("Chroma lost rows")
        if shutil.disk_usage(self._folder).free < _MIN_FREE_BYTES or not graph_is_whole(self._folder / name):
            raise OSError("the disk is full")
        client.version = version = uuid.uuid4().hex
        deleted += seal.deleted if seal else 0
        sealed = _Seal(name, version, store.last_row(), store.checksum(), deleted, self._flush(name))
        draft = self._seal_file.with_suffix(".new")
        draft.write_text(json.dumps(asdict(sealed)))
        draft.replace(self._seal_file)

    def _flush(self, name: str) -> dict[str, int]:
        """Put the graph's files on the disk, so that a power cut cannot leave the seal without them."""
        sizes = {"chroma.sqlite3": 1}
        for file in (self._folder / name).glob("*/*"):
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())
            sizes[f"{file.parent.name}/{file.name}"] = file.stat().st_size
        return sizes

    def problems(self, store: Store) -> list[str]:
        if not self.is_current(store):
            return ["The vector index is incomplete."]
        with self._exclusive():
            if (seal := self._seal()) is None:
                return []
            # What counts is what is on the disk, not what this process remembers.
            EmbeddedClient.of(self._folder / seal.folder).reset()
            try:
                with explained(str(self._folder)):
                    return _problems(store, self._sealed_collection(seal))
            except ChromaFailure as error:
                return [str(error)]

    def discard(self) -> None:
        with self._exclusive():
            self._seal_file.unlink(missing_ok=True)

    def close(self) -> None:
        self._client = None
