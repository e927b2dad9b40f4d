"""Chat templates that are strict about roles, or print the date."""

import pytest

from porag_integrations.text.codec import Codec
from tests import tiny

UNRULY_CHAT = [
    {"role": "system", "content": "Be kind."},
    {"role": "assistant", "content": "Welcome!"},
    {"role": "user", "content": "Hi."},
    {"role": "user", "content": "Anyone there?"},
    {"role": "assistant", "content": "Yes."},
    {"role": "system", "content": "Be brief now."},
    {"role": "user", "content": "Where is Oslo?"},
]
# As Gemma's and Mistral's: after any system message, the user has every other turn.
_ALTERNATING = """
{%- for message in (messages[1:] if messages[0].role == 'system' else messages) %}
{%- if message.role != loop.cycle('user', 'assistant') %}{{ raise_exception('must alternate') }}{% endif %}
{%- endfor %}"""
_NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
_TURNS = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"


def rendered(template, messages):
    tokenizer = tiny.build_tokenizer()
    tokenizer = type(tokenizer)(tokenizer_object=tokenizer.backend_tokenizer, eos_token=tokenizer.eos_token)
    tokenizer.chat_template = template
    return Codec(tokenizer).encode_chat(messages).text


@pytest.mark.parametrize(
    ("rules", "num_system"), [("", 2), (_ALTERNATING, 1), (_NO_SYSTEM + _ALTERNATING, 0)], ids=range(3)
)
def test_messages_are_merged_only_as_far_as_the_template_needs_and_keep_their_order(rules, num_system):
    text = rendered(rules + _TURNS, UNRULY_CHAT)
    places = [text.index(message["content"]) for message in UNRULY_CHAT]
    assert places == sorted(places) and text.count("[system]") == num_system


def test_a_prompt_does_not_change_with_the_day():
    assert rendered("{{ strftime_now('%d %B %Y') }}", UNRULY_CHAT) == "01 January 2026"
