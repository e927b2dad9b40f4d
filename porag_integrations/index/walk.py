"""Finding the files under a folder."""

import os
import stat
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..documents.limits import Limits
from ..errors import PoragError
from .location import FOLDER_SUFFIX
from .paths import below, source_of, upwards
from .records import Root
from .reports import FileReport
from .rules import Rules, with_advice


@dataclass(frozen=True)
class Found:
    """`root` is the path that the user gave. `may_hold_secrets` if a negated pattern names this file."""

    path: str
    source: str
    root: str
    status: os.stat_result
    may_hold_secrets: bool

    @property
    def signature(self) -> str:
        return f"{self.status.st_size} {self.status.st_mtime_ns} {self.status.st_ctime_ns}"


@dataclass(frozen=True)
class Unlisted:
    """Left out with no line in the report, unless the index holds it."""

    source: str
    reason: str


@dataclass(frozen=True)
class Entered:
    path: str


Item = Found | FileReport | Unlisted | Entered


class Walker:
    """`roots` are all that the index knows. `include` does not stop a `held` file from being kept in step."""

    def __init__(self, roots: Mapping[str, Root], held: Container[str], limits: Limits) -> None:
        self._roots, self._held, self._limits = roots, held, limits
        self._rules_within = cache(lambda folder: Rules.within(folder, roots))

    def walk(self, given: Iterable[Path]) -> Iterator[tuple[str, Item]]:
        """Each item with its root. What was once given by name inside a root is walked as it was then."""
        paths = {source_of(path): path for path in given}
        for root, path in paths.items():
            for item in self._walk(path, root):
                yield root, item
        for inner in self._roots.keys() - paths.keys():
            outer = next((above for above in upwards(inner) if above in paths), None)
            if outer and os.path.lexists(inner):
                rules = self._rules_within(Path(inner).parent)
                if not rules.is_excluded(inner + os.sep if os.path.isdir(inner) else inner):
                    for item in self._walk(Path(inner), outer):
                        yield outer, item

    def _walk(self, start: Path, root: str) -> Iterator[Item]:
        source, rules = source_of(start), self._rules_within(start.parent)
        if start.is_dir():
            if os.path.lexists(start / ".git"):
                rules = Rules((), rules.excludes, rules.include, rules.hidden)
            yield from self._folder(start, root, rules.sparing(source + os.sep))
            return
        rules = rules.sparing(source).choosing(source_of(start.parent), self._roots.get(source))
        if rules.is_excluded(source):
            yield Unlisted(source, "excluded")
        elif rules.is_included(source) or source in self._held:
            reason = rules.unsafe_reason(str(start), source)
            yield _skipped(source, reason, root) if reason else _file(str(start), root, rules)

    def _folder(self, start: Path, root: str, rules: Rules) -> Iterator[Item]:
        visited = set()
        pending = [(str(start), 0, rules)]
        while pending:
            folder, depth, rules = pending.pop()
            source, real = source_of(folder), Path(os.path.realpath(folder))
            try:
                self._limits.enforce("folder_depth", depth)
                # A link to somewhere under the root is passed over, since the walk gets there anyway.
                if real in visited or (
                    str(real) != folder and (real.is_relative_to(start) or real in start.parents)
                ):
                    yield FileReport(
                        source, "skipped", reason=f"a link that loops or repeats {source_of(real)}"
                    )
                    continue
                visited.add(real)
                with os.scandir(folder) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
                rules = rules.choosing(source, self._roots.get(source)).entering(folder)
            except (OSError, PoragError) as error:
                yield FileReport(source, "failed", reason=getattr(error, "strerror", str(error)))
                continue
            yield Entered(folder)
            for entry in entries:
                if left_out := self._left_out(entry, real, start, root, rules):
                    yield left_out
                elif os.path.isdir(entry.path):
                    pending.append((entry.path, depth + 1, rules))
                else:
                    yield _file(entry.path, root, rules)

    def _left_out(
        self, entry: os.DirEntry[str], real_folder: Path, start: Path, root: str, rules: Rules
    ) -> FileReport | Unlisted | None:
        source, is_folder = source_of(entry.path), os.path.isdir(entry.path)
        marked = source + os.sep if is_folder else source
        if rules.is_excluded(marked) or (is_folder and source.endswith(FOLDER_SUFFIX)):
            return Unlisted(source, "excluded")
        # Word keeps a "~$" file beside each document that is open.
        if entry.name.startswith((".", "~$")) and not rules.hidden and not rules.is_named(marked):
            return Unlisted(source, with_advice("hidden", source, root))
        if not (is_folder or rules.is_included(source) or source in self._held):
            return Unlisted(source, "not included")
        reason = rules.unsafe_reason(entry.path, marked) or rules.unwanted_reason(entry.path, marked)
        if not reason and entry.is_symlink() and not rules.is_asked_for(marked):
            target = Path(os.path.realpath(entry.path))
            if not (target.is_relative_to(start) or target.is_relative_to(real_folder)):
                reason = "a link that leaves the folder"
            elif not os.path.exists(target):
                return FileReport(source, "skipped", reason="a link that loops or leads nowhere")
            elif not is_folder and _is_kept_out(target, start, self._rules_within(target.parent)):
                reason = "a link to a file that is left out"
        return _skipped(source, reason, root) if reason else None


def _is_kept_out(file: Path, start: Path, rules: Rules) -> bool:
    source = source_of(file)
    if below(source, source_of(start)) is None:
        return False
    rules = rules.sparing(source_of(start) + os.sep)
    return rules.is_excluded(source) or bool(rules.unwanted_reason(str(file), source))


def _skipped(source: str, reason: str, root: str) -> FileReport:
    return FileReport(source, "skipped", reason=with_advice(reason, source, root))


def _file(path: str, root: str, rules: Rules) -> Found | FileReport:
    source = source_of(path)
    try:
        status = os.stat(path)
    except OSError as error:
        reason = "a link that loops or leads nowhere" if os.path.islink(path) else error.strerror
        return FileReport(source, "failed", reason=reason)
    if not stat.S_ISREG(status.st_mode):
        return FileReport(source, "skipped", reason="not a regular file")
    return Found(path, source, root, status, rules.is_named(source))
