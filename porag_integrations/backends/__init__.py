"""What runs the model. Everything above this layer sees only the names listed here."""

from ..engine.meter import Meter
from ..engine.sampling import Confidence, Sampling
from .loading import open_backend
from .protocol import UNKNOWN_CONTEXT, Backend, Generation, Order, Steer

__all__ = [
    "UNKNOWN_CONTEXT",
    "Backend",
    "Confidence",
    "Generation",
    "Meter",
    "Order",
    "Sampling",
    "Steer",
    "open_backend",
]
