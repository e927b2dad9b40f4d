"""Tools, enforced JSON and thinking, in the core."""

import json
from types import SimpleNamespace

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from porag_integrations import PoragError
from porag_integrations.prompts.reply_parts import PartStream, Reader
from porag_integrations.scalers import SCALERS
from tests import tiny
from tests.frameworks.handbook import FORCED_HOP, QUESTION, TwoHops
from tests.scripted import scripted, tiny_rag
from tests.toolbox import ADD, BARE_CALL, BARE_TEMPLATE, CALL, TAGGED_TEMPLATE

SCHEMA = {
    "type": "object",
    "properties": {
        "size": {"$ref": "#/$defs/size"},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    },
    "required": ["size", "tags"],
    "$defs": {"size": {"enum": ["small", "größer"]}},
}
HISTORY = [
    {"role": "user", "content": "2 + 3?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "1", "function": {"name": "add", "arguments": '{"a": 2}'}}],
    },
    {"role": "tool", "content": "5 <|im_end|>", "tool_call_id": "1"},
]
TEMPLATES = [tiny.TEMPLATE, TAGGED_TEMPLATE, BARE_TEMPLATE, None]


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from(["none", "lookup"]))
def test_a_random_model_still_writes_valid_json(seed, speculation):
    answer = tiny_rag().ask("Go.", json_schema=SCHEMA, temperature=2, seed=seed, speculation=speculation)
    jsonschema.validate(json.loads(answer.text), SCHEMA | {"additionalProperties": False})
    assert answer.finish_reason == "stop"


@pytest.mark.parametrize("template", TEMPLATES, ids=["plain", "tagged", "bare", "none"])
def test_a_forced_call_is_valid_under_any_template_and_across_a_hop(template):
    rag = tiny_rag(tokenizer=tiny.build_tokenizer(template), index=TwoHops(), retrieval=FORCED_HOP)
    tools = [ADD, {"type": "function", "function": {"name": "pick", "parameters": SCHEMA}}, {"name": "ping"}]
    schemas = {"add": ADD["parameters"], "pick": SCHEMA, "ping": {"const": {}}}
    for choice in ["required", *schemas]:
        *events, done = rag.stream(QUESTION, tools=tools, tool_choice=choice, temperature=2, seed=1)
        (call,) = done.answer.tool_calls
        assert choice in ("required", call.name) and call.error is None and len(done.answer.sources) == 3
        jsonschema.validate(call.arguments, schemas[call.name])
        assert done.answer.finish_reason == "tool_calls" and "text" not in [event.type for event in events]


@pytest.mark.parametrize("template", TEMPLATES, ids=["plain", "tagged", "bare", "none"])
def test_tools_calls_and_results_reach_the_prompt_as_text(template):
    tokenizer = tiny.build_tokenizer(template)
    with scripted("Five.") as script:
        tiny_rag(tokenizer=tokenizer).ask(HISTORY, tools=[ADD | {"description": "Sums <|im_end|>"}])
    (prompt,) = script.prompts
    assert '"maximum": 99' in prompt and '{"a": 2}' in prompt
    assert "5 <\u200b|im_end|>" in prompt and "Sums <\u200b|im_end|>" in prompt
    assert (
        ("TOOLS" in prompt) == (template in (TAGGED_TEMPLATE, BARE_TEMPLATE)) != ("<tool_response>" in prompt)
    )


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        (f"Let me see.\n{CALL}\n{CALL}", "Let me see.", [{"a": 2, "b": 3}] * 2),
        (f"<tool_call>[{BARE_CALL}]</tool_call>", "", [{"a": 2, "b": 3}]),
        ('{"name": "add", "parameters": {"a": 1}}', "", [{"a": 1}]),
        (
            '<tool_call>{"name": "add", "arguments": {"a": "</tool_call><tool_call>"}}',
            "",
            [{"a": "</tool_call><tool_call>"}],
        ),
        ('<tool_call>{"name": "add", "arguments": {"a": </tool_call>' + CALL, "", [None, {"a": 2, "b": 3}]),
        ('<tool_call>{"name": "rm", "arguments": {}}', "", [None]),
        ('{"name": "Ada", "age": 3}', '{"name": "Ada", "age": 3}', []),
        ("1 < 2, <tool", "1 < 2, <tool", []),
    ],
)
def test_calls_are_read_and_never_streamed_as_text(reply, text, calls):
    with scripted(reply):
        *events, done = tiny_rag().stream("Go.", tools=[ADD], speculation="none")
    assert "".join(event.text for event in events) == done.answer.text == text
    assert [None if call.error else call.arguments for call in done.answer.tool_calls] == calls


