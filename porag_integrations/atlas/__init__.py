"""When to retrieve (triggers) and what for (queries)."""

from .missing import Missing, MissingFact
from .mlag import Mlag
from .policies import RETRIEVALS, Adaptive, Once
from .queries import Finding, Lrp, MaskedDraft, Qfs, Window
from .span import Signal, Span
from .triggers import Always, Coverage, Flare, Rind
from .unsupported import Draft, Unsupported

__all__ = [
    "RETRIEVALS",
    "Adaptive",
    "Always",
    "Coverage",
    "Draft",
    "Finding",
    "Flare",
    "Lrp",
    "MaskedDraft",
    "Missing",
    "MissingFact",
    "Mlag",
    "Once",
    "Qfs",
    "Rind",
    "Signal",
    "Span",
    "Unsupported",
    "Window",
]
