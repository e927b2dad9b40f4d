"""Answers and events in the shapes of OpenAI's chat and text completions."""

import json
import math
import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Protocol

from ..results import Answer, Event, ToolCall
from .bodies import ChatBody
from .names import Names
from .requests import Call
from .wire import Json, frame

_FINISH_REASONS = {"token_budget": "length", "time_limit": "length", "no_evidence": "stop"}
_LEAST_LOGPROB = -9999.0  # As in OpenAI's API. JSON has no infinity.


class Formatter(Protocol):
    """One request's reply. It is asked for `whole`, or else for the frames of a stream."""

    def whole(self, answers: Sequence[Answer]) -> Json: ...

    def frames(self, event: Event, choice: int) -> list[str]:
        """For each event, with the last. The status is sent with the first frame."""

    def last_frames(self, answers: Sequence[Answer]) -> list[str]: ...

    def error_frame(self, document: Json) -> str:
        """Ends a stream that has failed half-way."""


class Completions:
    def __init__(self, call: Call, model: str, names: Names) -> None:
        self._body, self._names = call.body, names
        self._is_chat = isinstance(call.body, ChatBody)
        self._wants_logprobs = call.options.get("logprobs", False)
        chat_object = "chat.completion.chunk" if call.body.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": chat_object if self._is_chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }
        self._begun: set[int] = set()  # The role is in a choice's first chunk only.

    def whole(self, answers: Sequence[Answer]) -> Json:
        choices, extras = [], [self._names.extras(answer) for answer in answers]
        for place, answer in enumerate(answers):
            message = {"content": answer.text or (None if answer.tool_calls else "")} | _calls(answer)
            if answer.thinking:
                message["reasoning_content"] = answer.thinking
            choices.append(self._choice(place, "message", message, answer))
            if len(answers) > 1:
                choices[-1] |= extras[place]
        return {**self._head, "choices": choices, **extras[0], "usage": _usage(answers)}

    def frames(self, event: Event, choice: int) -> list[str]:
        delta: Json = {}
        added: Json = {}
        if event.answer is not None:
            delta, added = _calls(event.answer), self._names.extras(event.answer)
        elif event.type == "text":
            delta = {"content": event.text}
        elif event.type == "thinking" and self._is_chat:
            delta = {"reasoning_content": event.text}
        elif self._body.stream_options.get("include_events"):
            added = {"porag_event": self._event(event)}
        else:
            return []
        return [
            frame({**self._head, "choices": [self._choice(choice, "delta", delta, event.answer)], **added})
        ]

    def last_frames(self, answers: Sequence[Answer]) -> list[str]:
        if self._body.stream_options.get("include_usage"):
            return [frame({**self._head, "choices": [], "usage": _usage(answers)}), "data: [DONE]\n\n"]
        return ["data: [DONE]\n\n"]

    def error_frame(self, document: Json) -> str:
        return frame(document)

    def _event(self, event: Event) -> Json:
        if event.retrieval is None:
            return {"type": event.type, "text": event.text}
        sources = self._names.passages(event.sources)
        return {"type": event.type, "retrieval": asdict(event.retrieval), "sources": sources}

    def _choice(self, place: int, key: str, message: Json, answer: Answer | None) -> Json:
        if place not in self._begun:
            self._begun.add(place)
            message = {"role": "assistant"} | message
        content = {key: message} if self._is_chat else {"text": message.get("content") or ""}
        choice: Json = {"index": place, **content, "logprobs": None, "finish_reason": None}
        if answer is not None:
            choice["finish_reason"] = _FINISH_REASONS.get(answer.finish_reason, answer.finish_reason)
            if self._wants_logprobs:
                choice["logprobs"] = _logprobs(answer, self._is_chat)
        return choice


def arguments_of(call: ToolCall) -> str:
    """As in OpenAI's API, the arguments of a call that went wrong do not parse."""
    return f"{call.error} {call.text}" if call.error else json.dumps(call.arguments)


def _calls(answer: Answer) -> Json:
    calls = [
        {
            "index": place,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": arguments_of(call)},
        }
        for place, call in enumerate(answer.tool_calls)
    ]
    return {"tool_calls": calls} if calls else {}


def _logprobs(answer: Answer, is_chat: bool) -> Json:
    texts = [answer.text[token.start : token.end] for token in answer.tokens]
    values = [math.log(t.probability) if t.probability else _LEAST_LOGPROB for t in answer.tokens]
    if not is_chat:
        offsets = [token.start for token in answer.tokens]
        return {"tokens": texts, "token_logprobs": values, "text_offset": offsets, "top_logprobs": None}
    content = [
        {"token": text, "logprob": value, "bytes": list(text.encode()), "top_logprobs": []}
        for text, value in zip(texts, values, strict=True)
    ]
    return {"content": content, "refusal": None}


def _usage(answers: Sequence[Answer]) -> Json:
    read, written = answers[0].usage.prompt_tokens, sum(answer.usage.generated_tokens for answer in answers)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
