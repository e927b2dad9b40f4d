"""Opening Chroma, and checking that it can find what it holds."""

import os
import struct
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..errors import PoragError
from .records import Vectors, unit

CONFIGURATION: Any = {"hnsw": {"space": "cosine", "ef_search": 200}}
# Below Chroma's limit of 5,461 rows a call.
BATCH_ROWS = 5_000
# An intact HNSW graph leaves the odd vector out of reach; a damaged one loses them by the hundred.
_TOLERATED_MISSES = 0.005
# Version, offset, capacity, number of elements, bytes for each.
_GRAPH_HEADER = struct.Struct("<iQQQQ")


class ChromaFailure(PoragError):
    """Chroma raised an error."""


@contextmanager
def explained(label: str) -> Iterator[None]:
    try:
        yield
    except PoragError:
        raise
    except BaseException as error:
        # A panic in Chroma's Rust core arrives as a BaseException that cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ChromaFailure(f"Chroma failed at {label}: {str(error).strip() or repr(error)}") from error


class EmbeddedClient:
    """This process's one client of a Chroma folder.

    Chroma shares a folder's state among all its clients in a process, and rereads the folder only after
    the last has closed. So all our indexes go through one, which closes when the last of them lets go.
    """

    _open: ClassVar["weakref.WeakValueDictionary[Path, EmbeddedClient]"] = weakref.WeakValueDictionary()
    _opening = threading.Lock()

    def __init__(self, folder: Path) -> None:
        self.lock = threading.RLock()
        # The state of the folder that the client in memory reflects.
        self.version: object = None
        self._folder = folder
        self._client: Any = None
        self._close: Any = None
        self._collections: dict[str, Any] = {}

    @classmethod
    def of(cls, folder: Path) -> "EmbeddedClient":
        with cls._opening:
            return cls._open.setdefault(folder, cls(folder))

    @property
    def client(self) -> Any:
        if self._client is None:
            import chromadb

            # Clients are shared by the path's spelling. This one keeps ours apart from the caller's own,
            # whose settings may differ and which we could not make reread the folder.
            path = os.path.join(self._folder, ".")
            self._client = chromadb.PersistentClient(path, chromadb.Settings(anonymized_telemetry=False))
            self._close = weakref.finalize(self, self._client.close)
        return self._client

    def collection(self, name: str) -> Any:
        if name not in self._collections:
            self._collections[name] = self.client.get_collection(name, embedding_function=None)
        return self._collections[name]

    def reset(self) -> None:
        if self._close:
            self._close()
        self._client = self._close = self.version = None
        self._collections = {}


def graph_is_whole(folder: Path) -> bool:
    """Chroma reports no error when a write to its graph is cut short, so compare it with its own header."""
    for header in folder.glob("*/header.bin"):
        if len(data := header.read_bytes()) < _GRAPH_HEADER.size:
            return False
        version, _, _, elements, element_bytes = _GRAPH_HEADER.unpack_from(data)
        least = {"data_level0.bin": element_bytes, "length.bin": 4, "link_lists.bin": 4}
        if version == 1 and any(
            header.with_name(name).stat().st_size < elements * size for name, size in least.items()
        ):
            return False
    return True


def search_problems(collection: Any, expected: Iterable[tuple[Sequence[str], Vectors]]) -> list[str]:
    """Search for every vector: damage can hide rows from search while `get` and `count` still see them."""
    total = missed = 0
    for ids, vectors in expected:
        if not ids:
            continue
        total += len(ids)
        found = collection.query(vectors, n_results=10, include=[])["ids"]
        for own_id, vector, hits in zip(ids, vectors, found, strict=True):
            if own_id not in hits and vector.any():
                # Equal vectors, or longer ones under inner product, rightly come first.
                rivals = collection.get(hits, include=["embeddings"])["embeddings"] if hits else []
                missed += not _outranked(vector, np.asarray(rivals, dtype=np.float32), collection)
    if missed > _TOLERATED_MISSES * total:
        return [f"Vector search does not find {missed} of {total} passages."]
    return []


def _outranked(vector: Vectors, rivals: Vectors, collection: Any) -> bool:
    if not len(rivals):
        return False
    if (collection.configuration_json.get("hnsw") or {}).get("space") == "ip":
        return bool((rivals @ vector).min() >= 0.9999 * (vector @ vector))
    return bool((unit(rivals) @ unit(vector)).min() >= 0.9999)
