"""How many tokens a prompt has, by the server's own count wherever an estimate could be wrong enough."""

import hashlib
from contextlib import suppress

from ...errors import BackendError, ContextFullError
from .codec import estimate_tokens
from .connection import Json
from .probe import QUESTION, glance, ollama_chat
from .server import Server

_TURN_TOKENS = 8  # What a template adds to a message.
_PREAMBLE_TOKENS = 256  # A template may bring a system message of its own.
_REMEMBERED_PROMPTS = 256


class Counter:
    """It is used on the connection's loop alone."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._has_tokenizer = False
        self._known: dict[bytes, int] = {}

    async def find_tokenizer(self) -> None:
        if self._server.kind in ("vllm", "llamacpp"):
            with suppress(BackendError, KeyError, TypeError):
                self._has_tokenizer = await self._tokenize(self._server.chat(QUESTION)) > 0

    async def count(self, chat: Json, reserve: int) -> int:
        """Whether `reserve` more tokens fit the context is never left to an estimate."""
        texts = [message["content"] for message in chat["messages"]]
        added = _TURN_TOKENS * len(texts)
        estimate = sum(map(estimate_tokens, texts)) + added
        most = sum(len(text.encode()) for text in texts) + added + _PREAMBLE_TOKENS  # A token holds a byte.
        if not self._has_tokenizer and most + reserve <= self._server.context_length:
            return estimate
        key = hashlib.sha256(repr(chat).encode()).digest()
        if key not in self._known:
            found = await (self._tokenize(chat) if self._has_tokenizer else self._read(chat, estimate))
            if len(self._known) >= _REMEMBERED_PROMPTS:
                self._known.clear()
            self._known[key] = found
        return self._known[key]

    async def _tokenize(self, chat: Json) -> int:
        native = self._server.connection.native
        if self._server.kind == "vllm":
            return (await native("/tokenize", chat))["count"]
        prompt = (await native("/apply-template", chat))["prompt"]
        return len((await native("/tokenize", {"content": prompt, "add_special": True}))["tokens"])

    async def _read(self, chat: Json, estimate: int) -> int:
        """By a reply of one token. The server keeps what it has read, so the real request starts at once."""
        try:
            num_read = await self._num_read(chat)
            check_whole(self._server, chat, num_read)
        except ContextFullError:
            return max(estimate, self._server.context_length)
        return num_read or estimate

    async def _num_read(self, chat: Json) -> int:
        if self._server.kind == "ollama":  # On OpenAI's route it drops old messages, and says nothing.
            with suppress(BackendError):
                reply = await self._server.connection.native("/api/chat", ollama_chat(chat, truncate=False))
                return reply.get("prompt_eval_count", 0)
        found = await glance(self._server, chat)
        if not (found.content or found.is_cut or found.num_prompt_tokens):
            raise empty_reply()
        return found.num_prompt_tokens


def check_whole(server: Server, chat: Json, num_read: int) -> None:
    """Some servers cut a long prompt without a word. No tokenizer makes fewer tokens than there are words."""
    num_words = sum(len(message["content"].split()) for message in chat["messages"])
    if 0 < num_read < num_words or num_read >= server.context_length:
        raise ContextFullError(
            f"The server read {num_read:,} tokens of a prompt of {num_words:,} words, so it has cut it. Give "
            "the server a longer context (OLLAMA_CONTEXT_LENGTH for Ollama), or name it with context_length."
        )


def empty_reply() -> ContextFullError:
    return ContextFullError(
        "The server read nothing and wrote nothing, as LM Studio does when a prompt does not fit its "
        "context. Give the server a longer context, or name it with context_length."
    )
