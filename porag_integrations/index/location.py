"""From a path or URL and a collection name to the backend that holds it."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ..documents.metadata import clean
from ..errors import PoragError
from .backend import Storage
from .chroma import EmbeddedClient, explained
from .local import DATABASE, FolderStorage, MemoryStorage
from .records import digest_of
from .remote import STATE_SUFFIX, ForeignFolderStorage, ServerStorage

DEFAULT_COLLECTION = "porag"
FOLDER_SUFFIX = ".porag"
_MAX_NAME_BYTES = 80
_CHROMA_NAME = re.compile(r"(?!.*\.\.)(?!\d+(\.\d+){3}$)[a-zA-Z0-9][a-zA-Z0-9._-]+[a-zA-Z0-9]")


class Location:
    """The backend of the chosen collection, and the names of its neighbours for when that is missing."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        collection: str | None,
        create: bool,
        wait_seconds: float,
        headers: dict[str, str] | None,
    ) -> None:
        if collection is not None and (not isinstance(collection, str) or not collection.strip()):
            raise PoragError(f"A collection's name must be a string that is not blank, not {collection!r}.")
        if path is not None and (not isinstance(path, str | os.PathLike) or not os.fspath(path)):
            raise PoragError(f"An index is a folder or a Chroma server's URL, not {path!r}.")
        is_url = isinstance(path, str) and "://" in path
        if headers and not is_url:
            raise PoragError("headers are for a Chroma server, and this index is not on one.")
        self._asked = collection
        self._name = DEFAULT_COLLECTION
        self._names: Callable[[], Collection[str]] = list
        self._place = ""
        self.backend: Storage
        if path is None:
            if not create:
                raise PoragError("create=False needs a folder or a URL: an index in memory is always new.")
            self.backend = MemoryStorage()
        elif is_url:
            self.backend = self._on_server(str(path), headers, create)
        else:
            self.backend = self._in_folder(Path(path).expanduser().resolve(), wait_seconds)
        if not create and not self.backend.exists():
            error = self._missing()
            self.backend.close()
            raise error

    def refuse_mistyped_name(self) -> None:
        """Searching a collection that is not there, beside others that are, is a mistake worth naming."""
        if not self.backend.exists() and self._names():
            raise self._missing()

    def _missing(self) -> PoragError:
        if names := sorted(self._names()):
            listed = ", ".join(map(repr, names))
            return PoragError(f"There is no collection {self._name!r} at {self._place}. It has: {listed}.")
        return PoragError(f"There is no index at {self._place}.")

    def _choose(self, names: Collection[str], take_the_only_one: bool) -> str:
        if self._asked is not None:
            self._name = (
                self._asked if self._asked in names else unicodedata.normalize("NFC", clean(self._asked))
            )
            if self._name not in names and len(self._name.encode()) > _MAX_NAME_BYTES:
                raise PoragError(f"A collection's name may have {_MAX_NAME_BYTES} bytes: {self._name!r}.")
        elif take_the_only_one and len(names) == 1:
            (self._name,) = names
        return self._name

    def _in_folder(self, folder: Path, wait_seconds: float) -> Storage:
        self._place = str(folder)
        if folder.exists() and not folder.is_dir():
            raise PoragError(f"{folder} is a file, and an index is a folder.")

        def ours() -> list[str]:
            found = folder.glob(f"*{FOLDER_SUFFIX}/{DATABASE}")
            return [unquote(file.parent.name.removesuffix(FOLDER_SUFFIX)) for file in found]

        foreign = []
        if (self._asked or DEFAULT_COLLECTION) not in ours() and (folder / "chroma.sqlite3").is_file():
            chroma = EmbeddedClient.of(folder)
            with chroma.lock, explained(self._place):
                foreign = [collection.name for collection in chroma.client.list_collections()]
        self._names = lambda: [*ours(), *foreign]
        name = self._choose(self._names(), take_the_only_one=True)
        if name in foreign:
            return ForeignFolderStorage(folder, name)
        # Capitals are escaped too, for file systems that ignore case.
        escaped = re.sub(r"[^a-z0-9_-]", lambda found: "%" + found[0].encode().hex("%"), name)
        return FolderStorage(folder / f"{escaped}{FOLDER_SUFFIX}", wait_seconds)

    def _on_server(self, url: str, headers: dict[str, str] | None, create: bool) -> Storage:
        client = _connect(url, headers)
        self._place = url

        def names() -> list[str]:
            with explained(url):
                found = [item for item in client.list_collections() if not item.name.endswith(STATE_SUFFIX)]
            return [(item.metadata or {}).get("porag_name", item.name) for item in found]

        self._names = names
        with ExitStack() as on_failure:
            on_failure.callback(client.close)
            # A server is shared, so its only collection is not presumed to be the one to write to.
            name = self._choose(names(), take_the_only_one=not create)
            accepted = name if _CHROMA_NAME.fullmatch(name) else f"porag-{digest_of(name).hex()}"
            backend = ServerStorage(client, url, accepted, name)
            on_failure.pop_all()
        return backend


def _connect(url: str, headers: dict[str, str] | None) -> Any:
    if "@" in url:
        raise PoragError("Pass a Chroma server's credentials as headers, not in its URL.")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise PoragError(f"A Chroma server's URL looks like http://localhost:8000, not {url!r}.")
    names: dict[str, Any] = dict(parse_qsl(parts.query))
    if names.keys() - {"tenant", "database"}:
        raise PoragError(
            "A Chroma server's URL takes only ?tenant=NAME&database=NAME. Pass a key as a header."
        )
    import chromadb

    with explained(url):
        timeout_setter = f"{__package__}.chroma_timeout.TimeoutSetter"
        settings = chromadb.Settings(anonymized_telemetry=False, chroma_product_telemetry_impl=timeout_setter)
        address = parts._replace(query="").geturl().rstrip("/")
        return chromadb.HttpClient(address, headers=dict(headers or {}), settings=settings, **names)
