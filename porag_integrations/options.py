"""The options of `Porag` and of each call: one list, one validation, for every entry point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from .atlas import RETRIEVALS, Adaptive, Once
from .chat.conversation import Prompt
from .chat.tools import Tool, forced_tools, parse_tools
from .checks import check_choice, check_json, check_number, resolve
from .critic.retention import EVICTIONS, MIN_BUDGET, Retention
from .engine.drafts import Drafter
from .engine.lookahead import Lookahead
from .engine.lookup import Lookup
from .engine.sequence import Eviction
from .errors import PoragError, unknown
from .results import Searcher
from .scalers import SCALERS, Scaler
from .scalers.solver import MAX_SAMPLES
from .search.foreign import as_searcher

SPECULATIONS: dict[str, Drafter | None] = {
    "auto": Lookup(max_tokens=15, adaptive=True),
    "none": None,
    "lookup": Lookup(),
    "lookahead": Lookahead(),
}
SAMPLING_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "no_repeat_ngram_size")
_DEFAULT_ANSWER_TOKENS = {"full": 256, "short": 24}
_MAX_STOPS, _MAX_STOP_CHARS = 64, 1000
# name: (lowest, highest, whole)
_RANGES: dict[str, tuple[float, float, bool]] = {
    "max_passages": (1, 200, True),
    "min_relevance": (0, 1, False),
    "trigger_threshold": (0.001, 1000, False),
    "kv_budget": (MIN_BUDGET, 10**9, True),
    "kv_compression": (0, 0.99, False),
    "samples": (1, MAX_SAMPLES, True),
    "token_budget": (1, 10**9, True),
    "time_limit": (0.001, 10**7, False),
    "temperature": (0, 100, False),
    "max_new_tokens": (1, 10**7, True),
    "top_p": (0, 1, False),
    "top_k": (0, 10**9, True),
    "min_p": (0, 1, False),
    "repetition_penalty": (0.001, 100, False),
    "no_repeat_ngram_size": (0, 1000, True),
    "seed": (-(2**63), 2**64, True),
}


@dataclass(frozen=True)
class Options:
    """docs/options.md describes each."""

    index: Searcher | None = None
    retrieval: str | Adaptive | Once | None = None
    max_passages: int = 6
    where: Mapping[str, Any] | None = None
    min_relevance: float = 1e-4
    answer_style: str = "full"
    instructions: str | None = None
    trigger_threshold: float | None = None
    kv_budget: int | None = None
    kv_compression: float | None = None
    eviction: str | Retention | None = None
    scaler: str | Scaler | None = None
    samples: int | None = None
    speculation: str | Drafter = "auto"
    token_budget: int | None = None
    time_limit: float | None = None
    temperature: float | None = None
    max_new_tokens: int | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    seed: int | None = None
    stop: str | Sequence[str] | None = None
    tools: Sequence[Mapping[str, Any]] | None = None
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    json_schema: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name, (low, high, whole) in _RANGES.items():
            optional = getattr(Options, name) is None
            check_number(name, getattr(self, name), low, high, whole=whole, optional=optional)
        object.__setattr__(self, "index", as_searcher(self.index))
        check_choice("answer_style", self.answer_style, _DEFAULT_ANSWER_TOKENS)
        if self.index is not None and not isinstance(self.index, Searcher):
            raise PoragError(
                f"index must be an Index or have its search method, not {type(self.index).__name__}."
            )
        if not isinstance(self.where, Mapping | None):
            raise PoragError('where must be a dict such as {"team": "a"}.')
        if not isinstance(self.instructions, str | None):
            raise PoragError("instructions must be a string.")
        _ = self.retrieval_policy, self.drafter, self.retention, self.scaler_policy, self.stops
        if not isinstance(self.tool_choice, str | None):
            raise PoragError('tool_choice must be "auto", "none", "required" or the name of a tool.')
        if not isinstance(self.parallel_tool_calls, bool | None):
            raise PoragError("parallel_tool_calls must be True or False.")
        if self.json_schema is not None:
            object.__setattr__(self, "json_schema", check_json("json_schema", self.json_schema))
        _ = self.forced_tools

    def updated(self, changes: Mapping[str, Any]) -> "Options":
        valid = [option.name for option in fields(self)]
        for name in changes:
            if name not in valid:
                raise unknown("option", name, valid)
        if not changes:
            return self
        new = replace(self, **changes)
        # Switching a feature off takes its inherited settings with it.
        idle = [name for name in new._idle() if name not in changes and name not in self._idle()]
        return new.updated(dict.fromkeys(idle))

    def check_complete(self) -> None:
        """Refuse what would be ignored. Defaults may be incomplete, since a call can supply the rest."""
        for message in self._idle().values():
            raise PoragError(message)
        if self.json_schema is not None and self.offered_tools:
            raise PoragError("json_schema leaves no way to call a tool: pass it or tools, not both.")
        if self.answer_style == "short" and (self.offered_tools or self.json_schema is not None):
            raise PoragError('answer_style="short" cannot be combined with tools or json_schema.')
        if self.no_repeat_ngram_size and (self.forced_tools or self.json_schema is not None):
            raise PoragError("JSON repeats itself, so no_repeat_ngram_size must be 0 when it is enforced.")

    def _idle(self) -> dict[str, str]:
        """The options that are set but could have no effect, each with the reason."""
        is_bounded = self.kv_budget is not None or self.kv_compression is not None or self.retention.pressure
        needs = {
            "retrieval": (
                self.index is not None or self.retrieval_policy is None,
                'Retrieval needs an index: pass index=, or retrieval="none".',
            ),
            "where": (
                self.index is not None or not self.where,
                "where filters an index, but there is none: pass index=.",
            ),
            "trigger_threshold": (
                isinstance(self.retrieval_policy, Adaptive),
                "trigger_threshold needs an index and an adaptive retrieval mode.",
            ),
            "samples": (
                self.scaler,
                'samples is the width of a scaler: pass one, such as scaler="self_consistency".',
            ),
            "tool_choice": (
                self.tools or self.tool_choice in ("auto", "none"),
                "tool_choice asks for a call, but there are no tools: pass tools=.",
            ),
            "eviction": (
                is_bounded,
                "eviction only chooses what to drop: pass kv_budget or kv_compression too.",
            ),
        }
        return {
            name: why for name, (met, why) in needs.items() if not met and getattr(self, name) is not None
        }

    @cached_property
    def retrieval_policy(self) -> Adaptive | Once | None:
        default = "none" if self.index is None else "atlas"
        policy = resolve(
            "retrieval", default if self.retrieval is None else self.retrieval, RETRIEVALS, Adaptive | Once
        )
        if isinstance(policy, Adaptive) and self.trigger_threshold is not None:
            return policy.scaled(self.trigger_threshold)
        return policy

    @cached_property
    def retention(self) -> Retention:
        return resolve("eviction", "critic" if self.eviction is None else self.eviction, EVICTIONS, Retention)

    @cached_property
    def drafter(self) -> Drafter | None:
        return resolve("speculation", self.speculation, SPECULATIONS, Drafter)

    @cached_property
    def scaler_policy(self) -> Scaler | None:
        return None if self.scaler is None else resolve("scaler", self.scaler, SCALERS, Scaler)

    @cached_property
    def offered_tools(self) -> list[Tool]:
        tools = parse_tools(self.tools)
        return [] if self.tool_choice == "none" else tools

    @cached_property
    def forced_tools(self) -> list[Tool]:
        return forced_tools(self.offered_tools, self.tool_choice)

    @cached_property
    def stops(self) -> tuple[str, ...]:
        stops = [self.stop] if isinstance(self.stop, str) else () if self.stop is None else self.stop
        is_list = isinstance(stops, list | tuple) and len(stops) <= _MAX_STOPS
        if not is_list or not all(
            isinstance(stop, str) and 0 < len(stop) <= _MAX_STOP_CHARS for stop in stops
        ):
            raise PoragError(
                f"stop must be up to {_MAX_STOPS} strings of 1 to {_MAX_STOP_CHARS:,} characters."
            )
        return (*stops, "\n") if self.answer_style == "short" else tuple(stops)

    @property
    def answer_tokens(self) -> int:
        return self.max_new_tokens or _DEFAULT_ANSWER_TOKENS[self.answer_style]

    def sampling_settings(self) -> dict[str, Any]:
        return {name: value for name in SAMPLING_OPTIONS if (value := getattr(self, name)) is not None}

    def plan_eviction(self, prompt: Prompt, lead: Sequence[int], num_fresh: int) -> Eviction | None:
        fresh = prompt.passage_ranges[len(prompt.passage_ranges) - num_fresh :]
        protected = [prompt.token_range(c) for c in (prompt.question_range, prompt.instruction_range, *fresh)]
        return self.retention.plan(
            [*prompt.encoded.tokens, *lead], self.kv_budget, self.kv_compression, protected
        )
