"""Our answers and events as LangChain's AI messages."""

import json
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.block_translators import register_translator
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk

from porag_integrations import Answer, Event, Porag
from porag_integrations.binding import answer_details

_PROVIDER = "porag"


def to_reply(rag: Porag, answer: Answer) -> AIMessage:
    calls = answer.tool_calls
    return AIMessage(
        answer.text,
        additional_kwargs={"reasoning_content": answer.thinking} if answer.thinking else {},
        tool_calls=[tool_call(name=c.name, args=c.arguments, id=c.id) for c in calls if not c.error],
        invalid_tool_calls=[
            invalid_tool_call(name=c.name, args=c.text, id=c.id, error=c.error) for c in calls if c.error
        ],
        **_accounts(rag, answer),
    )


def to_chunk(rag: Porag, event: Event) -> AIMessageChunk:
    if event.type == "thinking":
        return AIMessageChunk(content="", additional_kwargs={"reasoning_content": event.text})
    if event.answer is None:
        return AIMessageChunk(content=event.text)
    # LangChain mends broken JSON in a chunk, and would run the guess. The error in front prevents that.
    calls = [
        tool_call_chunk(
            name=c.name,
            args=f"{c.error} {c.text}" if c.error else json.dumps(c.arguments),
            id=c.id,
            index=place,
        )
        for place, c in enumerate(event.answer.tool_calls)
    ]
    return AIMessageChunk(
        content="", tool_call_chunks=calls, chunk_position="last", **_accounts(rag, event.answer)
    )


def _accounts(rag: Porag, answer: Answer) -> dict[str, Any]:
    details = {k: v for k, v in answer_details(rag, answer).items() if k not in ("tool_calls", "thinking")}
    read, written = answer.usage.prompt_tokens, answer.usage.generated_tokens
    return {
        "response_metadata": {"model_provider": _PROVIDER, **details},
        "usage_metadata": {"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
    }


def _content_blocks(message: AIMessage) -> list[Any]:
    """LangChain's own reading of the message, with each cited source as an annotation of its text."""
    blocks: list[Any] = message.model_copy(update={"response_metadata": {}}).content_blocks
    citations = [_citation(s) for s in message.response_metadata.get("sources", ()) if s["cited"]]
    if not citations:
        return blocks
    place = next((place for place, block in enumerate(blocks) if block["type"] == "text"), None)
    if place is None:  # A stream's last chunk: it joins the text before it.
        return [{"type": "text", "text": "", "annotations": citations}, *blocks]
    return [*blocks[:place], {**blocks[place], "annotations": citations}, *blocks[place + 1 :]]


def _citation(source: dict[str, Any]) -> dict[str, Any]:
    named = {"title": source["title"], "url": source["source"]}
    extras = {name: source[name] for name in ("number", "page", "hop", "start", "end")}
    citation = {"type": "citation", "id": source["id"], "cited_text": source["text"], "extras": extras}
    return citation | {name: value for name, value in named.items() if value}


register_translator(_PROVIDER, _content_blocks, _content_blocks)
