"""Making the index agree with files and folders."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import PoragError
from .chunking import Chunker
from .limits import Limits
from .loaders import Document, parse, read_bytes
from .metadata import convert_metadata
from .records import FileState, Record, digest_of, file_owner
from .reports import AddReport, FileReport
from .texts import listed
from .walk import Found, Walker, source_of
from .writer import Writer

Progress = Callable[[int, int, str], object]
# Some file systems keep times to two seconds, so a file this fresh could change again unnoticed.
_SETTLE_NS = 2_000_000_000


def absolute(path: str | os.PathLike[str]) -> Path:
    """Links among the folders are resolved; a file keeps its own name, as it does when a walk finds it."""
    given = Path(os.path.expanduser(path))
    if os.path.isdir(given):
        return Path(os.path.realpath(given))
    return Path(os.path.realpath(given.parent), given.name)


def existing_roots(paths: Any) -> list[Path]:
    roots = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else listed("paths", paths):
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
            raise PoragError(f"Expected the path of a file or folder, not {path!r}.")
        if not os.path.lexists(root := absolute(path)):
            raise PoragError(f"There is no file or folder {source_of(root)}. The index is unchanged.")
        roots.append(root)
    return roots


def below(source: str, folder: str) -> str | None:
    prefix = folder.rstrip(os.sep) + os.sep
    return source.removeprefix(prefix) if source.startswith(prefix) else None


def _is_gone(path: str) -> bool:
    """A file that we are merely unable to see, behind a permission or a broken link, is not."""
    try:
        return os.path.isdir(path) or not os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return not any(os.path.islink(parent) and not os.path.exists(parent) for parent in Path(path).parents)
    except OSError:
        return False


def _is_respelled(old: str, new: str | None) -> bool:
    """Where case is ignored, a file renamed from a.md to A.md still answers to its old name."""
    try:
        return new is not None and os.path.samefile(old, new)
    except OSError:
        return False


class Sync:
    """One run of `Index.add`."""

    def __init__(self, known: dict[str, FileState], writer: Writer, chunker: Chunker, limits: Limits) -> None:
        self._known, self._writer, self._chunker, self._limits = known, writer, chunker, limits

    def run(self, roots: Iterable[Path], walker: Walker, progress: Progress | None) -> AddReport:
        found: dict[str, Found] = {}
        lines: dict[str, FileReport] = {}
        roots = list(roots)
        for root in roots:
            for item in walker.walk(root):
                if isinstance(item, Found):
                    found[item.source] = item
                else:
                    lines[item.path] = self._with_kept(item)
        gone = self._gone(roots, walker, found.keys() | lines.keys())
        moved = {self._known[source].digest: source for source in gone}
        for done, source in enumerate(sorted(found)):
            if progress:
                progress(done, len(found), source)
            lines[source] = self._file(found[source], moved, gone)
            self._writer.commit_if_due()
        # Last, so that an interrupted run has lost nothing, and a moved file finds its vectors.
        for source, reason in gone.items():
            self._writer.forget_file(source)
            self._writer.commit_if_due()
            if reason:
                lines[source] = FileReport(source, "removed", reason=reason)
        self._writer.finish()
        if progress and found:
            progress(len(found), len(found), max(found))
        return AddReport([lines[source] for source in sorted(lines)], self._writer.embedded)

    def _gone(self, roots: list[Path], walker: Walker, seen: set[str]) -> dict[str, str | None]:
        gone: dict[str, str | None] = {}
        spellings = {source.lower(): source for source in seen}
        for folder in (source_of(root) for root in roots if root.is_dir()):
            for source in sorted(self._known.keys() - seen):
                if (relative := below(source, folder)) is None:
                    continue
                if walker.excludes(relative):
                    gone[source] = "excluded"
                elif _is_gone(source) or _is_respelled(source, spellings.get(source.lower())):
                    gone[source] = "deleted"
        return gone

    def _with_kept(self, line: FileReport) -> FileReport:
        if (state := self._known.get(line.path)) is None:
            return line
        return replace(line, passages=state.passages, reason=f"{line.reason}; its earlier passages are kept")

    def _file(self, file: Found, moved: dict[str, str], gone: dict[str, str | None]) -> FileReport:
        source, status, known = file.source, file.status, self._known.get(file.source)
        recipe = f"{Path(source).suffix.lower()} {self._chunker.chunk_tokens}"
        signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {recipe}"
        if known and known.signature == signature:
            return FileReport(source, "unchanged", known.passages)
        if abs(time.time_ns() - status.st_ctime_ns) < _SETTLE_NS:
            signature = ""
        try:
            data = read_bytes(file.path, self._limits)
            digest = f"{hashlib.sha256(data).hexdigest()} {recipe}"
            if known and known.digest == digest:
                if signature != known.signature:
                    self._writer.set_file(source, replace(known, signature=signature))
                return FileReport(source, "unchanged", known.passages)
            document = parse(data, source, self._limits)
        except PoragError as error:
            return self._with_kept(FileReport(source, "failed", reason=str(error)))
        records = self._records(source, document)
        self._writer.replace(file_owner(source), records)
        self._writer.set_file(source, FileState(signature, digest, len(records)))
        if not known and (old := moved.pop(digest, None)):
            gone[old] = None
            return FileReport(source, "renamed", len(records), f"was {old}")
        return FileReport(source, "updated" if known else "added", len(records), document.note)

    def _records(self, source: str, document: Document) -> list[Record]:
        records = []
        for section in document.sections:
            names = dict.fromkeys(filter(None, (section.title or document.title, section.heading)))
            title = self._chunker.shortened(" > ".join(names)) or None
            ours = {"source": source, "page": section.page, "title": title, "heading": section.heading}
            metadata = convert_metadata({**section.metadata, **ours})
            text = document.pages[section.page][section.start : section.end]
            for offset, piece in self._chunker.split(text, title):
                start = section.start + offset
                passage_id = digest_of(source, section.page, start, piece).hex()[:20]
                records.append(
                    Record(passage_id, file_owner(source), piece, metadata, start, start + len(piece))
                )
        return records
