"""Text and tokens without the model's tokenizer, which only the server has.

A token is any piece of text, and its number is that text's bytes. A reply's pieces are the server's own. A
prompt is cut into as many pieces as the server counts tokens in it. Other text is cut by a rule.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ...text.codec import Codec, Encoded, Message

_PIECE = re.compile(r" ?[A-Za-z]{1,6}| ?\S|\s+")
# How the common chat templates spell their control tokens.
_CONTROL = re.compile(r"(?=<[|｜]|</?s>|<(?:start|end)_of_turn>|\[/?INST\])(.)")


def token_of(piece: str) -> int:
    return int.from_bytes(b"\x01" + piece.encode(errors="replace"))  # The 1 keeps a leading zero byte.


def text_of(tokens: Sequence[int]) -> str:
    return "".join(token.to_bytes(token.bit_length() // 8 + 1)[1:].decode() for token in tokens)


def estimate_tokens(text: str) -> int:
    """Between half and three times the true count, depending on the language."""
    return len(_PIECE.findall(text))


@dataclass(frozen=True)
class Chat(Encoded):
    """`text` only stands in for the prompt. The server applies its own template to `messages`."""

    messages: list[Message]
    thinks: bool


class PieceCodec(Codec):
    """`count(messages, thinks)` gives a prompt's length in tokens."""

    def __init__(self, count: Callable[[list[Message], bool], int]) -> None:
        self._control, self._count = _CONTROL, count

    def decode(self, tokens: Sequence[int]) -> str:
        return text_of(tokens)

    def encode_chat(self, messages: Sequence[Message], **variables: Any) -> Chat:
        safe: list[Message] = [{"role": m["role"], "content": self.defuse(m["content"])} for m in messages]
        text = "".join(f"<{m['role']}>\n{m['content']}\n" for m in safe) + "<assistant>\n"
        thinks = bool(variables.get("enable_thinking"))
        num_tokens = self._count(safe, thinks)
        offsets = list(pairwise(len(text) * place // num_tokens for place in range(num_tokens + 1)))
        return Chat(text, [token_of(text[start:end]) for start, end in offsets], offsets, safe, thinks)

    def _encode(self, text: str, add_special_tokens: bool = False) -> Encoded:
        pieces = list(_PIECE.finditer(text))
        return Encoded(text, [token_of(piece[0]) for piece in pieces], [piece.span() for piece in pieces])
