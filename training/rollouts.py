"""Replies from the model in training, through the inference engine: a group pays for its prompt once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from porag_integrations import Passage
from porag_integrations.backends import Generation, Order, Sampling
from porag_integrations.backends.native import TrainingBackend
from porag_integrations.chat.reply_parts import Reader, opens_thinking
from porag_integrations.rewards.cues import Evidence
from porag_integrations.rewards.heads import POOLING, state_of
from porag_integrations.text.codec import Encoded, Transcript

from .examples import Example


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


class Sampler:
    def __init__(
        self, model: Any, tokenizer: Any, max_prompt_tokens: int, max_new_tokens: int | None
    ) -> None:
        self.backend = TrainingBackend(model, tokenizer)
        self.codec = self.backend.codec
        self._max_prompt_tokens, self._max_new_tokens = max_prompt_tokens, max_new_tokens

    def prompt(self, example: Example) -> tuple[Any, Sequence[Passage]]:
        room = self.backend.context_length - self._length(example)
        return example.prompt(self.codec, min(self._max_prompt_tokens, room))

    def sample(self, example: Example, samplings: Sequence[Sampling], with_states: bool = False) -> Group:
        return self._sample(example, samplings, with_states, self._length(example))

    def answer(self, example: Example) -> str:
        """The greedy reply, as long as inference would allow."""
        return self._sample(example, [Sampling()], False, example.options.answer_tokens).texts[0]

    def _sample(
        self, example: Example, samplings: Sequence[Sampling], with_states: bool, length: int
    ) -> Group:
        prompt, passages = self.prompt(example)
        length = min(length, self.backend.context_length - len(prompt.tokens))
        stops, trims = example.options.stops, example.answer_style == "short"
        pooling = POOLING if with_states else None
        reader = Reader(starts_thinking=opens_thinking(prompt.text))
        with self.backend.frozen():
            replies = self._generate(
                [
                    Order(prompt, s, length, Transcript(self.codec, stops, trims=trims), pooling=pooling)
                    for s in samplings
                ]
            )
            texts = [reader.read(reply.text).text.strip() for reply in replies]
            states = (
                self._states(prompt, texts, Evidence(example.question, passages)) if with_states else None
            )
        outputs = [reply.tokens[len(prompt.tokens) :] for reply in replies]
        num_cut = sum(reply.finish_reason == "length" for reply in replies)
        return Group(example, passages, prompt.tokens, outputs, texts, num_cut, states)

    def _length(self, example: Example) -> int:
        return self._max_new_tokens or example.options.answer_tokens

    def _states(self, prompt: Encoded, texts: Sequence[str], evidence: Evidence) -> Tensor:
        """From the text, as Best-of-N reads them, so that equal texts get equal rewards."""
        leads = {text: self.codec.encode(text) for text in texts}
        orders = [
            Order(prompt, Sampling(), len(lead) + 1, Transcript(self.codec), lead, pooling=POOLING)
            for lead in leads.values()
        ]
        readings = dict(zip(leads, self._generate(orders, releases=False), strict=True))
        return torch.stack([state_of(readings[text], evidence.cues(text)) for text in texts])

    def _generate(self, orders: Sequence[Order], releases: bool = True) -> list[Generation]:
        generations: list[Any] = [self.backend.start(order) for order in orders]
        for order, generation in zip(orders, generations, strict=True):
            self.backend.run(generation, order.max_new_tokens, None)
        self.backend.wait(lambda: not any(generation.running for generation in generations))
        for generation in generations:
            if releases:
                self.backend.release(generation)
            if generation.error is not None:
                raise generation.error
        return generations
