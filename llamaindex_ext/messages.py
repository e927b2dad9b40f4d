"""LlamaIndex's chat messages as ours, and an answer as one of theirs."""

from dataclasses import asdict
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ThinkingBlock, ToolCallBlock
from llama_index.core.llms.llm import ToolSelection

from porag_integrations import Answer, PoragError

_ROLES = {"developer": "system", "chatbot": "assistant", "model": "assistant", "function": "tool"}


def to_message(message: ChatMessage) -> dict[str, Any]:
    """Earlier thinking is left out, as chat templates expect."""
    if not all(isinstance(block, TextBlock | ThinkingBlock | ToolCallBlock) for block in message.blocks):
        raise PoragError("A message's content must be text.")
    calls = [
        {"id": block.tool_call_id, "name": block.tool_name, "arguments": block.tool_kwargs}
        for block in message.blocks
        if isinstance(block, ToolCallBlock)
    ]
    extras = {"tool_calls": calls, "tool_call_id": message.additional_kwargs.get("tool_call_id")}
    role = _ROLES.get(message.role.value, message.role.value)
    return {"role": role, "content": message.content} | {key: value for key, value in extras.items() if value}


def from_answer(answer: Answer) -> ChatMessage:
    """A call that cannot be run is left as text, so that nothing runs on a guess and nothing is lost."""
    text = "\n".join(filter(None, [answer.text, *(call.text for call in answer.tool_calls if call.error)]))
    blocks: list[Any] = [ThinkingBlock(content=answer.thinking)] if answer.thinking else []
    blocks.append(TextBlock(text=text))
    blocks += [
        ToolCallBlock(tool_call_id=call.id, tool_name=call.name, tool_kwargs=call.arguments)
        for call in answer.tool_calls
        if call.error is None
    ]
    # LlamaIndex's streaming programs look for this key before they look at the blocks.
    calls = [asdict(call) for call in answer.tool_calls if call.error is None]
    return ChatMessage(
        role="assistant", blocks=blocks, additional_kwargs={"tool_calls": calls} if calls else {}
    )


def selections(message: ChatMessage) -> list[ToolSelection]:
    return [
        ToolSelection(
            tool_id=block.tool_call_id or "", tool_name=block.tool_name, tool_kwargs=block.tool_kwargs
        )
        for block in message.blocks
        if isinstance(block, ToolCallBlock) and isinstance(block.tool_kwargs, dict)
    ]
