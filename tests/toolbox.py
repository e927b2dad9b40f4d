"""A tool, a call of it, and chat templates that know tools."""

ADD = {
    "name": "add",
    "description": "Add two numbers.",
    "parameters": {
        "type": "object",
        "properties": {name: {"type": "integer", "minimum": 0, "maximum": 99} for name in "ab"},
        "required": ["a", "b"],
    },
}
BARE_CALL = '{"name": "add", "arguments": {"a": 2, "b": 3}}'
CALL = f"<tool_call>\n{BARE_CALL}\n</tool_call>"

_TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTOOLS {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}CALL{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
_JSON = '{"name": "{{ c.function.name }}", "KEY": {{ c.function.arguments | tojson }} }'
TAGGED_TEMPLATE = _TEMPLATE.replace(
    "CALL", f"<tool_call>{_JSON.replace('KEY', 'arguments')}</tool_call>"
)  # As Qwen
BARE_TEMPLATE = _TEMPLATE.replace("CALL", _JSON.replace("KEY", "parameters"))  # As Llama 3


def call_then_answer(prompt):
    return "It is 5." if "<tool_response>\n5" in prompt else CALL
