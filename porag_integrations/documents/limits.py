"""How much we are willing to read."""

from dataclasses import asdict, dataclass
from numbers import Integral

from ..errors import PoragError


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise PoragError(f"{name} must be a whole number of at least 1, not {value!r}.")


@dataclass(frozen=True)
class Limits:
    """A file past one of these gets a line in the report and is not read further."""

    file_bytes: int = 100_000_000
    unpacked_bytes: int = 200_000_000
    pages: int = 5_000
    folder_depth: int = 32
    nesting: int = 200
    seconds: int = 60
    memory_bytes: int = 1_500_000_000

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_positive(f"Limits.{name}", value)

    def enforce(self, name: str, amount: int) -> None:
        if amount > (limit := getattr(self, name)):
            raise PoragError(f"over the {name} limit: {amount:,} against {limit:,}")
