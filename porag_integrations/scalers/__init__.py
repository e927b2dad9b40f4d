"""Test-time scaling: programs that spend more tokens on one question (appendix D of the paper)."""

from ..errors import PoragError
from .auto import Auto
from .best_of_n import BestOfN
from .cot_decoding import CotDecoding
from .entropy import EntropyGuided
from .mcts import Mcts
from .moa import MixtureOfAgents
from .plansearch import PlanSearch
from .re2 import Re2
from .reflection import Reflection
from .rstar import RStar
from .rto import Rto
from .self_consistency import SelfConsistency
from .solver import Choice, Scaler, Solver

SCALERS: dict[str, Scaler] = {
    "self_consistency": SelfConsistency(),
    "best_of_n": BestOfN(),
    "reflection": Reflection(),
    "entropy": EntropyGuided(),
    "cot_decoding": CotDecoding(),
    "re2": Re2(),
    "moa": MixtureOfAgents(),
    "rto": Rto(),
    "plansearch": PlanSearch(),
    "mcts": Mcts(),
    "rstar": RStar(),
    "auto": Auto(),
}


def register_scaler(name: str, scaler: Scaler) -> None:
    """Make `scaler=name` work in every entry point of this process."""
    if not isinstance(scaler, Scaler) or isinstance(scaler, type):
        raise PoragError("A scaler is an object with a run(solver) method.")
    if name in SCALERS:
        raise PoragError(f"A scaler named {name!r} is already registered.")
    SCALERS[name] = scaler


__all__ = [
    "SCALERS",
    "Auto",
    "BestOfN",
    "Choice",
    "CotDecoding",
    "EntropyGuided",
    "Mcts",
    "MixtureOfAgents",
    "PlanSearch",
    "RStar",
    "Re2",
    "Reflection",
    "Rto",
    "Scaler",
    "SelfConsistency",
    "Solver",
    "register_scaler",
]
