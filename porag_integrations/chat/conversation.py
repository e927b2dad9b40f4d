"""What the caller asked, and what to search for."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ..errors import PoragError, unknown
from ..results import Passage
from ..text.codec import Message
from ..text.words import find_names, find_words, proper_names
from .tools import Tool, parse_past_calls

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


class Conversation:
    def __init__(
        self,
        question: Question,
        style: str = "full",
        instructions: str | None = None,
        tools: Sequence[Tool] = (),
        schema: Mapping[str, Any] | None = None,
        is_enforced: bool = False,  # Whether the reply is held to a grammar.
    ) -> None:
        self.messages = _parse(question)
        self.style = style
        self.instructions = instructions
        self.tools, self.schema, self.is_enforced = tools, schema, is_enforced
        asked = [index for index, message in enumerate(self.messages) if message["role"] == "user"]
        if not asked:
            raise PoragError("The messages hold no user message.")
        self.turn = asked[-1]
        self.text: str = self.messages[self.turn]["content"]
        if not self.text.strip():
            raise PoragError("The question is empty.")

    @cached_property
    def question(self) -> str:
        """The latest question itself, out of whatever template surrounds it."""
        return _question_in(self.text)

    @cached_property
    def query(self) -> str:
        """What to search for: the question, with what it refers back to."""
        parts, turn = [self.question], self.turn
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
        others = (message for index, message in enumerate(self.messages) if index != self.turn)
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


def _refers_back(question: str) -> bool:
    words = [word.text.lower() for word in find_words(question)]
    if not _BACK_REFERENCES.isdisjoint(words):
        return True
    if not proper_names(question):
        return len(words) < 4 or not _POINTING.isdisjoint(words)
    return len(words) < 3 or (len(words) == 3 and (words[0] == "and" or words[1] == "about"))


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
        separator = "\n" if message["role"] == "tool" else ""  # A tool's parts are separate items.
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
