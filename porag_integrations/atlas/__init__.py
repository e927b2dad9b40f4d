"""When to retrieve (triggers) and what for (queries)."""

from ..search.chain import Chain
from .chase import NameChase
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
    "Chain",
    "Coverage",
    "Draft",
    "Finding",
    "Flare",
    "Lrp",
    "MaskedDraft",
    "Mlag",
    "NameChase",
    "Once",
    "Qfs",
    "Rind",
    "Signal",
    "Span",
    "Unsupported",
    "Window",
]
