"""Between text and tokens: chat templates, thread safety, and output that can be streamed."""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from ..errors import PoragError
from .roles import Message, alternating
from .thinking import answer_start, opens_thinking

NO_THINKING_SWITCH = "This model has no switch for thinking, so thinking=True changed nothing."
# For templates that print the date. With today's, seeded runs, caches and adapters would go stale overnight.
_PROMPT_DATE = datetime(2026, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(?P<pattern>.*?)\1\s*\)""")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Encoded:
    text: str
    tokens: list[int]
    offsets: list[tuple[int, int]]  # Each token's characters in `text`.
    warning: str = field(default="", kw_only=True)  # What the template could not do as asked.


class Codec:
    """A tokenizer that threads can share, and in which users' text can never become a control token."""

    def __init__(self, tokenizer: Any) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise PoragError(
                "The tokenizer must be a fast one (from a tokenizer.json), which reports offsets."
            )
        self.tokenizer = tokenizer
        self._lock = threading.Lock()
        added = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        controls = sorted({text for text in [*added, *tokenizer.all_special_tokens] if len(text) > 1})
        self._control = re.compile(f"(?=(?:{'|'.join(map(re.escape, controls))}))(.)") if controls else None

    def defuse(self, text: str) -> str:
        """Break up spellings of control tokens with a zero-width space, and mend lone surrogates."""
        text = _SURROGATE.sub("\ufffd", text)
        return self._control.sub("\\1\u200b", text) if self._control else text

    def _defused(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._defused(key): self._defused(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._defused(item) for item in value]
        return self.defuse(value) if isinstance(value, str) else value

    def encode(self, text: str) -> list[int]:
        return self._encode(self.defuse(text), add_special_tokens=False).tokens

    def decode(self, tokens: Sequence[int]) -> str:
        with self._lock:
            return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def encode_chat(self, messages: Sequence[Message], **variables: Any) -> Encoded:
        """The model's own template with its generation prompt. Without a template, the plain text."""
        safe, variables = self._defused(messages), self._defused(variables)
        if not self.tokenizer.chat_template:
            return self._encode(_plain_chat(safe), add_special_tokens=True)
        text = self._render(safe, variables)
        encoded = self._encode(text, add_special_tokens=False)
        is_asked = variables.get("enable_thinking") and not opens_thinking(text)
        if is_asked and text == self._render(safe, {**variables, "enable_thinking": False}):
            return replace(encoded, warning=NO_THINKING_SWITCH)
        return encoded

    def _render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        """Some templates need roles that alternate, and some have no system role."""
        for form in (messages, alternating(messages), alternating(messages, has_system_role=False)):
            try:
                template = _with_fixed_date(self.tokenizer.get_chat_template(tools=variables.get("tools")))
                return self.tokenizer.apply_chat_template(
                    form, chat_template=template, tokenize=False, add_generation_prompt=True, **variables
                )
            except Exception as error:  # Templates raise what they like.
                refusal = error
        raise PoragError(f"The model's chat template refuses these messages: {refusal}") from refusal

    @cached_property
    def takes_documents(self) -> bool:
        """Whether the template has a place for passages, in which the model was trained to read them."""
        try:
            probe = self.encode_chat(
                [{"role": "user", "content": "?"}], documents=[{"doc_id": 1, "text": "probe-text"}]
            )
        except PoragError:
            return False
        return "probe-text" in probe.text

    def _encode(self, text: str, add_special_tokens: bool) -> Encoded:
        with self._lock:
            found = self.tokenizer(
                text, add_special_tokens=add_special_tokens, return_offsets_mapping=True, verbose=False
            )
        return Encoded(text, found["input_ids"], found["offset_mapping"])


def _with_fixed_date(template: str) -> str:
    """In the template's source, since transformers lets no function in as a variable."""
    return _TODAY.sub(lambda call: repr(_PROMPT_DATE.strftime(call["pattern"])), template)


def _plain_chat(messages: Sequence[Message]) -> str:
    if len(messages) == 1:
        return messages[0]["content"]
    turns = [f"{message['role'].capitalize()}: {message['content']}" for message in messages]
    return "\n\n".join([*turns, "Assistant:"])


class Transcript:
    """Text that grows a token at a time, in whole characters, and ends at the answer's first stop string."""

    def __init__(
        self, codec: Codec, stops: Sequence[str] = (), first_stop_char: int = 0, trims: bool = False
    ) -> None:
        self._trims = trims  # Drop blanks at the start, so that a line break there is no stop.
        self.text = ""
        self.ends: list[int] = []  # The length of the text after each token.
        self.stopped = False
        self._codec = codec
        self._stops = stops
        self._first_stop_char = first_stop_char
        self._window: list[int] = []  # Decoders treat a first token specially, so old ones lead the new.
        self._num_written = 0
        self._starts_thinking = False

    def follow(self, prompt: str) -> None:
        """The prompt may end inside a thought. Text that we open ourselves is no thinking, even there."""
        self._starts_thinking = opens_thinking(prompt) and not self._first_stop_char

    def push(self, token: int) -> None:
        self._window.append(token)
        self._write(final=False)
        self.ends.append(len(self.text))

    def flush(self) -> None:
        """No more tokens will come: write out an unfinished character as the tokenizer would."""
        if not self.stopped and len(self._window) > self._num_written:
            self._write(final=True)
            self.ends[-1] = len(self.text)

    def settled(self, text: str) -> str:
        """`text` without an ending that may yet become a stop string."""
        held = (n for stop in self._stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
        return text[: len(text) - max(held, default=0)]

    def _write(self, final: bool) -> None:
        old = self._codec.decode(self._window[: self._num_written])
        new = self._codec.decode(self._window)
        if len(new) <= len(old) or (new.endswith("\ufffd") and not final):
            return
        self._window = self._window[self._num_written :]
        self._num_written = len(self._window)
        text = self.text + new[len(old) :]
        text = text.lstrip() if self._trims else text
        first = max(self._first_stop_char, answer_start(text, self._starts_thinking))
        starts = [text.find(stop, max(first, len(self.text) - len(stop))) for stop in self._stops]
        if found := [start for start in starts if start >= 0]:
            text, self.stopped = text[: min(found)], True
        self.text = text  # Assigned once: a stream reads it from another thread.
