"""Whether the passages bear an answer out, and whether they hold one at all."""

from .checker import Checker, Entailment, Verdict
from .claims import Statement

__all__ = ["Checker", "Entailment", "Statement", "Verdict"]
