"""PORAG's two reward heads, and what they read. Training fits them; Best-of-N uses them."""

import json
import os
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..backends import Generation
from ..errors import PoragError
from ..hub import optional_file
from .cues import NUM_CUES, Cues

FILE = "reward_heads.safetensors"
FORMAT = 1
POOLING = 2.0  # Eq. 25's temperature. It is LRP's too, so an answer's cache can be reused.


def state_of(generation: Generation, cues: Cues) -> Tensor:
    """[2d + cues]: the mean hidden state of a reply that was given as `lead`, its last one, and its cues."""
    first = min(len(generation.prompt), generation.num_given - 1)  # An empty reply has only the prompt's end.
    states = generation.hidden_states(first, generation.num_given).cpu()
    return torch.cat((states.mean(0), states[-1], torch.tensor(cues, dtype=torch.float32)))


def split_state(states: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden part and the cues, detached."""
    return states[..., :-NUM_CUES].detach(), states[..., -NUM_CUES:].detach()


class RewardHeads(nn.Module):
    """W2 tanh(W1 h + b1) + b2, once for fidelity and once for quality, each blended with the reply's cues."""

    weights: Tensor
    centre: Tensor
    spread: Tensor
    blend: Tensor
    offset: Tensor

    def __init__(self, hidden_size: int, weights: tuple[float, float] = (0.7, 0.3)) -> None:
        super().__init__()
        self.fidelity, self.quality = (
            nn.Sequential(nn.Linear(2 * hidden_size, hidden_size), nn.Tanh(), nn.Linear(hidden_size, 1))
            for _ in range(2)
        )
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        # A few of a transformer's dimensions are huge, and would saturate tanh.
        self.register_buffer("centre", torch.zeros(2 * hidden_size))
        self.register_buffer("spread", torch.ones(2 * hidden_size))
        # For each head, the weight of its tanh layer's rating, then those of the cues.
        self.register_buffer("blend", torch.eye(1, 1 + NUM_CUES).repeat(2, 1))
        self.register_buffer("offset", torch.zeros(2))

    def forward(self, states: Tensor) -> Tensor:
        """[..., 2d + cues] -> [..., 2]. No gradient reaches `states`."""
        hidden, cues = split_state(states)
        return self.rate_hidden(hidden) * self.blend[:, 0] + cues @ self.blend[:, 1:].T + self.offset

    def rate_hidden(self, hidden: Tensor) -> Tensor:
        """[..., 2d] -> [..., 2]: the paper's heads, without cues."""
        inputs = (hidden - self.centre) / self.spread
        return torch.cat((self.fidelity(inputs), self.quality(inputs)), -1)

    @torch.no_grad()
    def rate(self, state: Tensor) -> float:
        return float(self(state) @ self.weights)

    def save(self, folder: str | os.PathLike[str]) -> None:
        save_file(self.state_dict(), Path(folder, FILE), {"format": json.dumps(FORMAT)})

    @classmethod
    def load(cls, file: str | os.PathLike[str], hidden_size: int) -> "RewardHeads":
        with torch.random.fork_rng([]):
            heads = cls(hidden_size)
        try:
            with safe_open(file, "pt") as stored:
                if (stored.metadata() or {}).get("format") != json.dumps(FORMAT):
                    raise PoragError(f"{file} has a format that this version cannot read. Upgrade it.")
                heads.load_state_dict({name: stored.get_tensor(name) for name in stored.keys()})  # noqa: SIM118
        except (OSError, RuntimeError, SafetensorError) as error:
            raise PoragError(
                f"The reward heads in {file} are damaged, or belong to another model."
            ) from error
        return heads

    @classmethod
    def beside(cls, adapter: str | None, hidden_size: int) -> "RewardHeads | None":
        """The heads in an adapter's folder or hub repository, if it has any."""
        if adapter is None:
            return None
        file = optional_file(adapter, FILE)
        return None if file is None else cls.load(file, hidden_size)
