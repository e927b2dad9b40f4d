"""A model that runs as transformers runs it: with its own attention, and whatever cache it makes."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.generation.utils import ALL_CACHE_NAMES

from .local_model import LocalModel


@dataclass
class Memory:
    """What a model has read of one sequence. Recurrent states cannot be cut back, so it only grows."""

    num_tokens: int = 0
    cache: dict[str, Any] = field(default_factory=dict)  # Under the keyword that the model takes it by.

    def count_bytes(self) -> int:
        layers = [layer for cache in self.cache.values() for layer in getattr(cache, "layers", ())]
        return sum(_bytes_in(vars(layer)) for layer in layers)


def _bytes_in(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_bytes_in, value.values()))
    return value.nbytes if isinstance(value, Tensor) else 0


class PlainModel(LocalModel):
    def __init__(self, model: Any, borrowed: bool) -> None:
        super().__init__(model, borrowed)
        self.notice = ""  # Why our engine does not run it, and what that costs.
        self.uses_cache = True
        base = model.get_base_model() if hasattr(model, "peft_type") else model
        self._accepted = set(inspect.signature(base.forward).parameters)

    def all_logits(self, tokens: list[int]) -> Tensor:
        """After each token, [T,V], with no cache."""
        with self.answering():
            return self.model(input_ids=torch.tensor([tokens], device=self.device), use_cache=False).logits[0]

    def next_logits(self, tokens: list[int], memory: Memory) -> Tensor:
        """After the last token, [V]. Only the tokens that `memory` lacks are read, and it gains them."""
        start = memory.num_tokens if memory.cache else 0
        optional = {
            "position_ids": torch.arange(start, len(tokens), device=self.device)[None],
            "logits_to_keep": 1,
        }
        with self.answering():
            output = self.model(
                input_ids=torch.tensor([tokens[start:]], device=self.device),
                use_cache=self.uses_cache,
                **memory.cache,
                **{name: value for name, value in optional.items() if name in self._accepted},
            )
        memory.num_tokens = len(tokens)
        if self.uses_cache:
            memory.cache = {name: output[name] for name in ALL_CACHE_NAMES if name in output}
        return output.logits[0, -1]
