"""Argument checks whose messages name the argument, the value and what would do."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from .errors import PoragError, unknown

MAX_JSON_CHARS, MAX_JSON_DEPTH = 200_000, 48
STRICT = ConfigDict(strict=True, extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False)

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]


class Checked:
    """A base for dataclasses: each field is checked against its annotation."""

    def __post_init__(self) -> None:
        model = _model_of(type(self))  # type: ignore[arg-type]
        with explained():
            model(**{name: plain_number(getattr(self, name)) for name in model.model_fields})


@cache
def _model_of(kind: type) -> type[BaseModel]:
    # A user's subclass may add fields of any kind, so only our own are checked.
    ours = next(base for base in kind.__mro__ if base.__module__.startswith("porag_"))
    fields: dict[str, Any] = {
        name: (hint, ...) for name, hint in get_type_hints(ours, include_extras=True).items()
    }
    return create_model(kind.__name__, __config__=STRICT, **fields)


@contextmanager
def explained() -> Iterator[None]:
    """Turn pydantic's report into one sentence."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        name, complaint = ".".join(filter(str.isidentifier, map(str, first["loc"])))[:100], first["msg"]
        if first["type"] == "missing":
            raise PoragError(f"{name} is missing.") from None
        rule = complaint.partition(" should ")[2] or f"be valid ({complaint})"
        raise PoragError(f"{name} must {rule}, not {first['input']!r:.100}.") from None


def plain_number(value: Any) -> Any:
    """NumPy's numbers as Python's."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return value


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


def resolve(name: str, value: Any, registry: Mapping[Any, Any], kind: Any) -> Any:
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
