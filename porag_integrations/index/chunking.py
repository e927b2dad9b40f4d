"""Cutting text into passages that fit the embedder together with their title."""

from typing import Any

from semantic_text_splitter import TextSplitter

from .embedding import GuardedEmbedder

# For embedders whose tokenizer we cannot see.
_CHARACTERS_PER_TOKEN = 4
# Building a splitter copies the tokenizer, so titles of similar length share one.
_CAPACITY_STEP = 16


class Chunker:
    def __init__(self, embedder: GuardedEmbedder, chunk_tokens: int) -> None:
        self.chunk_tokens = chunk_tokens
        self._embedder = embedder
        self._splitters: dict[tuple[Any, int], TextSplitter] = {}

    def _size(self, text: str) -> int:
        if tokenizer := self._embedder.current().tokenizer:
            return len(tokenizer.encode(text, add_special_tokens=False))
        return -(-len(text) // _CHARACTERS_PER_TOKEN)

    def _budget(self) -> int:
        return min(self.chunk_tokens, self._embedder.current().max_tokens or self.chunk_tokens)

    def shortened(self, title: str) -> str:
        """A title may take half of a passage."""
        title = title[: 16 * self._budget()]
        while len(title) > 1 and self._size(f"{title}: ") > self._budget() // 2:
            title = title[: len(title) * 4 // 5].rstrip()
        return title

    def split(self, text: str, title: str | None) -> list[tuple[int, str]]:
        """(offset, piece) pairs, cut at the largest boundary that fits: paragraph, sentence, word."""
        budget = self._budget()
        room = max(budget - self._size(f"{title}: "), budget // 2, 1) if title else budget
        stripped = text.strip()
        if len(stripped) <= 16 * room and self._size(stripped) <= room:
            return [(len(text) - len(text.lstrip()), stripped)] if stripped else []
        if room > 4 * _CAPACITY_STEP:
            room -= room % _CAPACITY_STEP
        tokenizer = self._embedder.current().tokenizer
        if (tokenizer, room) not in self._splitters:
            self._splitters[tokenizer, room] = (
                TextSplitter.from_huggingface_tokenizer(tokenizer, room)
                if tokenizer
                else TextSplitter(room * _CHARACTERS_PER_TOKEN)
            )
        return self._splitters[tokenizer, room].chunk_indices(text)
