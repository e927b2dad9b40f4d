"""Recognising a folder that was copied away, by the files that the index knows from its old place."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from .paths import content_hash, is_gone
from .records import FileState


class Likeness(NamedTuple):
    """Of a vanished folder's files, how many are in the new one, unchanged and under the same names."""

    num_unchanged: int
    num_files: int
    folder: str


def vanished_folders(sources: Iterable[str]) -> dict[str, list[str]]:
    """Each folder that no longer exists, with the sources that were below it."""
    has_vanished = cache(lambda folder: not os.path.lexists(folder) and is_gone(folder))
    folders = defaultdict(list)
    for source in sources:
        path = source
        while (folder := os.path.dirname(path)) != path and has_vanished(folder):
            folders[folder].append(source)
            path = folder
    return folders


def likenesses(
    here: str, vanished: Mapping[str, list[str]], known: Mapping[str, FileState]
) -> Iterator[Likeness]:
    for folder, sources in vanished.items():
        places = {old: here + old.removeprefix(folder) for old in sources}
        num_unchanged = sum(
            new not in known and content_hash(new) == known[old].content_hash for old, new in places.items()
        )
        yield Likeness(num_unchanged, len(sources), folder)
