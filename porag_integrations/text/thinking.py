"""The tags that a reasoning model's thinking stands in."""

THINK, THOUGHT = "<think>", "</think>"


def opens_thinking(prompt: str) -> bool:
    """Some templates write the opening tag themselves."""
    return prompt[-32:].rstrip().endswith(THINK)


def answer_start(reply: str, starts_thinking: bool) -> int:
    """Where the answer begins, after any thinking and the blanks that follow it. Until then, the end."""
    if not starts_thinking and not reply.lstrip().startswith(THINK):
        return 0
    return len(reply) - len(reply.partition(THOUGHT)[2].lstrip())


def before_partial(text: str, tag: str) -> str:
    """`text` without an ending that may yet become the tag."""
    return text[: len(text) - max((n for n in range(1, len(tag)) if text.endswith(tag[:n])), default=0)]
