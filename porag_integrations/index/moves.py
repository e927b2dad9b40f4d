"""Recognising a folder that was moved or renamed, by the files that the index knows from its old place."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from .records import FileState
from .walk import Found, below, is_gone


def _content_hash(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def former_place(root: str, files: Iterable[Found], known: Mapping[str, FileState]) -> str | None:
    """The vanished folder that `root` used to be: at least half of its files are here, unchanged.

    A file or two in common is not enough, since the other folder may be on a drive that is not mounted.
    """
    held = {source: state for source, state in known.items() if state.passages}
    by_name = defaultdict(list)
    for source in held:
        by_name[PurePath(source).name].append(source)
    votes: Counter[str] = Counter()
    vanished: dict[str, bool] = {}
    for file in files:
        if file.source in known or (relative := below(file.source, root)) is None:
            continue
        for old in by_name[PurePath(file.source).name]:
            if (folder := old.removesuffix(os.sep + relative)) == old:
                continue
            if folder not in vanished:
                vanished[folder] = not os.path.lexists(folder or os.sep) and is_gone(folder)
            if vanished[folder] and held[old].content_hash == _content_hash(file.path):
                votes[folder] += 1
    for folder, count in votes.most_common():
        if 2 * count >= sum(below(source, folder) is not None for source in held):
            return folder
    return None
