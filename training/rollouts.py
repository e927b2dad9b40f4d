"""Replies from the model in training, through the inference engine: a group pays for its prompt once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from porag_integrations import Passage
from porag_integrations.chat.reply_parts import Reader, opens_thinking
from porag_integrations.engine.backbone import Backbone
from porag_integrations.engine.engine import Engine
from porag_integrations.engine.loading import end_tokens_of
from porag_integrations.engine.sampling import Sampling
from porag_integrations.engine.sequence import Sequence as TokenSequence
from porag_integrations.rewards.cues import Evidence
from porag_integrations.rewards.heads import POOLING, state_of
from porag_integrations.text.codec import Codec, Transcript

from .examples import Example

_BATCH_SIZE = 32


@dataclass(frozen=True)
class Group:
    """Replies to one prompt. `states` has a row for each, for the reward heads, if it was asked for."""

    example: Example
    passages: Sequence[Passage]
    prompt: list[int]
    tokens: list[list[int]]
    texts: list[str]
    num_cut: int
    states: Tensor | None


class _PolicyBackbone(Backbone):
    def weights_stamp(self) -> None:
        """No cache outlives a group, and reading every weight costs more than a reply."""


class Sampler:
    def __init__(
        self, model: Any, tokenizer: Any, max_prompt_tokens: int, max_new_tokens: int | None
    ) -> None:
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.codec = Codec(tokenizer)
        self._backbone = _PolicyBackbone(base)
        self._end_tokens = end_tokens_of(base, tokenizer)
        self._max_prompt_tokens, self._max_new_tokens = max_prompt_tokens, max_new_tokens

    def prompt(self, example: Example) -> tuple[Any, Sequence[Passage]]:
        room = self._backbone.context_length - self._length(example)
        return example.prompt(self.codec, min(self._max_prompt_tokens, room))

    def sample(self, example: Example, samplings: Sequence[Sampling], with_states: bool = False) -> Group:
        with self._backbone.engaged():  # Leave training mode once, not at every step.
            return self._sample(example, samplings, with_states, self._length(example))

    def answer(self, example: Example) -> str:
        """The greedy reply, as long as inference would allow."""
        with self._backbone.engaged():
            return self._sample(example, [Sampling()], False, example.options.answer_tokens).texts[0]

    def _sample(
        self, example: Example, samplings: Sequence[Sampling], with_states: bool, length: int
    ) -> Group:
        # Its caches last for this call only: the weights are about to change, and training needs the memory.
        engine = Engine(
            self._backbone, max_batch_size=_BATCH_SIZE, prefix_cache_bytes=1 << 40, cuda_graphs=False
        )
        (encoded, passages), options = self.prompt(example), example.options
        pooling = POOLING if with_states else None
        replies = [
            TokenSequence(
                encoded.tokens,
                sampling,
                min(length, self._backbone.context_length - len(encoded.tokens)),
                self._end_tokens,
                Transcript(self.codec, options.stops, trims=example.answer_style == "short"),
                pooling=pooling,
            )
            for sampling in samplings
        ]
        engine.generate(replies)
        reader = Reader(starts_thinking=opens_thinking(encoded.text))
        texts = [reader.read(reply.text).text.strip() for reply in replies]
        states = None
        if with_states:
            states = self._states(engine, encoded.tokens, texts, Evidence(example.question, passages))
        return Group(
            example,
            passages,
            encoded.tokens,
            [reply.output for reply in replies],
            texts,
            sum(reply.finish_reason == "length" for reply in replies),
            states,
        )

    def _length(self, example: Example) -> int:
        return self._max_new_tokens or example.options.answer_tokens

    def _states(self, engine: Engine, prompt: list[int], texts: Sequence[str], evidence: Evidence) -> Tensor:
        """From the text, as Best-of-N reads them, so that equal texts get equal rewards."""
        leads = {text: self.codec.encode(text) for text in texts}
        readings = {
            text: TokenSequence(prompt, Sampling(), len(lead) + 1, lead=lead, pooling=POOLING)
            for text, lead in leads.items()
        }
        for reading in readings.values():
            engine.submit(reading)
        engine.wait(lambda: not any(reading.running for reading in readings.values()))
        for reading in readings.values():
            if reading.error is not None:
                raise reading.error
        return torch.stack([state_of(readings[text], evidence.cues(text)) for text in texts])
