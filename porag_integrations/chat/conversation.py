"""What the caller asked, and the prompt that it becomes.

Passages stand in the order read, before the question. A hop therefore appends to the prompt's passages and
keeps the cache up to the end of those already read.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

from ..errors import PoragError, unknown
from ..results import Passage
from ..text.codec import Codec, Encoded, Message
from ..text.words import find_names, find_words, proper_names
from .tools import Tool, as_plain_turns, describe_tools, dialect_of, one_call_a_turn, parse_past_calls

Question = str | Sequence[Message]

ROLES = ("system", "user", "assistant", "tool")
MAX_QUESTION_CHARS = 4_000_000
_MAX_QUERY_CHARS = 600
_MAX_BARE_SYSTEM_CHARS = 300  # A longer system message may hold facts, not only instructions.
# It runs to a blank line, or to the next label.
_LABELLED_QUESTION = re.compile(
    r"^[ \t#*]*(question|query|human|user)\**:[ \t*]*(\S.*(?:\n(?![\w #*]{1,24}:|[-=]{3})[ \t]*\S.*)*)",
    re.I | re.M,
)
_BACK_REFERENCES = frozenset(["he", "she", "it", "they", "him", "her", "them", "his", "its", "their"])
_POINTING = frozenset(["this", "that", "these", "those"])
_MAX_TURNS_BACK = 4

_FULL = "Use the given facts to answer the question. Be direct and brief."
_SHORT = "Answer the question with a few words only: a name, a date, a number, yes or no."
_JSON = "Reply with JSON that follows this schema:\n{}"
_REMINDER = "Reply with the answer alone."
# Invented, so that they teach the form of an answer and no fact.
_SHORT_EXAMPLES = (
    (
        "Tessel Bridge: The Tessel Bridge was designed by Ada Kroll.\n\n"
        "Ada Kroll: Ada Kroll (born 1902 in Lindau) was a German engineer.",
        "In which town was the designer of the Tessel Bridge born?",
        "Lindau",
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
    """An encoded prompt, and the characters at which its passages and the caller's text stand."""

    encoded: Encoded
    passage_ranges: list[tuple[int, int]]
    question_range: tuple[int, int]
    instruction_range: tuple[int, int] = (0, 0)

    def token_range(self, chars: tuple[int, int]) -> tuple[int, int]:
        """The positions of the tokens that overlap these characters."""
        offsets = self.encoded.offsets
        first = bisect_right(offsets, chars[0], key=itemgetter(1))
        return first, max(first, bisect_left(offsets, chars[1], key=itemgetter(0)))


