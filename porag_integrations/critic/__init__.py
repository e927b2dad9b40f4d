"""Which cache entries to keep: scorers rank them, and a `Retention` decides how many stay, and when."""

from .retention import EVICTIONS, Retention
from .scorers import Critic, Latest, LayerView, Random, SnapKV

__all__ = ["EVICTIONS", "Critic", "Latest", "LayerView", "Random", "Retention", "SnapKV"]
