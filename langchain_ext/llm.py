"""`PoragLLM`: text or messages in, text out."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any, Self

from langchain_core.language_models import BaseLLM, LanguageModelInput
from langchain_core.outputs import Generation, GenerationChunk, LLMResult
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable

from porag_integrations import Answer, Event
from porag_integrations.binding import (
    aask_many,
    answer_details,
    bind,
    merged,
    resolved,
    token_counts,
)

from .base import HoldsPorag
from .caching import cache_for
from .events import aoutput_of, output_of
from .messages import keeping_roles, to_question

# The keywords of `generate` that are LangChain's own.
_RUN_KEYWORDS = ("stop", "callbacks", "tags", "metadata", "run_name", "run_id")


class PoragLLM(HoldsPorag, BaseLLM):
    """A local model that, given an index, retrieves before and while it answers.

    Takes the arguments of `Porag`, or `rag=` to share one. Any option of `Porag.ask` can be given here and to
    each call. Sources, searches and usage are in each generation's `generation_info`.
    """

    def __init__(self, model: Any = None, **settings: Any) -> None:
        own = {name: settings.pop(name) for name in BaseLLM.model_fields if name in settings}
        super().__init__(**own, **bind(settings if model is None else {"model": model, **settings}))

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self.rag.describe(**self.options)

    def _convert_input(self, model_input: LanguageModelInput) -> PromptValue:
        return keeping_roles(super()._convert_input(model_input))

    def generate_prompt(self, prompts: list[PromptValue], *args: Any, **kwargs: Any) -> LLMResult:
        return super().generate_prompt(list(map(keeping_roles, prompts)), *args, **kwargs)

    async def agenerate_prompt(self, prompts: list[PromptValue], *args: Any, **kwargs: Any) -> LLMResult:
        return await super().agenerate_prompt(list(map(keeping_roles, prompts)), *args, **kwargs)

    def generate(self, prompts: list[str], *args: Any, **kwargs: Any) -> LLMResult:
        return BaseLLM.generate(self._for_call(kwargs), prompts, *args, **kwargs)

    async def agenerate(self, prompts: list[str], *args: Any, **kwargs: Any) -> LLMResult:
        return await BaseLLM.agenerate(self._for_call(kwargs), prompts, *args, **kwargs)

    def _for_call(self, keywords: Mapping[str, Any]) -> Self:
        """A copy that holds the call's options, because `BaseLLM` leaves those out of its cache key."""
        options = merged(self.options, {k: v for k, v in keywords.items() if k not in _RUN_KEYWORDS})
        cache = cache_for(self.cache, resolved(self.rag, options).index)
        return self.model_copy(update={"options": options, "cache": cache})

    def batch(
        self, inputs: list[Any], config: Any = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[str]:
        # `BaseLLM` would give one prompt's error to all. Separate calls still share the engine's steps.
        run: Any = Runnable.batch if return_exceptions else BaseLLM.batch
        return run(self, inputs, config, return_exceptions=return_exceptions, **kwargs)

    async def abatch(
        self, inputs: list[Any], config: Any = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[str]:
        run: Any = Runnable.abatch if return_exceptions else BaseLLM.abatch
        return await run(self, inputs, config, return_exceptions=return_exceptions, **kwargs)

    def _generate(
        self, prompts: list[str], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> LLMResult:
        if len(prompts) != 1:  # `run_manager` is the first prompt's only, so a batch reports no tokens.
            return self._result(self.rag.ask_many(map(to_question, prompts), **self._options(stop, kwargs)))
        events = self._run(prompts[0], stop, run_manager, kwargs)
        return self._result([event.answer for event in events if event.answer])

    async def _agenerate(
        self, prompts: list[str], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> LLMResult:
        if len(prompts) != 1:
            questions = list(map(to_question, prompts))
            return self._result(await aask_many(self.rag, questions, **self._options(stop, kwargs)))
        events = self._arun(prompts[0], stop, run_manager, kwargs)
        return self._result([event.answer async for event in events if event.answer])

    def _stream(
        self, prompt: str, stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[GenerationChunk]:
        with closing(self._run(prompt, stop, run_manager, kwargs)) as events:
            yield from map(self._chunk, events)

    async def _astream(
        self, prompt: str, stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[GenerationChunk]:
        async with aclosing(self._arun(prompt, stop, run_manager, kwargs)) as events:
            async for event in events:
                yield self._chunk(event)

    def _run(
        self, prompt: str, stop: list[str] | None, run: Any, call: Mapping[str, Any]
    ) -> Generator[Event, None, None]:
        with closing(
            output_of(self.rag.stream(to_question(prompt), **self._options(stop, call)), run)
        ) as events:
            for event in events:
                if run and event.text:
                    run.on_llm_new_token(event.text, chunk=self._chunk(event))
                yield event

    async def _arun(
        self, prompt: str, stop: list[str] | None, run: Any, call: Mapping[str, Any]
    ) -> AsyncGenerator[Event, None]:
        started = self.rag.astream(to_question(prompt), **self._options(stop, call))
        async with aclosing(aoutput_of(started, run)) as events:
            async for event in events:
                if run and event.text:
                    await run.on_llm_new_token(event.text, chunk=self._chunk(event))
                yield event

    def _options(self, stop: list[str] | None, call: Mapping[str, Any]) -> dict[str, Any]:
        return merged(self.options, call, {} if stop is None else {"stop": stop})

    def _chunk(self, event: Event) -> GenerationChunk:
        info = answer_details(self.rag, event.answer) if event.answer else None
        return GenerationChunk(text=event.text, generation_info=info)

    def _result(self, answers: Sequence[Answer]) -> LLMResult:
        return LLMResult(
            generations=[
                [Generation(text=a.text, generation_info=answer_details(self.rag, a))] for a in answers
            ],
            llm_output={"model_name": self.model_name, "token_usage": token_counts(answers)},
        )