class Conversation:
    def __init__(
        self,
        question: Question,
        style: str = "full",
        instructions: str | None = None,
        tools: Sequence[Tool] = (),
        schema: Mapping[str, Any] | None = None,
    ) -> None:
        self.messages = _parse(question)
        self.style = style
        self.instructions = instructions
        self.tools, self.schema = tools, schema
        asked = [index for index, message in enumerate(self.messages) if message["role"] == "user"]
        if not asked:
            raise PoragError("The messages hold no user message.")
        self._turn = asked[-1]
        self.text: str = self.messages[self._turn]["content"]
        if not self.text.strip():
            raise PoragError("The question is empty.")

    @cached_property
    def question(self) -> str:
        """The latest question itself, out of whatever template surrounds it."""
        return _question_in(self.text)

    @cached_property
    def query(self) -> str:
        """What to search for: the question, with what it refers back to."""
        parts, turn = [self.question], self._turn
        earlier = [place for place in range(turn) if self.messages[place]["role"] == "user"]
        for place in reversed(earlier[-_MAX_TURNS_BACK:]):
            if not _refers_back(parts[0]):
                break
            names = find_names(self.messages[turn - 1]["content"][:_MAX_QUERY_CHARS])
            parts[:0] = [_question_in(self.messages[place]["content"]), *(name.text for name in names[:3])]
            turn = place
        return " ".join(dict.fromkeys(parts))

    @property
    def brings_context(self) -> bool:
        """Whether the caller supplied more than a bare question, so that it may be answerable as it is."""
        if self.tools or self.schema is not None:  # A refusal in plain words would break the format.
            return True
        others = (message for index, message in enumerate(self.messages) if index != self._turn)
        if any(m["role"] != "system" or len(m["content"]) > _MAX_BARE_SYSTEM_CHARS for m in others):
            return True
        return "\n\n" in self.text.strip() or len(self.text.strip()) > len(self.question) + 20

    def holds(self, passage: Passage) -> bool:
        """Whether the caller has already put this passage into the prompt."""
        is_bare = len(self.messages) == 1 and not self.brings_context
        return not is_bare and " ".join(passage.text.split()) in self._flat_text

    @cached_property
    def _flat_text(self) -> str:
        # A list of documents formatted into a template shows their text as Python literals.
        text = " ".join(message["content"] for message in self.messages if message["role"] != "assistant")
        unescaped = text.replace("\\n", " ").replace("\\'", "'")
        return " ".join(f"{text} {unescaped}".split())

    def prompt(
        self, codec: Codec, passages: Sequence[Passage], note: str = "", is_enforced: bool = False
    ) -> Prompt:
        """`note` follows the question. `is_enforced` says that the reply is held to a grammar."""
        short = self.style == "short"
        shown = [passage.titled_text.strip() for passage in passages]
        # After the examples, a small model has forgotten what the system message asked.
        reminder = f"\n{self.instructions or _REMINDER}" if short else ""
        messages = [dict(message) for message in self.messages]
        asked = f"{self.text}\n\n{note}" if note else self.text
        messages[self._turn]["content"] = _ask(shown, asked) + reminder if shown or short else asked

        system = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
        system += [
            text for text in (_SHORT if short else _FULL if shown else None, self.instructions) if text
        ]
        # Thinking would use up a short answer, and has no place in JSON.
        variables: dict[str, Any] = {"enable_thinking": False} if short or is_enforced else {}
        if self.tools or any(message["role"] == "tool" or "tool_calls" in message for message in messages):
            if not dialect_of(codec).takes_parallel_calls:
                messages = one_call_a_turn(messages)
            if not dialect_of(codec).is_native:
                messages = as_plain_turns(messages)
                system += [describe_tools(self.tools)] if self.tools else []
            elif self.tools:
                variables["tools"] = [{"type": "function", "function": tool} for tool in self.tools]
        if self.schema is not None:
            system.append(_JSON.format(json.dumps(self.schema, ensure_ascii=False)))
        opening: list[Message] = [{"role": "system", "content": "\n\n".join(system)}] if system else []
        for context, question, answer in _SHORT_EXAMPLES if short else ():
            example = _ask([context] if shown else [], f"{question}\n{_REMINDER}")
            opening.append({"role": "user", "content": example})
            opening.append({"role": "assistant", "content": answer})
        encoded = codec.encode_chat([*opening, *messages], **variables)

        def locate(text: str, before: int) -> tuple[int, int]:
            text = codec.defuse(text).strip()
            start = encoded.text.rfind(text, 0, before)
            return (start, start + len(text)) if start >= 0 else (before, before)

        asked_start = locate(asked, len(encoded.text))[0]
        ranges = [(asked_start, asked_start + len(codec.defuse(self.text).strip()))]
        for text in reversed(shown):
            ranges.insert(0, locate(text, ranges[0][0]))
        return Prompt(encoded, ranges[:-1], ranges[-1], locate("\n\n".join(system), ranges[0][0]))


def _refers_back(question: str) -> bool:
    words = [word.text.lower() for word in find_words(question)]
    if not _BACK_REFERENCES.isdisjoint(words):
        return True
    if not proper_names(question):
        return len(words) < 4 or not _POINTING.isdisjoint(words)
    return len(words) < 3 or (len(words) == 3 and (words[0] == "and" or words[1] == "about"))


def _ask(passages: Sequence[str], question: str) -> str:
    return "\n\n".join([*passages, f"Question: {question}"])


def _question_in(text: str) -> str:
    text = text.strip()
    if labelled := _LABELLED_QUESTION.findall(text):
        questions = [line for label, line in labelled if label.lower() in ("question", "query")]
        return (questions or [labelled[-1][1]])[-1].strip()[-_MAX_QUERY_CHARS:]
    if len(text) <= _MAX_QUERY_CHARS:
        return text
    asking = [line.strip() for line in text.splitlines() if line.rstrip().endswith(("?", "？"))]
    return (asking[-1] if asking else text)[-_MAX_QUERY_CHARS:]


def _parse(question: Any) -> list[dict[str, Any]]:
    if isinstance(question, str):
        question = [{"role": "user", "content": question}]
    if not isinstance(question, list | tuple) or not all(isinstance(item, Mapping) for item in question):
        raise PoragError(
            'A question is a string, or a list of messages such as {"role": "user", "content": "Hi"}.'
        )
    if not question:
        raise PoragError("The question is empty.")
    messages = []
    for message in question:
        if message.get("role") not in ROLES:
            raise unknown("message role", message.get("role"), ROLES)
        separator = "\n" * (message["role"] == "tool")  # A tool's parts are items, not pieces of one text.
        messages.append({**message, "content": _text_of(message.get("content"), separator)})
        if calls := messages[-1].pop("tool_calls", None):
            messages[-1]["tool_calls"] = parse_past_calls(calls)
    if sum(len(message["content"]) for message in messages) > MAX_QUESTION_CHARS:
        raise PoragError(f"The prompt is longer than the limit of {MAX_QUESTION_CHARS:,} characters.")
    return messages


def _text_of(content: Any, separator: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        texts = [block.get("text") if isinstance(block, Mapping) else block for block in content]
        if all(isinstance(text, str) for text in texts):
            return separator.join(texts)  # type: ignore[arg-type]
    raise PoragError("A message's content must be text, or a list of text blocks.")