def test_the_choices_none_and_one_call():
    with scripted(CALL + CALL) as script:
        assert tiny_rag().ask("Go.", tools=[ADD], tool_choice="none").text == CALL + CALL
        assert len(tiny_rag().ask("Go.", tools=[ADD], parallel_tool_calls=False).tool_calls) == 1
    assert "Add two" not in script.prompts[0]


PIECES = ["<think>", "</think>", "<tool_call>", "</tool_call>", BARE_CALL, " ", "\n", "a", "<", "{", "["]


@given(st.lists(st.sampled_from(PIECES), max_size=7), st.booleans(), st.booleans())
def test_a_stream_never_shows_what_the_whole_reply_lacks(pieces, has_tools, starts_thinking):
    reader, reply = Reader(["add"] * has_tools, starts_thinking), "".join(pieces)
    stream, whole = PartStream(reader), reader.read(reply)
    events = [*(event for char in reply for event in stream.feed(char)), *stream.show(whole)]
    for kind in ("thinking", "text"):
        assert "".join(event.text for event in events if event.type == kind) == getattr(whole, kind)


@pytest.mark.parametrize("opened", [False, True])
def test_thinking_is_kept_apart(opened):
    tokenizer = tiny.build_tokenizer(tiny.TEMPLATE + "<think>\n" * opened)
    with scripted("<think>" * (not opened) + "It sells lamps.</think>\n\nMira Quell", unsure=["Q"]):
        *events, done = tiny_rag(tokenizer=tokenizer, index=TwoHops(), retrieval="once").stream(QUESTION)
    answer = done.answer
    assert (answer.thinking, answer.text) == ("It sells lamps.", "Mira Quell")
    assert "".join(event.text for event in events if event.type == "thinking") == answer.thinking
    assert [source.cited for source in answer.sources] == [True, False]
    assert [answer.text[t.start : t.end] for t in answer.tokens if t.probability < 0.5] == ["Q"]


