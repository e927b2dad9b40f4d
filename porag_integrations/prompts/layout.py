"""The prompt that a conversation and its passages become.

Passages stand in the order read, before the question. A hop therefore appends to the prompt's passages and
keeps the cache up to the end of those already read.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from ..results import Passage
from ..text.codec import Codec, Encoded
from .conversation import Conversation
from .tools import as_plain_turns, describe_tools, dialect_of, one_call_a_turn

Range = tuple[int, int]

_FULL = "Use the given facts to answer the question. Be direct and brief."
_SHORT = "Answer the question with a few words only: a name, a date, a number, yes or no."
_JSON = "Reply with JSON that follows this schema:\n{}"
_REMINDER = "Reply with the answer alone."
# Invented, so that they teach the form of an answer and no fact.
_SHORT_EXAMPLES = (
    (
        "Grey Orchard: Grey Orchard is an opera by Lena Voss.\n\n"
        "Lena Voss: Lena Voss (1902-1971) was a composer and a teacher of the cello.",
        "What instrument did the composer of Grey Orchard teach?",
        "the cello",
    ),
    (
        "Pale Harbour: Pale Harbour is a 1988 novel.\n\nThe Salt Year: The Salt Year is a novel from 1971.",
        "Which was published first, Pale Harbour or The Salt Year?",
        "The Salt Year",
    ),
    (
        "Mirra: Mirra is a Finnish jazz trio.\n\nOld Coast: Old Coast is a rock band from Wales.",
        "Are Mirra and Old Coast from the same country?",
        "no",
    ),
)


@dataclass(frozen=True)
class Prompt:
    """An encoded prompt, and the characters at which its parts stand."""

    encoded: Encoded
    passage_ranges: Sequence[Range] = ()
    question_range: Range = (0, 0)
    instruction_range: Range = (0, 0)
    num_fresh: int = 0  # The passages, at the end, that the last hop brought.

    def token_range(self, chars: Range) -> Range:
        """The positions of the tokens that overlap these characters."""
        offsets = self.encoded.offsets
        first = bisect_right(offsets, chars[0], key=itemgetter(1))
        return first, max(first, bisect_left(offsets, chars[1], key=itemgetter(0)))

    def protected(self) -> list[Range]:
        """The positions that eviction should spare, the most important first."""
        fresh = self.passage_ranges[len(self.passage_ranges) - self.num_fresh :]
        return [self.token_range(chars) for chars in (self.question_range, self.instruction_range, *fresh)]


def build_prompt(
    conversation: Conversation,
    codec: Codec,
    passages: Sequence[Passage] = (),
    note: str = "",
    working: str = "",
) -> Prompt:
    """`note` follows the question. A short answer's `working` precedes it."""
    is_short = conversation.style == "short"
    shown = [passage.titled_text.strip() for passage in passages]
    messages = [dict(message) for message in conversation.messages]
    asked = _paragraphs(conversation.text, note)
    if is_short:  # After the examples, a small model has forgotten what the system message asked.
        messages[conversation.turn]["content"] = (
            f"{_ask([*shown, working], asked)}\n{conversation.instructions or _REMINDER}"
        )
    else:
        messages[conversation.turn]["content"] = _ask(shown, asked) if shown else asked

    callers_system = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
    messages, tool_text, variables = _with_tools(conversation, codec, messages)
    variables["enable_thinking"] = conversation.thinks
    system = _paragraphs(callers_system, _style(is_short, shown), conversation.instructions, tool_text)
    if conversation.schema is not None:
        system = _paragraphs(system, _JSON.format(json.dumps(conversation.schema, ensure_ascii=False)))
    if is_short:
        messages = [*_examples(with_passages=bool(shown)), *messages]
    if system or conversation.messages[0]["role"] == "system":
        messages.insert(0, {"role": "system", "content": system})
    encoded = codec.encode_chat(messages, **variables)

    def locate(text: str, before: int) -> Range:
        """Each part is sought backwards from the next, since the same text may stand in several places."""
        text = codec.defuse(text).strip()
        start = encoded.text.rfind(text, 0, before)
        return (start, start + len(text)) if start >= 0 else (before, before)

    asked_start, _ = locate(asked, len(encoded.text))
    ranges = [(asked_start, asked_start + len(codec.defuse(conversation.text).strip()))]
    for text in [*reversed(shown), system]:
        ranges.insert(0, locate(text, before=ranges[0][0]))
    return Prompt(encoded, ranges[1:-1], question_range=ranges[-1], instruction_range=ranges[0])


def _with_tools(
    conversation: Conversation, codec: Codec, messages: list[dict[str, Any]]
) -> tuple[list[dict[str, Any]], str, dict[str, Any]]:
    """The messages as this model's template takes them; and the tools, as text or as its variables."""
    tools = conversation.tools
    if not tools and not any(m["role"] == "tool" or "tool_calls" in m for m in messages):
        return messages, "", {}
    dialect = dialect_of(codec)
    if not dialect.takes_parallel_calls:
        messages = one_call_a_turn(messages)
    if not dialect.is_native:
        return as_plain_turns(messages), describe_tools(tools) if tools else "", {}
    return messages, "", {"tools": [{"type": "function", "function": tool} for tool in tools] or None}


def _style(is_short: bool, shown: Sequence[str]) -> str:
    if is_short:
        return _SHORT
    return _FULL if shown else ""


def _examples(with_passages: bool) -> list[dict[str, Any]]:
    turns = []
    for facts, question, answer in _SHORT_EXAMPLES:
        shown = [facts] if with_passages else []
        turns.append({"role": "user", "content": _ask(shown, f"{question}\n{_REMINDER}")})
        turns.append({"role": "assistant", "content": answer})
    return turns


def _ask(passages: Sequence[str], question: str) -> str:
    return _paragraphs(*passages, f"Question: {question}")


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(text for text in texts if text)
