"""Without its files, transformers builds a tokenizer of special tokens alone, and raises nothing."""

from typing import Any


def check_vocabulary(tokenizer: Any) -> None:
    """Raises what a missing file would. Anything but a transformers tokenizer passes."""
    special = getattr(tokenizer, "all_special_tokens", None)
    if special is not None and set(tokenizer.get_vocab()) <= {*special, "▁"}:
        raise OSError("its tokenizer's files are missing")