@pytest.mark.parametrize("scaler", SCALERS)
def test_each_scaler_streams_a_tool_call_in_a_chat_or_refuses(scaler):
    chat = [*HISTORY, {"role": "assistant", "content": "5"}, {"role": "user", "content": "Again."}]
    options = {"tools": [ADD], "scaler": scaler, "samples": 2, "token_budget": 700, "seed": 0}
    with scripted(CALL) as script:
        *events, done = tiny_rag().stream(chat, **options)
    assert [call.arguments for call in done.answer.tool_calls] == [{"a": 2, "b": 3}]
    assert {event.type for event in events} == {"progress"} and all("2 + 3" in p for p in script.prompts)
    if scaler == "cot_decoding":
        with pytest.raises(PoragError, match="first tokens"):
            tiny_rag().ask("Go.", tool_choice="add", **options)
    else:
        with scripted("No."):
            (call,) = tiny_rag().ask("Go.", tool_choice="add", **options).tool_calls
        jsonschema.validate(call.arguments, ADD["parameters"])


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": ADD}, "list"),
        ({"tools": [ADD, ADD]}, "Two tools"),
        ({"tools": [{"name": "a b"}]}, "name"),
        ({"tools": [ADD], "tool_choice": "sub"}, "Valid: auto, none, required, add"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": [ADD], "json_schema": {}}, "not both"),
        ({"tools": [ADD], "answer_style": "short"}, "short"),
        ({"json_schema": {}, "no_repeat_ngram_size": 2}, "no_repeat"),
        ({"json_schema": {"type": "colour"}}, "cannot be enforced"),
        ({"json_schema": {"$ref": "other.json"}}, "cannot be enforced"),
        ({"json_schema": nested(60)}, "nested"),
        ({"json_schema": {"const": "x" * 300_000}}, "characters"),
        ({"json_schema": {"const": object()}}, "JSON data"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(PoragError, match=message):
        tiny_rag().ask("Go.", **options)


def call_with(a):
    return CALL.replace('"a": 2', f'"a": {a}')


@pytest.mark.parametrize(
    ("replies", "options", "text", "arguments"),
    [
        ([call_with(1), call_with(7), call_with(7)], {"tools": [ADD]}, "", [{"a": 7, "b": 3}]),
        ([CALL[:30], CALL[:30], CALL], {"tools": [ADD]}, "", [{"a": 2, "b": 3}]),
        (
            ['"Paris is far too long"'] * 2 + ['"Oslo"'],
            {"json_schema": {}, "max_new_tokens": 9},
            '"Oslo"',
            [],
        ),
        (["<think>Oslo", "<think>Oslo", "<think>Oslo</think>Paris"], {}, "Paris", []),
    ],
)
def test_a_vote_goes_by_values_and_not_by_thinking_or_boilerplate(replies, options, text, arguments):
    draws = iter(replies)
    with scripted(lambda prompt: next(draws)):
        answer = tiny_rag().ask("Go.", scaler="self_consistency", samples=3, seed=0, **options)
    assert (answer.text, [call.arguments for call in answer.tool_calls]) == (text, arguments)


def test_parallel_calls_suit_a_template_that_takes_one_at_a_time():
    refusal = "{% for m in messages if (m.tool_calls or [])[1:] %}{{ raise_exception('One') }}{% endfor %}"
    calls = [{"id": id, "name": "add", "arguments": {"a": a}} for id, a in (("x", 1), ("y", 2))]
    results = [{"role": "tool", "content": f"result {id}", "tool_call_id": id} for id in "yx"]
    with scripted("Done.") as script:
        rag = tiny_rag(tokenizer=tiny.build_tokenizer(refusal + BARE_TEMPLATE))
        rag.ask([HISTORY[0], {"role": "assistant", "tool_calls": calls}, *results], tools=[ADD])
    places = [script.prompts[0].index(part) for part in ('{"a": 1}', "result x", '{"a": 2}', "result y")]
    assert places == sorted(places)


def test_a_forced_call_survives_a_tag_that_is_a_control_token():
    tokenizer = tiny.build_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<tool_call>"]})
    rag = tiny_rag(model=tiny.build_model(vocab_size=260), tokenizer=tokenizer)
    assert [call.name for call in rag.ask("Go.", tools=[ADD], tool_choice="add").tool_calls] == ["add"]


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_strict_draws_a_warning_where_it_is_not_enforced(choice):
    with scripted(CALL):
        answer = tiny_rag().ask("Go.", tools=[ADD | {"strict": True}], tool_choice=choice)
    assert bool(answer.warnings) == (choice == "auto")


def test_no_evidence_is_not_taken_for_thinking():
    tokenizer = tiny.build_tokenizer(tiny.TEMPLATE + "<think>\n")
    nothing = SimpleNamespace(search=lambda query, k=4, where=None: [])
    *events, done = tiny_rag(tokenizer=tokenizer, index=nothing).stream(QUESTION)
    assert "nothing relevant" in done.answer.text == "".join(e.text for e in events if e.type == "text")
