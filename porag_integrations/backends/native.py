"""Our own engine as a back end. It lacks nothing."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ..engine.backbone import Backbone
from ..engine.constraint import Grammar, Grammars
from ..engine.engine import Engine
from ..engine.loading import LoadedModel, end_tokens_of
from ..engine.sampling import Sampling
from ..engine.sequence import Sequence
from ..text.codec import Codec
from .protocol import Order

_FILTERS = ("top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size")


class NativeBackend:
    lacks: frozenset[str] = frozenset()

    def __init__(self, loaded: LoadedModel, **engine_settings: Any) -> None:
        backbone = loaded.backbone
        self.engine = Engine(backbone, **engine_settings)
        self.request, self.wait, self.release = self.engine.request, self.engine.wait, self.engine.release
        self.name = loaded.name
        self.codec = Codec(loaded.tokenizer)
        self.context_length = backbone.context_length
        self.max_batch_size = self.engine.scheduler.max_batch_size
        self.num_layers = backbone.geometry.num_layers
        self.hidden_size: int = backbone.config.hidden_size
        config = getattr(backbone.model, "generation_config", None)
        self.sampling_defaults: Mapping[str, Any] = {name: getattr(config, name, None) for name in _FILTERS}
        self.end_tokens = end_tokens_of(backbone.model, loaded.tokenizer)
        self._precision = loaded.precision
        self._grammars = Grammars(loaded.tokenizer, self.end_tokens)

    def start(self, order: Order, after: Sequence | None = None) -> Sequence:
        sequence = Sequence(
            order.prompt.tokens,
            order.sampling,
            order.max_new_tokens,
            self.end_tokens,
            order.transcript,
            list(order.lead),
            meter=order.meter,
            drafting=order.drafter.start() if order.drafter else None,
            eviction=order.eviction,
            deadline=order.deadline,
            observes=order.observes,
            pooling=order.pooling,
            steer=order.steer,
            constrain=order.grammar and order.grammar.start(order.num_free),
        )
        if after is not None:
            sequence.cache, after.cache = after.cache, None
        return sequence

    def run(self, generation: Any, max_new_tokens: int, until: Callable[[Any], bool] | None) -> None:
        generation.max_new_tokens, generation.until = max_new_tokens, until
        self.engine.submit(generation)

    def read_ahead(self, tokens: list[int]) -> None:
        """Prefill while nobody waits. A borrowed model is left alone, since its owner may want it back."""
        if (
            self.engine.running
            or self.engine.backbone.borrowed
            or not self.engine.scheduler.prefixes.max_bytes
        ):
            return
        sequence = Sequence(tokens, Sampling(), max_new_tokens=1)

        def finish() -> None:
            try:
                self.wait(lambda: not sequence.running)
            finally:
                self.release(sequence)

        self.engine.submit(sequence)
        threading.Thread(target=finish, name="porag-read-ahead").start()

    def compile(self, schema: Mapping[str, Any]) -> Grammar:
        return self._grammars.compile(schema)

    def running_kv_bytes(self) -> int:
        return sum(sequence.kv_bytes for sequence in self.engine.running)

    def describe(self) -> dict[str, Any]:
        backbone = self.engine.backbone
        return {
            "weights": backbone.weights_stamp(),
            "device": str(backbone.device),
            "precision": self._precision,
        }


class _UnstampedBackbone(Backbone):
    def weights_stamp(self) -> None:
        """No cache outlives `frozen`, and reading every weight costs more than a reply."""


class TrainingBackend(NativeBackend):
    """A model whose weights change between calls of `frozen`."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        loaded = LoadedModel(_UnstampedBackbone(base), tokenizer, "the policy", str(base.dtype))
        super().__init__(loaded, max_batch_size=32, prefix_cache_bytes=1 << 40, cuda_graphs=False)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Leaves training mode once, not at every step. At the end, the caches are dropped."""
        try:
            with self.engine.backbone.engaged():
                yield
        finally:
            self.engine.scheduler.prefixes.clear()
