"""A reply's thinking, its text and its tool calls, told apart while it is still being written."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from ..results import Event, Token, ToolCall
from ..text.thinking import THINK, THOUGHT, before_partial
from ..text.thinking import opens_thinking as opens_thinking
from .tools import OPEN, read_calls

END_OF_THINKING = f"\n{THOUGHT}\n\n"


@dataclass(frozen=True)
class Parts:
    thinking: str
    text: str
    start: int  # Where `text` stands in the reply.
    calls: list[ToolCall] = field(default_factory=list)

    def within_text(self, tokens: Iterable[Token]) -> list[Token]:
        """The reply's tokens, as places in `text`."""
        moved = (
            Token(max(t.start - self.start, 0), min(t.end - self.start, len(self.text)), t.probability)
            for t in tokens
        )
        return [token for token in moved if token.start < token.end]


@dataclass(frozen=True)
class Reader:
    tools: Collection[str] = ()
    starts_thinking: bool = False

    def is_thinking(self, reply: str) -> bool:
        return (self.starts_thinking or reply.lstrip().startswith(THINK)) and THOUGHT not in reply

    def read(self, reply: str, is_whole: bool = True) -> Parts:
        """Of an unfinished reply, only what no later text can change."""
        thinking, text = "", reply
        if not is_whole and THINK.startswith(reply.lstrip()):
            return Parts("", "", 0)
        if self.starts_thinking or reply.lstrip().startswith(THINK):
            thinking, closed, text = reply.lstrip().removeprefix(THINK).partition(THOUGHT)
            thinking = thinking if closed or is_whole else before_partial(thinking, THOUGHT)
            thinking, text = thinking.strip(), text.lstrip()
        start = len(reply) - len(text)
        if not self.tools:
            return Parts(thinking, text, start)
        if is_whole:
            text, calls = read_calls(text, self.tools)
            return Parts(thinking, text, start, calls)
        may_be_call = text.lstrip().startswith(("{", "["))
        settled = "" if may_be_call else before_partial(text.partition(OPEN)[0], OPEN).rstrip()
        return Parts(thinking, settled, start)


class PartStream:
    """Turns the pieces of a reply into "thinking" and "text" events."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._reply, self._shown = reader, "", Parts("", "", 0)
        self._thought = ""

    def think(self, thought: str) -> Iterator[Event]:
        """What is new in a generation's `thought`, which a server keeps apart from the reply."""
        if thought.startswith(self._thought) and (new := thought[len(self._thought) :]):
            self._thought = thought
            yield Event("thinking", new)

    def feed(self, piece: str) -> Iterator[Event]:
        self._reply += piece
        return self.show(self._reader.read(self._reply, is_whole=False))

    def draft(self, reply: str) -> Iterator[Event]:
        """All that follows the text shown, which may yet be taken back."""
        if pending := self._reader.read(reply, is_whole=False).text[len(self._shown.text) :]:
            yield Event("draft", pending)

    def show(self, parts: Parts) -> Iterator[Event]:
        shown, self._shown = self._shown, parts
        if new := parts.thinking[len(shown.thinking) :]:
            yield Event("thinking", new)
        if new := parts.text[len(shown.text) :]:
            yield Event("text", new)
