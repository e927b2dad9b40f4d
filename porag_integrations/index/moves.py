"""Recognising a folder that was moved or renamed, by the files that the index knows from its old place."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from .records import FileState
from .walk import is_gone


def _content_hash(path: str) -> str | None:
    if not os.path.isfile(path):  # Opening a named pipe would wait for ever.
        return None
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _vanished_folders(sources: Iterable[str]) -> dict[str, list[str]]:
    """Each folder that no longer exists, with the sources that were below it."""
    has_vanished = cache(lambda folder: not os.path.lexists(folder) and is_gone(folder))
    folders = defaultdict(list)
    for source in sources:
        path = source
        while (folder := os.path.dirname(path)) != path and has_vanished(folder):
            folders[folder].append(source)
            path = folder
    return folders


def former_place(root: str, known: Mapping[str, FileState]) -> str | None:
    """The vanished folder that `root` used to be: at least half of its files are here, unchanged.

    A file or two in common is not enough, since the other folder may be on a drive that is not mounted.
    """
    best, most = None, 0
    for folder, sources in _vanished_folders(source for source in known if known[source].passages).items():
        places = {old: root + old.removeprefix(folder) for old in sources}
        num_unchanged = sum(
            new not in known and _content_hash(new) == known[old].content_hash for old, new in places.items()
        )
        if num_unchanged > most and 2 * num_unchanged >= len(sources):
            best, most = folder, num_unchanged
    return best
