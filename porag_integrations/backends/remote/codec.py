"""Text and tokens without the model's tokenizer, which only the server has.

A token is any piece of text, and its number is that text's bytes. A reply's pieces are the server's own. A
prompt is cut by a rule, so its length is an estimate, and rather too high than too low.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...text.codec import Codec, Encoded, Message

_PIECE = re.compile(r" ?[A-Za-z]{1,6}| ?\S|\s+")
# How the common chat templates spell their control tokens.
_CONTROL = re.compile(r"(?=<[|｜]|</?s>|<(?:start|end)_of_turn>|\[/?INST\])(.)")


def token_of(piece: str) -> int:
    return int.from_bytes(b"\x01" + piece.encode(errors="replace"))  # The 1 keeps a leading zero byte.


@dataclass(frozen=True)
class Chat(Encoded):
    """`text` only stands in for the prompt. The server applies its own template to `messages`."""

    messages: list[dict[str, str]]
    is_thinking: bool | None


class PieceCodec(Codec):
    def __init__(self) -> None:
        self._control = _CONTROL

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(token.to_bytes(token.bit_length() // 8 + 1)[1:].decode() for token in tokens)

    def encode_chat(self, messages: Sequence[Message], **variables: Any) -> Chat:
        safe = [{"role": message["role"], "content": self.defuse(message["content"])} for message in messages]
        plain = self._encode("".join(f"<{m['role']}>\n{m['content']}\n" for m in safe) + "<assistant>\n")
        return Chat(plain.text, plain.tokens, plain.offsets, safe, variables.get("enable_thinking"))

    def _encode(self, text: str, add_special_tokens: bool = False) -> Encoded:
        pieces = list(_PIECE.finditer(text))
        return Encoded(text, [token_of(piece[0]) for piece in pieces], [piece.span() for piece in pieces])
