"""What `Index.add` and `Index.check` tell their caller."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Status = Literal["added", "updated", "renamed", "unchanged", "removed", "skipped", "failed"]


@dataclass(frozen=True)
class FileReport:
    """`passages` is how many the index holds for this file now."""

    path: str
    status: Status
    passages: int = 0
    reason: str | None = None


@dataclass(frozen=True)
class IndexedFile:
    """A file as the last sync left it. `name` is its path below the folder that was given, with slashes."""

    source: str
    name: str
    status: Literal["indexed", "skipped", "failed"]
    passages: int
    reason: str | None


@dataclass(frozen=True)
class AddReport:
    """One line for each file, and the number of passages that had to be embedded.

    `missing` are the folders whose files were kept, although they are not there: a drive may be away.
    """

    files: list[FileReport]
    embedded: int
    missing: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[FileReport]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(file.status for file in self.files))

    @property
    def failed(self) -> list[FileReport]:
        return [file for file in self.files if file.status == "failed"]

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "counts": self.counts}


@dataclass(frozen=True)
class CheckReport:
    """`problems` are those that remain; `repaired` are those that were found and put right."""

    passages: int
    embedder: str | None
    problems: list[str]
    repaired: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}
