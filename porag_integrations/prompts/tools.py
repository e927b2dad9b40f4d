"""Tools: checking their descriptions, showing them to a model, and reading the calls that it writes."""

import json
import re
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import PoragError, unknown
from ..results import ToolCall
from ..text.codec import Codec
from ..validation import check_json

OPEN, CLOSE = "<tool_call>", "</tool_call>"
MAX_TOOLS = 128
_NAME = re.compile(r"[\w.-]{1,128}")
_BARE = re.compile(r'\s*\[?\s*\{\s*"(name|type)"')
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_FALLBACK = (
    "You can call these tools:\n{tools}\n\nTo call one, reply with only:\n"
    f'{OPEN}\n{{{{"name": "the tool", "arguments": {{{{"an argument": "its value"}}}}}}}}\n{CLOSE}\n'
    "Its result comes back in <tool_response> tags. Once you have what you need, answer in plain words."
)

Tool = dict[str, Any]  # name, description, parameters
_dialects: "WeakKeyDictionary[Codec, Dialect]" = WeakKeyDictionary()


def parse_tools(tools: Any) -> list[Tool]:
    """From OpenAI's form, with or without its {"type": "function", "function": ...} wrapper."""
    if tools is None:
        return []
    if not isinstance(tools, list | tuple) or len(tools) > MAX_TOOLS:
        raise PoragError(f"tools must be a list of at most {MAX_TOOLS} tools.")
    parsed: dict[str, Tool] = {}
    for given in tools:
        tool = given.get("function", given) if isinstance(given, Mapping) else None
        name = tool.get("name") if isinstance(tool, Mapping) else None
        if tool is None or not isinstance(name, str) or not _NAME.fullmatch(name):
            raise PoragError(
                'A tool is a dict such as {"name": "add", "description": "...", "parameters": a schema}. '
                "Its name has 1 to 128 letters, digits, dots, dashes or underscores."
            )
        if name in parsed:
            raise PoragError(f"Two tools are named {name!r}.")
        if not isinstance(description := tool.get("description") or "", str):
            raise PoragError(f"The description of tool {name!r} must be a string.")
        parameters = check_json(f"The parameters of tool {name!r}", tool.get("parameters") or _NO_ARGUMENTS)
        parsed[name] = {"name": name, "description": description, "parameters": parameters}
    return list(parsed.values())


def asks_for_strict(tools: Any) -> bool:
    """Whether any of these valid tools has OpenAI's `strict`."""
    return any(tool.get("function", tool).get("strict") for tool in tools or ())


def forced_tools(tools: Sequence[Tool], choice: Any) -> list[Tool]:
    """Those of which one must be called; none if the model may decide."""
    if choice in (None, "auto", "none"):
        return []
    chosen = [tool for tool in tools if choice in ("required", tool["name"])]
    if tools and not chosen:
        raise unknown("tool_choice", choice, ["auto", "none", "required", *(tool["name"] for tool in tools)])
    return chosen


@dataclass(frozen=True)
class Dialect:
    """How a model's template writes a call. If it cannot, we describe the tools ourselves."""

    is_native: bool = False
    is_tagged: bool = True
    arguments_key: str = "arguments"
    takes_parallel_calls: bool = True

    def opening(self, forced: Sequence[Tool]) -> tuple[str, dict[str, Any]]:
        """What we write to start a forced call, and the schema of what the model must add."""
        calls = [
            {
                "type": "object",
                "properties": {
                    "name": {"const": tool["name"]},
                    self.arguments_key: {"$ref": f"#/$defs/{place}"},
                },
                "required": ["name", self.arguments_key],
                "additionalProperties": False,
            }
            for place, tool in enumerate(forced)
        ]
        definitions = {str(place): _moved(tool, place) for place, tool in enumerate(forced)}
        return f"{OPEN}\n" if self.is_tagged else "", {"anyOf": calls, "$defs": definitions}


def _moved(tool: Tool, place: int) -> Any:
    """A tool's schema, with its references following it to its place among the others."""

    def rebased(node: Any) -> Any:
        if isinstance(node, list):
            return [rebased(item) for item in node]
        if not isinstance(node, dict):
            return node
        target = node.get("$ref")
        is_local = isinstance(target, str) and target.startswith("#")
        own = {"$ref": f"#/$defs/{place}{str(target)[1:]}"} if is_local else {}
        return {key: rebased(value) for key, value in node.items()} | own

    schema = {key: value for key, value in tool["parameters"].items() if key not in ("$id", "$schema")}
    return rebased({"type": "object", **schema})


def dialect_of(codec: Codec) -> Dialect:
    if codec not in _dialects:
        _dialects[codec] = _probe(codec)
    return _dialects[codec]


def _probe(codec: Codec) -> Dialect:
    """By rendering a made-up exchange."""
    tool = {"name": "probe_tool", "description": "probe-text", "parameters": _NO_ARGUMENTS}
    call = {"id": "123456789", "type": "function", "function": {"name": tool["name"], "arguments": {"x": 1}}}

    def rendered(num_calls: int) -> str:
        result = {"role": "tool", "content": "probe-result", "tool_call_id": call["id"], "name": tool["name"]}
        messages: list[dict[str, Any]] = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "", "tool_calls": [call] * num_calls},
            *[result] * num_calls,
        ]
        try:
            return codec.encode_chat(messages, tools=[{"type": "function", "function": tool}]).text
        except PoragError:
            return ""

    text, arguments = rendered(1), re.compile(r'"(arguments|parameters)": ?\{"x": ?1\}')
    is_writable = codec.defuse(OPEN) == OPEN  # A control token would be decoded to nothing.
    if not (written := arguments.search(text)) or "probe-text" not in text or "probe-result" not in text:
        return Dialect(is_tagged=is_writable)
    return Dialect(True, OPEN in text and is_writable, written[1], len(arguments.findall(rendered(2))) == 2)


