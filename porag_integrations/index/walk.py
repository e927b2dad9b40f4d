"""Finding the files under a folder."""

import os
import stat
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..errors import PoragError
from .limits import Limits
from .loaders import unsupported
from .location import FOLDER_SUFFIX
from .reports import FileReport
from .texts import listed

Patterns = str | Iterable[str] | None


def source_of(path: str | Path) -> str:
    """A path as text that can be stored, whatever bytes its name holds."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _spec(name: str, patterns: Patterns) -> GitIgnoreSpec | None:
    if patterns is None:
        return None
    lines = [patterns] if isinstance(patterns, str) else listed(name, patterns)
    try:
        return GitIgnoreSpec.from_lines([_folded(line) for line in lines]) if lines else None
    except (TypeError, ValueError) as error:
        raise PoragError(f"{name} takes patterns such as '*.md' or 'drafts/': {error}") from error


@dataclass(frozen=True)
class Found:
    path: str
    source: str
    status: os.stat_result


class Walker:
    """Patterns are those of .gitignore, matched without regard to case against the path below the root."""

    def __init__(self, include: Patterns, exclude: Patterns, hidden: bool, limits: Limits) -> None:
        self._include, self._exclude = _spec("include", include), _spec("exclude", exclude)
        self._hidden, self._limits = hidden, limits

    def excludes(self, relative: str) -> bool:
        return self._exclude is not None and self._exclude.match_file(_folded(relative))

    def walk(self, root: Path) -> Iterator[Found | FileReport]:
        """The files to read, and a line for each thing that cannot be."""
        if not root.is_dir():
            yield from self._file(str(root), root.name)
            return
        visited = set()
        pending = [(str(root), "")]
        while pending:
            folder, relative = pending.pop()
            real = Path(os.path.realpath(folder))
            try:
                self._limits.enforce("folder_depth", relative.count("/"))
                # A link to somewhere under the root is passed over, since the walk gets there anyway.
                if real in visited or (
                    str(real) != folder and (real.is_relative_to(root) or real in root.parents)
                ):
                    yield FileReport(
                        source_of(folder), "skipped", reason=f"a link that loops or repeats {source_of(real)}"
                    )
                    continue
                visited.add(real)
                with os.scandir(folder) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except (OSError, PoragError) as error:
                yield FileReport(source_of(folder), "failed", reason=getattr(error, "strerror", str(error)))
                continue
            for entry in entries:
                # Word keeps a "~$" file beside each document that is open.
                if not self._hidden and entry.name.startswith((".", "~$")):
                    continue
                below = relative + entry.name
                if not os.path.isdir(entry.path):
                    yield from self._file(entry.path, below)
                elif not entry.name.endswith(FOLDER_SUFFIX) and not self.excludes(below + "/"):
                    pending.append((entry.path, below + "/"))

    def _file(self, path: str, relative: str) -> Iterator[Found | FileReport]:
        if self.excludes(relative) or (self._include and not self._include.match_file(_folded(relative))):
            return
        source = source_of(path)
        try:
            status = os.stat(path)
        except OSError as error:
            reason = "a link that loops or leads nowhere" if os.path.islink(path) else error.strerror
            yield FileReport(source, "failed", reason=reason)
            return
        if reason := unsupported(path) if stat.S_ISREG(status.st_mode) else "not a regular file":
            yield FileReport(source, "skipped", reason=reason)
        else:
            yield Found(path, source, status)
