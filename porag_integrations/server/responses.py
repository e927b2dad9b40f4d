"""Answers and events in the shapes of OpenAI's Responses API."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from ..results import Answer, Event
from .names import Names
from .replies import arguments_of
from .requests import Call
from .wire import Json, frame

_CUT_SHORT = ("length", "token_budget", "time_limit")
_ECHOED = {"instructions", "max_output_tokens", "metadata", "tools", "tool_choice", "parallel_tool_calls"}
# What the API calls our two kinds of text.
_PART_TYPES = {"thinking": "reasoning_text", "text": "output_text"}


class Responses:
    """The output is a list of items: thinking, then a message, then calls. A stream builds them in turn."""

    def __init__(self, call: Call, model: str, names: Names) -> None:
        self._names, self._key = names, secrets.token_hex(12)
        self._head = {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "error": None,
            **call.body.model_dump(include=_ECHOED, exclude_unset=True),
        }
        self._num_frames = self._num_items_done = 0
        self._open_kind: str | None = None  # Of the item that is being written.
        self._open_text = ""

    def whole(self, answers: Sequence[Answer]) -> Json:
        (answer,) = answers
        is_cut = answer.finish_reason in _CUT_SHORT
        read, written = answer.usage.prompt_tokens, answer.usage.generated_tokens
        usage = {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            # What was generated and is not in the reply: discarded drafts, and a scaler's other answers.
            "output_tokens_details": {"reasoning_tokens": max(written - answer.usage.completion_tokens, 0)},
            "total_tokens": read + written,
        }
        return self._head | {
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": self._output(answer),
            "usage": usage,
            **self._names.extras(answer),
        }

    def frames(self, event: Event, choice: int) -> list[str]:
        if event.type not in (*_PART_TYPES, "done"):
            return []
        frames = []
        if not self._num_frames:
            response = self._head | {"status": "in_progress", "output": []}
            frames += [self._frame(name, response=response) for name in ("created", "in_progress")]
        if event.type != self._open_kind:
            frames += self._close_text()
        if event.answer is None:
            return frames + self._write_text(event.type, event.text)
        for item in self._output(event.answer)[self._num_items_done :]:
            if item["type"] == "function_call":
                frames += self._write_call(item)
            else:
                frames += self._write_text("text", "") + self._close_text()
        return frames

    def last_frames(self, answers: Sequence[Answer]) -> list[str]:
        response = self.whole(answers)
        return [self._frame(response["status"], response=response)]

    def error_frame(self, document: Json) -> str:
        error = {**document["error"], "type": "error", "sequence_number": self._num_frames}
        return frame(error | document, "error")

    def _output(self, answer: Answer) -> list[Json]:
        items = [self._item("thinking", answer.thinking)] if answer.thinking else []
        if answer.text or not answer.tool_calls:
            items.append(self._item("text", answer.text))
        for call in answer.tool_calls:
            item = {"id": f"fc_{call.id}", "type": "function_call", "status": "completed", "call_id": call.id}
            items.append(item | {"name": call.name, "arguments": arguments_of(call)})
        return items

    def _item(self, kind: str, text: str) -> Json:
        part = {"type": _PART_TYPES[kind], "text": text}
        if kind == "thinking":
            return {"id": f"rs_{self._key}", "type": "reasoning", "summary": [], "content": [part]}
        item = {"id": f"msg_{self._key}", "type": "message", "role": "assistant", "status": "completed"}
        return item | {"content": [part | {"annotations": []}]}

    def _write_text(self, kind: str, text: str) -> list[str]:
        frames, item = [], self._item(kind, "")
        if self._open_kind is None:
            self._open_kind = kind
            frames.append(self._begin_item(item | {"content": []}))
            frames.append(self._part_frame("content_part.added", item, part=item["content"][0]))
        self._open_text += text
        return [*frames, self._part_frame(f"{_PART_TYPES[kind]}.delta", item, delta=text, logprobs=[])]

    def _close_text(self) -> list[str]:
        if (kind := self._open_kind) is None:
            return []
        text, self._open_kind, self._open_text = self._open_text, None, ""
        item = self._item(kind, text)
        return [
            self._part_frame(f"{_PART_TYPES[kind]}.done", item, text=text, logprobs=[]),
            self._part_frame("content_part.done", item, part=item["content"][0]),
            self._end_item(item),
        ]

    def _write_call(self, item: Json) -> list[str]:
        place = {"item_id": item["id"], "output_index": self._num_items_done}
        arguments = item["arguments"]
        return [
            self._begin_item(item | {"arguments": ""}),
            self._frame("function_call_arguments.delta", **place, delta=arguments),
            self._frame("function_call_arguments.done", **place, name=item["name"], arguments=arguments),
            self._end_item(item),
        ]

    def _begin_item(self, item: Json) -> str:
        begun = item | {"status": "in_progress"}
        return self._frame("output_item.added", output_index=self._num_items_done, item=begun)

    def _end_item(self, item: Json) -> str:
        self._num_items_done += 1
        return self._frame("output_item.done", output_index=self._num_items_done - 1, item=item)

    def _part_frame(self, event: str, item: Json, **fields: Any) -> str:
        place = {"item_id": item["id"], "output_index": self._num_items_done, "content_index": 0}
        return self._frame(event, **place, **fields)

    def _frame(self, event: str, **fields: Any) -> str:
        self._num_frames += 1
        kind = f"response.{event}"
        return frame({"type": kind, "sequence_number": self._num_frames - 1, **fields}, kind)
