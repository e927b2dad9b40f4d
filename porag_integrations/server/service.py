"""What all the requests to one app share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..answering.plan import Plan
from .memory import Trimmer
from .metrics import Metrics
from .names import Names
from .requests import ServerLimits

if TYPE_CHECKING:
    from ..porag import Porag


@dataclass(frozen=True)
class Service:
    rag: "Porag"
    model: str  # Its name for clients.
    defaults: Plan
    limits: ServerLimits
    names: Names
    metrics: Metrics = field(default_factory=Metrics)
    trimmer: Trimmer = field(default_factory=Trimmer)
