"""A back end on transformers' own cache, for the models that our engine cannot run.

Each sequence has a cache and a forward pass of its own, and they take turns a token at a time. A roll-back
reads its prompt again.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

from ..engine.loading import LoadedModel
from ..engine.plain_model import Memory, PlainModel
from ..engine.sequence import Sequence, isolated
from ..engine.turns import Turns
from ..errors import PoragError
from .local import LocalBackend
from .protocol import Order


@dataclass(eq=False)
class PlainSequence(Sequence):
    memory: Memory = field(default_factory=Memory, init=False)
    _num_bytes: int = field(default=0, init=False)

    @property
    def num_seen(self) -> int:
        return self.memory.num_tokens

    @property
    def kv_bytes(self) -> int:
        return self._num_bytes

    def attention(self, layer: int, start: int, end: int) -> Tensor:
        raise _lacking("attention")

    def hidden_states(self, start: int, end: int) -> Tensor:
        raise _lacking("hidden states")

    def charge(self) -> None:
        """Bring the meter up to date with the memory."""
        before, self._num_bytes = self._num_bytes, self.memory.count_bytes()
        self.meter.allocate(self._num_bytes - before)


class PlainEngine(Turns[PlainSequence]):
    def __init__(self, model: PlainModel, max_batch_size: int, max_queue_size: int) -> None:
        super().__init__(model.device, max_batch_size, max_queue_size)
        self._model = model

    def _step(self) -> None:
        sequences = list(self.running)
        for sequence in sequences:
            sequence.check_limits()
        for sequence in [s for s in sequences if not s.yields][: self.max_batch_size]:
            isolated(sequence, partial(self._advance, sequence))

    def _advance(self, sequence: PlainSequence) -> None:
        if sequence.num_seen == len(sequence.tokens):  # It has ended, and its last token is read.
            sequence.yields = True
            return
        sequence.meter.prefilled_tokens += max(sequence.num_given - sequence.num_seen, 0)
        logits = self._model.next_logits(sequence.tokens, sequence.memory)
        sequence.meter.forward_passes += 1
        sequence.charge()
        if sequence.finish_reason is None:
            sequence.extend(logits)
        else:
            sequence.yields = True

    def _free(self, sequence: PlainSequence) -> None:
        sequence.memory = Memory()
        sequence.charge()


class PlainBackend(LocalBackend):
    lacks = frozenset({"attention", "hidden states", "a cache"})

    def __init__(self, loaded: LoadedModel, max_batch_size: int, max_queue_size: int) -> None:
        assert isinstance(loaded.backbone, PlainModel)
        super().__init__(loaded, PlainEngine(loaded.backbone, max_batch_size, max_queue_size))

    def start(self, order: Order, after: Any = None) -> PlainSequence:
        if order.eviction is not None:
            raise _lacking("a cache that can be evicted from")
        if after is not None:
            self.release(after)
        return PlainSequence(**self._settings(order))

    def read_ahead(self, tokens: list[int]) -> None:
        """No prefix is kept, so the hint is of no use."""


def _lacking(what: str) -> PoragError:
    return PoragError(f"This model runs on transformers' own cache, which does not give us {what}.")
