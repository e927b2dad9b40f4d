"""Argument checks whose messages name the argument, the value and what would do."""

import json
import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from .errors import PoragError, unknown

MAX_JSON_CHARS, MAX_JSON_DEPTH = 200_000, 48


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


def check_json(name: str, value: Any) -> dict[str, Any]:
    """A plain copy of a JSON object, such as a schema."""
    if not isinstance(value, Mapping):
        raise PoragError(f"{name} must be a dict, not {type(value).__name__}.")
    level: list[Any] = [value]
    for _ in range(MAX_JSON_DEPTH):
        nested = (item.values() if isinstance(item, Mapping) else item for item in level)
        level = [item for items in nested for item in items if isinstance(item, Mapping | list | tuple)]
        if len(level) > MAX_JSON_CHARS:
            break
    if level:
        raise PoragError(f"{name} must be nested at most {MAX_JSON_DEPTH} deep.")
    try:
        text = json.dumps(dict(value), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise PoragError(f"{name} must be JSON data: {error}.") from None
    if len(text) > MAX_JSON_CHARS:
        raise PoragError(f"{name} must have at most {MAX_JSON_CHARS:,} characters.")
    return json.loads(text)
