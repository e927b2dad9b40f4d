"""How the index names files and folders, and what it can learn of a path."""

import ctypes
import hashlib
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import PoragError
from .texts import listed

# From Linux's statx(2): the current folder, the request for a birth time, and where the reply has it.
_AT_FDCWD, _STATX_BTIME = -100, 0x800
_STATX_MASK_AND_BTIME = struct.Struct("=I76xqI164x")


def source_of(path: str | Path) -> str:
    """A path as text that can be stored, whatever bytes its name holds."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def below(source: str, folder: str) -> str | None:
    prefix = folder.rstrip(os.sep) + os.sep
    return source.removeprefix(prefix) if source.startswith(prefix) else None


def upwards(source: str) -> Iterator[str]:
    """`source`, and then each folder above it."""
    yield source
    while (folder := os.path.dirname(source)) != source:
        yield (source := folder)


def absolute(path: str | os.PathLike[str]) -> Path:
    """Links among the folders are resolved; a file keeps its own name, as it does when a walk finds it."""
    given = Path(os.path.expanduser(path))
    if os.path.isdir(given):
        return Path(os.path.realpath(given))
    return Path(os.path.realpath(given.parent), given.name)


def existing_roots(paths: Any) -> dict[str, Path]:
    """By the absolute spelling of each, in which links are not resolved."""
    roots = {}
    for path in [paths] if isinstance(paths, str | os.PathLike) else listed("paths", paths):
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
            raise PoragError(f"Expected the path of a file or folder, not {path!r}.")
        if not os.path.lexists(root := absolute(path)):
            raise PoragError(f"There is no file or folder {source_of(root)}. The index is unchanged.")
        roots[source_of(Path(os.path.expanduser(path)).absolute())] = root
    return roots


def is_gone(path: str) -> bool:
    """A file that we are merely unable to see, behind a permission or a broken link, is not."""
    try:
        return os.path.isdir(path) or not os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return not any(os.path.islink(parent) and not os.path.exists(parent) for parent in Path(path).parents)
    except OSError:
        return False


def content_hash(path: str) -> str | None:
    if not os.path.isfile(path):  # Opening a named pipe would wait for ever.
        return None
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _birth_time(path: str, status: os.stat_result) -> float:
    """0 where the file system keeps none."""
    if sys.platform != "linux":
        return getattr(status, "st_birthtime", status.st_ctime if os.name == "nt" else 0)
    # Python does not offer Linux's call for it.
    statx = getattr(ctypes.CDLL(None), "statx", None)
    reply = ctypes.create_string_buffer(_STATX_MASK_AND_BTIME.size)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, reply) != 0:
        return 0
    mask, seconds, nanoseconds = _STATX_MASK_AND_BTIME.unpack(reply.raw)
    return seconds + nanoseconds / 1e9 if mask & _STATX_BTIME else 0


def identity_of(folder: str) -> str | None:
    """What stays when a folder is renamed. The inode alone will not do: a new folder gets a deleted one's."""
    try:
        status = os.stat(folder)
    except OSError:
        return None
    born = _birth_time(folder, status)
    return f"{status.st_ino} {born}" if born > 0 else None
