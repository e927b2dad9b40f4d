"""Matching a response with Gorilla's pool of API calls, by syntax tree.

The verdicts agree with the official scripts, oddities included, so that figures can be compared.
They rest on how tree-sitter recovers from broken code, which Python's own `ast` would simply refuse.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import MissingExtraError


def extract_call(response: str) -> str | None:
    """The code after the first `api_call` marker, up to the last bracket before the next field."""
    parts = response.split("api_call")
    if len(parts) == 1:
        return None
    field = parts[1].split("api_provider")[0]
    return field[max(field.find(":"), 0) + 2 : field.rfind(")") + 1 or -1]


def _text(node: Any) -> str:
    return node.text.decode(errors="replace")


def _arguments(call: Any) -> list[tuple[str, str]]:
    """The whole text and the value of each argument of a call node."""
    return [
        (_text(node), _text(node.child_by_field_name("value") or node))
        for node in call.children[1].children
        if _text(node) not in ("(", ")", ",")
    ]


def _unquoted(value: str) -> str:
    return value.strip("\\'\"")


@dataclass(frozen=True)
class _Signature:
    function: str
    required: tuple[str, ...]


class CallMatcher:
    def __init__(self, pool: Sequence[str], hub: str) -> None:
        try:
            import tree_sitter
            import tree_sitter_python
        except ImportError as error:
            raise MissingExtraError("Scoring Gorilla", "eval") from error
        self._parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_python.language()))
        self._hub = hub
        self._pool = [self._signature(call) for call in pool]

    def _branches(self, code: str) -> list[Any]:
        """The root and every node that has children: parents first, and later siblings before earlier."""
        found, waiting = [], [self._parser.parse(code.encode(errors="replace")).root_node]
        while waiting:
            found.append(node := waiting.pop())
            # Newer grammars give a string's contents nodes of their own, which the official one lacks.
            if node.type != "string":
                waiting.extend(child for child in node.children if child.child_count)
        return found

    def _required(self, call: Any) -> tuple[str, ...]:
        """What identifies a call. Each hub's script has a rule of its own."""
        arguments = _arguments(call)
        if self._hub == "torchhub":
            return tuple(value for text, value in arguments if "repo_or_dir" in text or "model" in text)
        if self._hub == "tensorflowhub":
            return tuple(value if re.search("model ?=", text) else text for text, value in arguments)
        return tuple(value for _, value in arguments)

    def _signature(self, code: str) -> _Signature | None:
        """A pool row can be matched only if it starts with a call, and not, say, with an assignment."""
        calls = (node for node in self._branches(code) if node.type == "call" and node.start_byte == 0)
        call = next(calls, None)
        return None if call is None else _Signature(_text(call.children[0]), self._required(call))

    def first_match(self, code: str) -> int | None:
        """The place of the first pool call whose required values all occur in the code's call."""
        branches = self._branches(code)
        by_head = {_text(node.children[0]): _text(node) for node in reversed(branches) if node.child_count}
        # Where the function is not called, the official scripts search the last branch that they visited.
        last = _text(branches[-1])
        for place, signature in enumerate(self._pool):
            if signature and signature.required:
                call = by_head.get(signature.function, last)
                if all(value.strip("'") in call for value in signature.required):
                    return place
        return None

    def _calls(self, code: str) -> list[Any]:
        # Published responses are JSON inside JSON, with their quotes escaped and the call itself quoted.
        plain = re.sub(r"\\+(['\"])", r"\1", code).lstrip("'\" ")
        return [node for node in self._branches(plain) if node.type == "call"]

    def same_api(self, code: str, gold: str) -> bool:
        """Whether the code calls the gold function with exactly the gold call's required strings."""
        # In load(...).to("cuda"), the inner call names the API.
        wanted = min(self._calls(gold), key=lambda node: (node.start_byte, node.end_byte), default=None)
        if wanted is None:  # A few gold calls are shell commands.
            return "".join(gold.split()) in "".join(code.split())
        names = {_unquoted(value) for value in self._required(wanted) if value.startswith(("'", '"'))}
        return any(
            f".{_text(call.children[0])}".endswith(f".{_text(wanted.children[0])}")
            and names <= {_unquoted(value) for _, value in _arguments(call)}
            for call in self._calls(code)
        )
