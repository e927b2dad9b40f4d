"""Making the index agree with files and folders."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, Literal

from ..documents import Unsupported, parse, read_bytes, reader_of
from ..documents.limits import Limits
from ..errors import PoragError
from .chunking import Chunker
from .cutting import file_records
from .moves import former_place
from .records import FileState, file_owner
from .reports import AddReport, FileReport
from .texts import listed
from .walk import Found, Walker, below, is_gone, source_of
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


def _is_respelled(old: str, new: str | None) -> bool:
    """Where case is ignored, a file renamed from a.md to A.md still answers to its old name."""
    try:
        return new is not None and os.path.samefile(old, new)
    except OSError:
        return False


def _joined(*notes: str | None) -> str | None:
    return "; ".join(filter(None, notes)) or None


_NEVER_READ = FileState("", "", 0)


class Sync:
    """One run of `Index.add`."""

    def __init__(
        self,
        known: dict[str, FileState],
        writer: Writer,
        chunker: Chunker,
        limits: Limits,
        encoding: str | None,
    ) -> None:
        self._known, self._writer, self._chunker, self._limits = known, writer, chunker, limits
        self._encoding = encoding
        self._found: dict[str, Found] = {}
        self._lines: dict[str, FileReport] = {}
        self._names: dict[str, str] = {}
        # Sources to forget, each with the reason to report; and those among them that have passages, by
        # the hash of their content.
        self._gone: dict[str, str | None] = {}
        self._movable: dict[str, list[str]] = {}

    def run(self, roots: Iterable[Path], walker: Walker, progress: Progress | None) -> AddReport:
        roots = list(roots)
        for root in roots:
            self._walk(root, walker)
        # Nothing has moved unless something is missing from where it was.
        if any(
            state.passages and source not in self._found and not os.path.lexists(source)
            for source, state in self._known.items()
        ):
            for root in roots:
                self._follow_move(root, walker)
        self._find_gone(roots, walker)
        found, given = self._found, set(map(source_of, roots))
        for source, line in list(self._lines.items()):
            # One root may be left out of another by default.
            if source in found or (source in given and os.path.isdir(source) and line.status == "skipped"):
                del self._lines[source]
            else:
                self._lines[source] = self._unread(line)
        for done, source in enumerate(sorted(found)):
            if progress:
                progress(done, len(found), source)
            self._lines[source] = self._file(found[source])
            self._writer.commit_if_due()
        # Last, so that an interrupted run has lost nothing, and a moved file finds its vectors.
        for source, reason in self._gone.items():
            self._writer.forget_file(source)
            self._writer.commit_if_due()
            if reason:
                self._lines[source] = FileReport(source, "removed", reason=reason)
        self._writer.finish()
        if progress and found:
            progress(len(found), len(found), max(found))
        return AddReport([self._lines[source] for source in sorted(self._lines)], self._writer.embedded)

    def _walk(self, root: Path, walker: Walker) -> None:
        for item in walker.walk(root):
            if isinstance(item, Found):
                source = item.source
                self._found[source] = item
            else:
                source = item.path
                self._lines[source] = item
            relative = below(source, source_of(root))
            # A file that is given by itself keeps the name that it got with its folder.
            name = relative or self._known.get(source, _NEVER_READ).name or PurePath(source).name
            self._names.setdefault(source, PurePath(name).as_posix())

    def _follow_move(self, root: Path, walker: Walker) -> None:
        """If `root` was indexed under another path, that path's files count as gone."""
        is_folder = root.is_dir()
        here = source_of(root if is_folder else root.parent)
        if (former := former_place(here, self._known)) is None:
            return
        olds = (source for source in self._known if below(source, former) is not None)
        new_places = {old: here + old.removeprefix(former) for old in olds}
        walker.hold(new for old, new in new_places.items() if self._known[old].passages)
        for source in [source for source in self._lines if below(source, here) is not None and is_folder]:
            del self._lines[source]
        self._walk(root, walker)
        for old, new in new_places.items():
            if new in self._found:
                self._gone[old] = f"moved to {new}"
            elif is_folder and (is_gone(new) or not self._known[old].passages):
                self._gone[old] = "deleted"

    def _find_gone(self, roots: list[Path], walker: Walker) -> None:
        seen = self._found.keys() | self._lines.keys()
        spellings = {source.lower(): source for source in seen}
        for folder in (source_of(root) for root in roots if root.is_dir()):
            for source in sorted(self._known.keys() - seen):
                if (relative := below(source, folder)) is None and source != folder:
                    continue
                if walker.excludes(relative or ""):
                    self._gone[source] = "excluded"
                elif is_gone(source) or _is_respelled(source, spellings.get(source.lower())):
                    self._gone[source] = "deleted"
        for source in self._gone:
            if (state := self._known[source]).problem and not state.passages:
                self._gone[source] = None  # It was only listed.
            else:
                self._movable.setdefault(state.content_hash, []).append(source)

    def _save(self, source: str, state: FileState) -> None:
        state = replace(state, name=self._names[source])
        if state != self._known.get(source):
            self._writer.set_file(source, state)

    def _unread(self, line: FileReport, signature: str = "") -> FileReport:
        """Remember why, and keep what the file gave before."""
        state = self._known.get(line.path, _NEVER_READ)
        if state.passages:
            line = replace(line, passages=state.passages)
            line = replace(line, reason=_joined(line.reason, "its earlier passages are kept"))
        problem: Literal["skipped", "failed"] = "skipped" if line.status == "skipped" else "failed"
        self._save(line.path, replace(state, signature=signature, problem=problem, note=line.reason))
        return line

    def _former_source(self, source: str, content_hash: str) -> str | None:
        """The vanished file that this one was. Among copies, one of the same name comes first."""
        if not (candidates := self._movable.get(content_hash)):
            return None
        old = max(candidates, key=lambda old: PurePath(old).name == PurePath(source).name)
        candidates.remove(old)
        return old

    def _recipe(self, source: str, encoding: str | None) -> str:
        """All but the content that decides what a file's passages are."""
        return (
            f"{PurePath(source).suffix.lower()} {self._chunker.chunk_tokens} {encoding} {reader_of(source)}"
        )

    def _file(self, file: Found) -> FileReport:
        source, known = file.source, self._known.get(file.source, _NEVER_READ)
        recipe = self._recipe(source, self._encoding or known.encoding)
        signature = f"{file.signature} {recipe}"
        if known.signature == signature:
            self._save(source, known)
            if known.problem:
                return FileReport(source, "skipped", known.passages, known.note)
            return FileReport(source, "unchanged", known.passages)
        if abs(time.time_ns() - file.status.st_ctime_ns) < _SETTLE_NS:
            signature = ""
        try:
            data = read_bytes(file.path, self._limits)
        except PoragError as error:
            return self._refused(source, error, signature)
        return self._content(file, data, signature)

    def _refused(self, source: str, error: PoragError, signature: str) -> FileReport:
        if isinstance(error, Unsupported):
            return self._unread(FileReport(source, "skipped", reason=str(error)), signature)
        # Without a signature it is tried again, since a limit or a busy machine may have been the cause.
        return self._unread(FileReport(source, "failed", reason=str(error)))

    def _content(self, file: Found, data: bytes, signature: str) -> FileReport:
        source, known = file.source, self._known.get(file.source, _NEVER_READ)
        content_hash = hashlib.sha256(data).hexdigest()
        is_new = source not in self._known or (known.problem and not known.passages)
        old = self._former_source(source, content_hash) if is_new else None
        earlier = self._known[old] if old else known
        encoding = self._encoding or earlier.encoding
        digest = f"{content_hash} {self._recipe(source, encoding)}"
        if known.digest == digest and not known.problem:
            self._save(source, replace(known, signature=signature))
            return FileReport(source, "unchanged", known.passages)
        try:
            document = parse(data, file.path, self._limits, encoding)
        except PoragError as error:
            return self._refused(source, error, signature)
        state = FileState(signature, digest, 0, note=document.note, encoding=encoding)
        if earlier.digest == digest:
            state = replace(state, former_name=earlier.former_name or PurePath(old or source).name)
        records = file_records(source, document, state, self._chunker)
        self._writer.replace(file_owner(source), records)
        self._save(source, replace(state, passages=len(records)))

        why = None
        if earlier.content_hash == content_hash and not earlier.digest.endswith(f" {reader_of(source)}"):
            why = "read again, since its loader has changed"
        if old:
            self._gone[old] = None
            return FileReport(source, "renamed", len(records), _joined(f"was {old}", why))
        if known.digest == digest:
            return FileReport(source, "unchanged", len(records))
        return FileReport(source, "added" if is_new else "updated", len(records), _joined(why, document.note))
