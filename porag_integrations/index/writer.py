"""Replacing files and texts in batches, embedding only what the index has not seen."""

from collections.abc import Iterable, Sequence

from ..errors import PoragError
from .backend import Storage, batches
from .embedding import GuardedEmbedder
from .records import Change, FileState, Record, Root, file_owner

_EMBED_BATCH = 256
_COMMIT_BATCH = 1_024


class Writer:
    """Lives inside `Storage.writing`. An owner's passages are always replaced in a single commit."""

    def __init__(self, backend: Storage, embedder: GuardedEmbedder) -> None:
        self.embedded = 0
        self._backend, self._embedder = backend, embedder
        self._change = Change()
        self._owners: dict[str, str] = {}

    def replace(self, owner: str, records: Sequence[Record]) -> None:
        store = self._backend.store
        with store.transaction():
            held = store.digests(owner)
            fresh = [record for record in records if held.get(record.id) != record.digest]
            for record in fresh:
                if (self._owners.get(record.id) or store.owner_of(record.id) or owner) != owner:
                    raise PoragError(
                        f"The id {record.id!r} already belongs to a piece of another text or file."
                    )
        self._owners.update((record.id, owner) for record in fresh)
        self._change.put += fresh
        self._change.drop += held.keys() - {record.id for record in records}

    def set_file(self, source: str, state: FileState | None) -> None:
        self._change.files[source] = state

    def set_root(self, source: str, root: Root | None) -> None:
        self._change.roots[source] = root

    def forget_file(self, source: str) -> None:
        self.replace(file_owner(source), [])
        self.set_file(source, None)

    def drop(self, passage_ids: Iterable[str]) -> None:
        self._change.drop += passage_ids

    def commit_if_due(self) -> None:
        change = self._change
        if len(change.put) >= _EMBED_BATCH or len(change.drop) + len(change.files) >= _COMMIT_BATCH:
            self._commit()

    def finish(self) -> None:
        self._commit()
        self._backend.store.clear_spare()

    def _commit(self) -> None:
        change, self._change, self._owners = self._change, Change(), {}
        if change.put or change.drop or change.files or change.roots:
            self._embed(change)
            self._backend.apply(change)
            if change.stamp:
                self._embedder.stamped(change.stamp)

    def _embed(self, change: Change) -> None:
        texts = {record.text_digest: record.embedded_text for record in change.put}
        self._reuse(change, texts)
        missing = [digest for digest in texts if digest not in change.vectors]
        # A commit is due at one batch, so most are a little over that; only a long file needs several.
        size = _EMBED_BATCH if len(missing) > 2 * _EMBED_BATCH else 2 * _EMBED_BATCH
        for digests in batches(missing, size):
            vectors, change.stamp = self._embedder.documents([texts[digest] for digest in digests])
            fresh = dict(zip(digests, vectors, strict=True))
            change.vectors.update(fresh)
            self.embedded += len(fresh)
            if len(missing) > size:
                self._backend.store.keep_spare(fresh, change.stamp)
        if change.put and change.stamp is None and self._backend.stamp() is None:
            # Every vector came from an interrupted first write to a server.
            change.stamp = self._backend.store.stamp()

    def _reuse(self, change: Change, digests: Iterable[bytes]) -> None:
        store, holders = self._backend.store, {}
        with store.transaction():
            for digest in digests:
                if (row := store.row_with_text(digest)) is not None:
                    holders[row] = digest
                elif (spare := store.spare_vector(digest)) is not None:
                    change.vectors[digest] = spare
        rows, vectors = self._backend.vectors(list(holders))
        change.vectors.update((holders[row], vector) for row, vector in zip(rows, vectors, strict=True))
