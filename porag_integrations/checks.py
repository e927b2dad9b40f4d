"""Argument checks whose messages name the argument, the value and what would do."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from .errors import PoragError, unknown


def check_number(
    name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False, optional: bool = False
) -> None:
    if value is None and optional:
        return
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value != math.inf):
        bounds = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise PoragError(f"{name} must be a {'whole ' if whole else ''}number {bounds}, not {value!r}.")


def check_choice(name: str, value: Any, valid: Collection[Any]) -> None:
    if not isinstance(value, str | None) or value not in valid:
        raise unknown(name, value, valid)


def resolve(name: str, value: Any, registry: Mapping[str, Any], kind: Any) -> Any:
    """A policy from its registered name, or the policy object itself."""
    if isinstance(value, kind) and not isinstance(value, type):
        return value
    check_choice(name, value, registry)
    return registry[value]
