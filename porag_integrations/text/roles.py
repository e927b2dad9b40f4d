"""Messages in the one order that every chat template takes."""

from collections.abc import Mapping, Sequence
from typing import Any

Message = Mapping[str, Any]


def alternating(messages: Sequence[Message], has_system_role: bool = True) -> list[Message]:
    """At most one system message, and then the user and the assistant in turn. No text is lost."""
    turns: list[Message] = []
    for message in messages:
        role, content = message["role"], message["content"]
        is_opening = all(turn["role"] == "system" for turn in turns)
        if role == "system" and not (is_opening and has_system_role):
            role = "user"
        is_first_reply = all(turn["role"] != "user" for turn in turns)
        if role == "assistant" and is_first_reply and "tool_calls" not in message:
            role, content = "user", f"You opened with: {content}"
        if turns and turns[-1]["role"] == role != "tool" and "tool_calls" not in turns[-1]:
            content = f"{turns.pop()['content']}\n\n{content}"
        turns.append({**message, "role": role, "content": content})
    return turns
