"""`PoragLLM`: completions and chats, blocking, streamed and async."""

from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import aclosing, closing
from typing import Any, TypeVar

from llama_index.core.base.llms.generic_utils import messages_to_prompt
from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    LLMMetadata,
    TextBlock,
)
from llama_index.core.llms import CustomLLM
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from pydantic import Field

from porag_integrations import Answer, Porag, PoragError
from porag_integrations.adapting import answer_details, bind, merged, resolved, token_counts
from porag_integrations.conversation import Question

T = TypeVar("T")
_ROLES = {"developer": "system", "chatbot": "assistant", "model": "assistant", "function": "tool"}


class PoragLLM(CustomLLM):
    """A local model that, given an index, retrieves before and while it answers.

    Takes the arguments of `Porag`, or `rag=` to share one. Any option of `Porag.ask` can be given here and to
    each call. Sources, searches and usage are in a response's `raw`; in a stream, the last one's.
    """

    rag: Porag = Field(exclude=True, repr=False)
    options: dict[str, Any] = Field(exclude=True)

    def __init__(self, model: Any = None, **settings: Any) -> None:
        own = {name: settings.pop(name) for name in CustomLLM.model_fields if name in settings}
        if own.get("messages_to_prompt") not in (None, messages_to_prompt) or own.get("query_wrapper_prompt"):
            raise PoragError(
                "messages_to_prompt and query_wrapper_prompt cannot apply: the chat template is used."
            )
        super().__init__(**own, **bind(settings if model is None else {"model": model, **settings}))

    @classmethod
    def class_name(cls) -> str:
        return "PoragLLM"

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(
            context_window=self.rag.context_length,
            num_output=resolved(self.rag, self.options).answer_tokens,
            is_chat_model=True,
            model_name=self.rag.model_name,
        )

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        answer = self.rag.ask(self._from_prompt(prompt, formatted), **merged(self.options, kwargs))
        return CompletionResponse(text=answer.text, **self._details(answer))

    @llm_completion_callback()
    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        answer = await self.rag.aask(self._from_prompt(prompt, formatted), **merged(self.options, kwargs))
        return CompletionResponse(text=answer.text, **self._details(answer))

    @llm_completion_callback()
    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseGen:
        return self._stream(self._from_prompt(prompt, formatted), kwargs, CompletionResponse)

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        return self._astream(self._from_prompt(prompt, formatted), kwargs, CompletionResponse)

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        answer = self.rag.ask(self._from_messages(messages), **merged(self.options, kwargs))
        return _chat_response(answer.text, **self._details(answer))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        answer = await self.rag.aask(self._from_messages(messages), **merged(self.options, kwargs))
        return _chat_response(answer.text, **self._details(answer))

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return self._stream(self._from_messages(messages), kwargs, _chat_response)

    @llm_chat_callback()
    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseAsyncGen:
        return self._astream(self._from_messages(messages), kwargs, _chat_response)

    def _from_prompt(self, prompt: str, formatted: bool) -> Question:
        if formatted:
            return prompt
        text = self.completion_to_prompt(prompt) if self.completion_to_prompt else prompt
        return self._with_system([{"role": "user", "content": text}])

    def _from_messages(self, messages: Sequence[ChatMessage]) -> Question:
        if not all(isinstance(block, TextBlock) for message in messages for block in message.blocks):
            raise PoragError("A message's content must be text.")
        return self._with_system(
            [{"role": _ROLES.get(m.role.value, m.role.value), "content": m.content} for m in messages]
        )

    def _with_system(self, messages: list[dict[str, Any]]) -> Question:
        system = [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []
        return messages if messages[:1] == system else system + messages  # `predict` adds it itself.

    def _details(self, answer: Answer | None) -> dict[str, Any]:
        if answer is None:
            return {}
        return {"raw": answer_details(self.rag, answer), "additional_kwargs": token_counts([answer])}

    def _stream(
        self, question: Question, call: dict[str, Any], respond: Callable[..., T]
    ) -> Generator[T, None, None]:
        text = ""
        with closing(self.rag.stream(question, **merged(self.options, call))) as events:
            for event in events:
                if event.type in ("text", "done"):
                    text += event.text
                    yield respond(text=text, delta=event.text, **self._details(event.answer))

    async def _astream(
        self, question: Question, call: dict[str, Any], respond: Callable[..., T]
    ) -> AsyncGenerator[T, None]:
        text = ""
        async with aclosing(self.rag.astream(question, **merged(self.options, call))) as events:
            async for event in events:
                if event.type in ("text", "done"):
                    text += event.text
                    yield respond(text=text, delta=event.text, **self._details(event.answer))


def _chat_response(text: str, **fields: Any) -> ChatResponse:
    return ChatResponse(message=ChatMessage(role="assistant", content=text), **fields)
