"""What the two back ends that hold a model in this process share."""

from collections.abc import Callable, Mapping
from typing import Any

from ..engine.constraint import Grammar, Grammars
from ..engine.loading import LoadedModel, end_tokens_of
from ..engine.turns import Turns
from ..kernels import mps
from ..text.codec import Codec
from .protocol import Order

_FILTERS = ("top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size")


class LocalBackend:
    def __init__(self, loaded: LoadedModel, engine: Turns[Any]) -> None:
        backbone = loaded.backbone
        self.engine = engine
        self.request, self.wait, self.release = engine.request, engine.wait, engine.release
        self.name = loaded.name
        self.codec = Codec(loaded.tokenizer)
        self.context_length = backbone.context_length
        self.encoder_device = None if mps.is_mps(backbone.device) else str(backbone.device)
        self.max_batch_size = engine.max_batch_size
        self.num_layers: int = getattr(backbone.config, "num_hidden_layers", 0)
        self.hidden_size: int = getattr(backbone.config, "hidden_size", 0)
        config = getattr(backbone.model, "generation_config", None)
        self.sampling_defaults: Mapping[str, Any] = {name: getattr(config, name, None) for name in _FILTERS}
        self.end_tokens = end_tokens_of(backbone.model, loaded.tokenizer)
        self._loaded = loaded
        self._grammars = Grammars(loaded.tokenizer, self.end_tokens)

    def run(self, generation: Any, max_new_tokens: int, until: Callable[[Any], bool] | None) -> None:
        generation.max_new_tokens, generation.until = max_new_tokens, until
        self.engine.submit(generation)

    def compile(self, schema: Mapping[str, Any]) -> Grammar:
        return self._grammars.compile(schema)

    def running_kv_bytes(self) -> int:
        return sum(sequence.kv_bytes for sequence in self.engine.running)

    def describe(self) -> dict[str, Any]:
        backbone = self._loaded.backbone
        return {
            "weights": backbone.weights_stamp(),
            "device": str(backbone.device),
            "precision": self._loaded.precision,
        }

    def _settings(self, order: Order) -> dict[str, Any]:
        """The fields of a `Sequence` that need nothing but logits."""
        order.transcript.follow(order.prompt.text)
        if order.prompt.warning:
            order.warn(order.prompt.warning)
        return {
            "prompt": order.prompt.tokens,
            "sampling": order.sampling,
            "max_new_tokens": order.max_new_tokens,
            "end_tokens": self.end_tokens,
            "transcript": order.transcript,
            "lead": list(order.lead),
            "meter": order.meter,
            "deadline": order.deadline,
            "observes": order.observes,
            "steer": order.steer,
            "constrain": order.grammar and order.grammar.start(order.num_free),
        }
