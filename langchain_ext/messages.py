"""LangChain's messages as ours, and a way to carry them through `BaseLLM`, which knows only strings."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_openai_messages
from langchain_core.prompt_values import ChatPromptValue, PromptValue

from porag_integrations.conversation import Question


def to_messages(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    converted = convert_to_openai_messages(messages)
    return [
        message | {"role": "system"} if message["role"] == "developer" else message for message in converted
    ]


class _ChatText(str):
    """What callbacks see of a chat. The model gets `messages`."""

    messages: list[dict[str, Any]]


class _ChatValue(ChatPromptValue):
    def to_string(self) -> str:
        text = _ChatText(super().to_string())
        text.messages = to_messages(self.messages)
        return text


def keeping_roles(prompt: PromptValue) -> PromptValue:
    return _ChatValue(messages=prompt.messages) if isinstance(prompt, ChatPromptValue) else prompt


def to_question(prompt: str) -> Question:
    return prompt.messages if isinstance(prompt, _ChatText) else prompt
