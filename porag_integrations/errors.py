"""The errors that we raise on purpose."""

from collections.abc import Iterable


class PoragError(Exception):
    """A refusal whose message names the cause."""


class BusyError(PoragError):
    """Too many requests are waiting; the same request may succeed later."""


class ContextFullError(PoragError):
    """A prompt does not fit the model's context."""


class BackendError(PoragError):
    """The server that runs the model failed, or cannot be reached."""


class LoadError(PoragError):
    """A model is damaged, or is neither on this machine nor within reach."""


class MissingExtraError(PoragError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the {extra} extra: run pip install ".[{extra}]" in the checkout.')


def unknown(kind: str, name: object, valid: Iterable[object]) -> PoragError:
    """The error for a name outside a known set."""
    return PoragError(
        f"Unknown {kind} {name!r}. Valid: {', '.join(str(item) for item in valid if item is not None)}."
    )
