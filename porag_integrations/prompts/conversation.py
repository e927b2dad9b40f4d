"""What the caller asked, and what to search for."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ..errors import PoragError, unknown
from ..results import Passage
from ..text.codec import Message
from ..text.words import find_names, sentence_ranges
from .intent import MAX_QUERY_CHARS, asks_to_rework, is_small_talk, question_in, refers_back
from .tools import Tool, parse_past_calls

Question = str | Sequence[Message]

ROLES = ("system", "user", "assistant", "tool")
MAX_QUESTION_CHARS = 4_000_000
_MAX_BARE_SYSTEM_CHARS = 300  # A longer system message may hold facts, not only instructions.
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
        thinks: bool = False,
    ) -> None:
        self.messages = _parse(question)
        self.is_chat = not isinstance(question, str)
        self.style, self.thinks = style, thinks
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
        return question_in(self.text)

    @cached_property
    def query(self) -> str:
        """What to search for: the question, with what it refers back to."""
        parts, turn = [self.question], self.turn
        for place in reversed(self._earlier_turns[-_MAX_TURNS_BACK:]):
            if not refers_back(parts[0]):
                break
            names = find_names(self.messages[turn - 1]["content"][:MAX_QUERY_CHARS])
            parts[:0] = [question_in(self.messages[place]["content"]), *(name.text for name in names[:3])]
            turn = place
        if self.is_rework:
            parts.pop()
        return " ".join(dict.fromkeys(parts))

    @cached_property
    def _earlier_turns(self) -> list[int]:
        earlier = enumerate(self.messages[: self.turn])
        return [place for place, m in earlier if m["role"] == "user" and not is_small_talk(m["content"])]

    @property
    def history(self) -> str:
        """The question before this one, and the start of its answer."""
        if not self._earlier_turns:
            return ""
        messages = self.messages[self._earlier_turns[-1] : self.turn]
        return " ".join(question_in(message["content"][:MAX_QUERY_CHARS]) for message in messages)

    @property
    def is_small_talk(self) -> bool:
        return is_small_talk(self.text)

    @property
    def is_rework(self) -> bool:
        """Whether it asks for the last answer in another form."""
        return bool(self._earlier_turns) and asks_to_rework(self.question)

    @property
    def has_format(self) -> bool:
        """Whether the reply may be a call or JSON, which a refusal in plain words would break."""
        return bool(self.tools) or self.schema is not None

    @property
    def brings_context(self) -> bool:
        """Whether the caller supplied material beside the question, so that it may be answerable as it is."""
        for message in self.messages:
            is_long_system = message["role"] == "system" and len(message["content"]) > _MAX_BARE_SYSTEM_CHARS
            if is_long_system or message["role"] == "tool":
                return True
        return (
            self.has_format or "\n\n" in self.text.strip() or len(self.text.strip()) > len(self.question) + 20
        )

    @cached_property
    def own_passages(self) -> list[Passage]:
        """What the caller has told the model, as passages for the checker. Questions tell nothing."""
        passages = []
        for place, message in enumerate(self.messages):
            text = message["content"]
            if message["role"] == "assistant" or (place == self.turn and not self.brings_context):
                continue
            if (
                message["role"] == "system"
                and len(text) <= _MAX_BARE_SYSTEM_CHARS
                and not self.brings_context
            ):
                continue
            # Blanked, not cut out, so that a quote's offsets are those of the message.
            for start, end in sentence_ranges(text):
                if text[end - 1] in "?？":
                    text = text[:start] + " " * (end - start) + text[end:]
            if text.strip():
                passages.append(Passage(f"message {place + 1}", text))
        return passages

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
