"""Models by name: from the cache without a request, and from the hub only if they are not there.

The libraries ask the hub first, even about a cached model, and wait for minutes if it does not answer.
"""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TypeVar

from .errors import LoadError, PoragError

T = TypeVar("T")

_PATIENT_SECONDS = 10.0  # When nothing can be done without the hub.
_BRIEF_SECONDS = 1.5


class _OfflineSwitch:
    """The hub's, which is the whole process's. It is on while anyone holds it and nobody downloads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._num_inside = {"holding": 0, "downloading": 0}
        self._users_setting = False

    @contextmanager
    def during(self, activity: str) -> Iterator[None]:
        self._count(activity, 1)
        try:
            yield
        finally:
            self._count(activity, -1)

    def _count(self, activity: str, change: int) -> None:
        from huggingface_hub import constants

        with self._lock:
            if not any(self._num_inside.values()):
                self._users_setting = constants.HF_HUB_OFFLINE
            self._num_inside[activity] += change
            is_held = self._num_inside["holding"] > 0 and self._num_inside["downloading"] == 0
            constants.HF_HUB_OFFLINE = self._users_setting or is_held


_switch = _OfflineSwitch()


def cached_first(name: str, role: str, load: Callable[..., T]) -> T:
    """`load` takes `local_files_only`. `role` names the model in an error."""
    try:
        with held_back():  # The keyword alone does not stop every request: PEFT, for one, ignores it.
            return load(local_files_only=True)
    except (PoragError, MemoryError):
        raise
    except Exception as error:  # Each library fails in its own way on a file that is not cached.
        has_its_files = isinstance(error, RuntimeError)  # It is too large, say, or fits another model.
        if has_its_files or os.path.exists(name) or not _is_hub_name(name):
            raise _failure(name, role, error) from error
    with _switch.during("downloading"):
        if not _is_reachable(_PATIENT_SECONDS):
            raise _missing(name, role)
        try:
            return load(local_files_only=False)
        except (PoragError, MemoryError):
            raise
        except Exception as error:
            raise _failure(name, role, error) from error


def optional_file(name: str, file: str) -> str | None:
    """The path of a file that a folder or a repository may lack. The cache remembers a lack too."""
    from huggingface_hub import try_to_load_from_cache
    from transformers.utils import cached_file

    name = os.path.expanduser(name)
    if os.path.isdir(name):
        return path if os.path.isfile(path := os.path.join(name, file)) else None
    if (known := try_to_load_from_cache(name, file)) is not None:
        return known if isinstance(known, str) else None
    with _switch.during("downloading"):
        if _answered_at_once():
            return cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    warnings.warn(
        f"The hub cannot be reached, so {name} runs without its {file}, if it has one.", stacklevel=2
    )
    return None


def held_back() -> AbstractContextManager[None]:
    """For libraries that ask the hub on their own. The downloads of this module still go through."""
    return _switch.during("holding")


def allowed_if_reachable() -> AbstractContextManager[None]:
    """For a library that turns to its own cache once the hub is known to be offline."""
    with _switch.during("downloading"):
        is_reachable = _is_reachable(_PATIENT_SECONDS)
    return _switch.during("downloading" if is_reachable else "holding")


def _is_reachable(seconds: float) -> bool:
    from huggingface_hub import constants, get_session

    if constants.HF_HUB_OFFLINE:
        return False
    try:
        get_session().head(constants.ENDPOINT, timeout=seconds, follow_redirects=False)
    except Exception:  # The HTTP library differs between the hub's versions.
        return False
    return True


@cache
def _answered_at_once() -> bool:
    return _is_reachable(_BRIEF_SECONDS)


def _is_hub_name(name: str) -> bool:
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return True


def _missing(name: str, role: str) -> LoadError:
    from huggingface_hub import constants

    why = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else f"{constants.ENDPOINT} cannot be reached"
    return LoadError(
        f"Cannot load the {role} {name!r}: it is not on this machine, or not whole, and {why}. Where there "
        f"is a network, run `hf download {name}`, and copy its folder from that cache to "
        f"{constants.HF_HUB_CACHE}. Or give a folder that holds the {role}."
    )


def _failure(name: str, role: str, error: Exception) -> LoadError:
    cause = str(error).strip().partition("\n")[0]
    return LoadError(f"Cannot load the {role} {name!r}; give a Hugging Face name or a folder. {cause}")