def describe_tools(tools: Sequence[Tool]) -> str:
    return _FALLBACK.format(tools="\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools))


def parse_past_calls(calls: Any) -> list[dict[str, Any]]:
    """An earlier assistant message's calls, in the form that chat templates read."""
    parsed = []
    for call in calls if isinstance(calls, list | tuple) else [{}]:
        function = call.get("function", call) if isinstance(call, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise PoragError(
                'tool_calls must be a list of dicts such as {"name": "add", "arguments": {...}}.'
            )
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str) and (found := _leading_json(arguments.strip()))[1]:
            arguments = found[0]
        arguments = check_json("A tool call's arguments", {"value": arguments})["value"]
        function = {"name": function["name"], "arguments": arguments}
        parsed.append({"id": str(call.get("id") or ""), "type": "function", "function": function})
    return parsed


def one_call_a_turn(messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Parallel calls as a series of single ones, each with its result. Llama 3's template takes no other."""
    turns: list[dict[str, Any]] = []
    rest = list(messages)
    while rest:
        message = rest.pop(0)
        if len(calls := message.get("tool_calls", ())) < 2:
            turns.append(message)
            continue
        results = list(takewhile(lambda later: later["role"] == "tool", rest))
        del rest[: len(results)]
        places = {call["id"]: place for place, call in enumerate(calls)}
        results.sort(key=lambda result: places.get(result.get("tool_call_id"), len(calls)))
        for place, call in enumerate(calls):
            turns.append(message | {"tool_calls": [call], "content": "" if place else message["content"]})
            turns += results[place : place + 1]
        turns += results[len(calls) :]
    return turns


def as_plain_turns(messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Calls and results as ordinary text, for a template that knows neither."""
    turns: list[dict[str, Any]] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if message["role"] != "tool":
            calls = [json.dumps(c["function"], ensure_ascii=False) for c in message.get("tool_calls", ())]
            parts = [message["content"], *(f"{OPEN}\n{call}\n{CLOSE}" for call in calls)]
            plain = {key: value for key, value in message.items() if key != "tool_calls"}
            turns.append(plain | {"content": "\n".join(filter(None, parts))})
            continue
        result = f"<tool_response>\n{message['content']}\n</tool_response>"
        if before is not None and before["role"] == "tool":  # Some templates insist on alternating roles.
            turns[-1]["content"] += f"\n{result}"
        else:
            turns.append({"role": "user", "content": result})
    return turns


def read_calls(text: str, names: Collection[str]) -> tuple[str, list[ToolCall]]:
    """The text before the first call, and the calls: in tags, or bare JSON that opens the reply."""
    if _BARE.match(text):
        calls = _calls_in(text, names)
        return ("", calls) if any(call.name in names for call in calls) else (text, [])
    before, tag, rest = text.partition(OPEN)
    return (before.rstrip(), _calls_in(tag + rest, names)) if tag else (text, [])


def _calls_in(text: str, names: Collection[str]) -> list[ToolCall]:
    """JSON is read before the next tag is looked for, since an argument may spell one."""
    calls: list[ToolCall] = []
    while True:
        text = text.lstrip().removeprefix(OPEN).lstrip()
        value, end = _leading_json(text)
        if not end:
            end = min((place for tag in (OPEN, CLOSE) if (place := text.find(tag)) >= 0), default=len(text))
            named = re.search(r'"name": ?"([^"]*)"', text[:end])
            calls.append(_call(named[1] if named else "", {}, text[:end], "The call is not valid JSON."))
        else:
            calls += [_checked(item, names) for item in (value if value and type(value) is list else [value])]
        following = re.search(re.escape(OPEN), text[end:]) or re.match(r"[\s;,]*(?=\{)", text[end:])
        if following is None:
            return calls
        text = text[end + following.end() :]


def _checked(value: Any, names: Collection[str]) -> ToolCall:
    written = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict) or not isinstance(name := value.get("name"), str):
        return _call("", {}, written, "The call names no tool.")
    arguments = value.get("arguments", value.get("parameters")) or {}
    arguments = _leading_json(arguments)[0] if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        return _call(name, {}, written, "The call's arguments are not a JSON object.")
    return _call(name, arguments, written, None if name in names else f"There is no tool named {name!r}.")


def _call(name: str, arguments: dict[str, Any], text: str, error: str | None) -> ToolCall:
    # Mistral's template insists on nine letters or digits.
    return ToolCall(secrets.token_hex(5)[:9], name, arguments, text.strip(), error)


def _leading_json(text: str) -> tuple[Any, int]:
    """The value that `text` starts with and where it ends, or (None, 0)."""
    try:
        return json.JSONDecoder(parse_constant=str).raw_decode(text)
    except (ValueError, RecursionError):
        return None, 0
