"""Constrained decoding: only tokens that keep the output valid under a JSON schema can be chosen."""

import json
import threading
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from ..errors import PoragError

# One way to write each value: with free whitespace, a small model can pad forever.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NESTING = ("items", "prefixItems", "anyOf", "oneOf", "additionalProperties")


class Grammars:
    """Compiles schemas for one tokenizer, which takes llguidance about a second to read the first time."""

    def __init__(self, tokenizer: Any, end_tokens: Collection[int | None]) -> None:
        self._tokenizer = tokenizer
        self._end_tokens = sorted(token for token in end_tokens if token is not None)
        self._vocabulary: Any = None
        self._lock = threading.Lock()

    def compile(self, schema: Mapping[str, Any]) -> "Grammar":
        from llguidance import LLMatcher, hf

        with self._lock:
            if self._vocabulary is None:
                self._vocabulary = hf.from_tokenizer(self._tokenizer, eos_token=self._end_tokens)
        schema = {key: value for key, value in schema.items() if key != "x-guidance"}
        schema = schema if '"allOf"' in json.dumps(schema) else _closed(schema)
        try:
            grammar = LLMatcher.grammar_from_json_schema(schema, {"coerce_one_of": True}, _LAYOUT)
        except ValueError as error:
            raise _refusal(str(error)) from None
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise _refusal(matcher.get_error())
        return Grammar(matcher)


class Grammar:
    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    def start(self, num_free: int = 0) -> "Constraint":
        """For one sequence, whose first `num_free` tokens stand outside the grammar."""
        return Constraint(self._matcher.deep_copy(), num_free)


class Constraint:
    def __init__(self, matcher: Any, num_free: int) -> None:
        self._matcher, self._num_seen = matcher, num_free

    def __call__(self, logits: Tensor, output: list[int]) -> Tensor:
        self._matcher.consume_tokens(output[self._num_seen :])
        self._num_seen = len(output)
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        if self._matcher.is_error():
            raise _refusal(self._matcher.get_error())
        # A model's vocabulary is often padded beyond its tokenizer's.
        allowed = torch.nn.functional.pad(allowed, (0, len(logits) - len(allowed)))
        return logits.masked_fill(allowed.to(logits.device) == 0, -torch.inf)


def _closed(schema: Any) -> Any:
    """No keys beyond those declared, unless the schema asks: a small model would add them forever."""
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    declared, required = schema.get("properties"), schema.get("required", [])
    if declared is not None and schema.keys() & {
        "anyOf",
        "oneOf",
        "$ref",
        "patternProperties",
        "minProperties",
    }:
        return schema  # Its keys are declared in several places.
    closed = schema | {key: _closed(schema[key]) for key in _NESTING if key in schema}
    for key in ("properties", "$defs", "definitions"):
        if isinstance(schema.get(key), dict):
            closed[key] = {name: _closed(value) for name, value in schema[key].items()}
    if (
        isinstance(declared, dict)
        and isinstance(required, list)
        and all(str(n) in declared for n in required)
    ):
        closed.setdefault("additionalProperties", False)
    return closed


def _refusal(reason: str) -> PoragError:
    first_line = reason.strip().partition("\n")[0]
    return PoragError(f"The JSON schema cannot be enforced: {first_line}")
