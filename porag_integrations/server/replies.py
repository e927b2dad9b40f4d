"""Answers and events in the shapes of OpenAI's API."""

import json
import secrets
import time
from typing import Any

from ..results import Answer, Event
from .requests import Call

_EXTRAS = ("sources", "retrievals", "candidates", "warnings", "claims")
_FINISH_REASONS = {"token_budget": "length", "time_limit": "length", "no_evidence": "stop"}

Json = dict[str, Any]


class Formatter:
    def __init__(self, call: Call, model: str) -> None:
        self._call = call
        chat_object = "chat.completion.chunk" if call.streams else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if call.is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": chat_object if call.is_chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }
        self._role = {"role": "assistant"}  # In the first chunk only.

    def whole(self, answer: Answer) -> Json:
        message = {"content": answer.text or (None if answer.tool_calls else "")} | _calls(answer)
        message |= {"reasoning_content": answer.thinking} if answer.thinking else {}
        return self._with("message", message, answer) | {"usage": _usage(answer)}

    def chunks(self, event: Event) -> list[Json]:
        if event.type == "text":
            return [self._with("delta", {"content": event.text})]
        if event.type == "thinking" and self._call.is_chat:
            return [self._with("delta", {"reasoning_content": event.text})]
        if (answer := event.answer) is None:
            return []
        chunks = [self._with("delta", _calls(answer), answer)]
        if self._call.wants_usage:
            chunks.append({**self._head, "choices": [], "usage": _usage(answer)})
        return chunks

    def _with(self, key: str, message: Json, answer: Answer | None = None) -> Json:
        role, self._role = self._role, {}
        content = {key: role | message} if self._call.is_chat else {"text": message.get("content") or ""}
        reason = answer and _FINISH_REASONS.get(answer.finish_reason, answer.finish_reason)
        body = {**self._head, "choices": [{"index": 0, **content, "logprobs": None, "finish_reason": reason}]}
        if answer is None:
            return body
        details = answer.to_dict()
        return (
            body | {name: details[name] for name in _EXTRAS} | {"porag_finish_reason": answer.finish_reason}
        )


def _calls(answer: Answer) -> Json:
    """As in OpenAI's API, the arguments of a call that went wrong do not parse."""
    calls = [
        {
            "index": place,
            "id": call.id,
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": f"{call.error} {call.text}" if call.error else json.dumps(call.arguments),
            },
        }
        for place, call in enumerate(answer.tool_calls)
    ]
    return {"tool_calls": calls} if calls else {}


def _usage(answer: Answer) -> Json:
    read, written = answer.usage.prompt_tokens, answer.usage.generated_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
