"""langchain-tests' suites for chat models."""

import json

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from langchain_ext import ChatPorag
from tests import tiny
from tests.scripted import scripted, tiny_rag

pytestmark = pytest.mark.filterwarnings("ignore:Without base_url")


class TestUnit(ChatModelUnitTests):
    chat_model_class = ChatPorag

    @property
    def chat_model_params(self):
        return {"rag": tiny_rag()}


_RAMBLES = "SmolLM2-135M does not end its joke within the token limit"
_JUDGEMENTS = {
    "test_structured_output": _RAMBLES,
    "test_structured_output_async": _RAMBLES,
    "test_structured_output_pydantic_2_v1": _RAMBLES,
    "test_structured_output_optional_param": _RAMBLES,
    "test_json_mode": _RAMBLES,
    "test_unicode_tool_call_integration": "SmolLM2-135M does not end its argument within the token limit",
    "test_agent_loop": "SmolLM2-135M makes up the weather instead of choosing to call the tool",
}


class TestIntegrationOnASmallModel(ChatModelIntegrationTests):
    chat_model_class = ChatPorag
    supports_json_mode = True
    model_override_value = tiny.SMOL

    @pytest.fixture(autouse=True)
    def use_the_model(self, request, smol):
        self.rag, name = smol, request.node.originalname
        self.length = 80 if "tool_call" in name or "tool_choice" in name or "as_tools" in name else 8
        if name in _JUDGEMENTS:
            self.length = 96
            if not request.node.name.endswith("[typeddict]"):  # Under that schema, its joke is short.
                request.applymarker(pytest.mark.xfail(reason=_JUDGEMENTS[name]))

    @property
    def chat_model_params(self):
        return {"rag": self.rag, "max_tokens": self.length, "timeout": None}


def sensible(prompt):
    calls = {
        "magic_function_no_args": {},
        "magic_function": {"input": 3},
        "greeting_generator": {"answer_style": "pirate"},
        "unicode_customer": {"customer_name": "你好 こんにちは", "description": ""},
        "get_weather": {"location": "San Francisco"},
    }
    name = next((name for name in calls if f'"{name}"' in prompt), None)
    if name and "<tool_response>\n" not in prompt:
        return f"<tool_call>\n{json.dumps({'name': name, 'arguments': calls[name]}, ensure_ascii=False)}"
    return '{"setup": "Why?", "punchline": "So."}' if "schema" in prompt else "Hello."


class TestIntegrationWithScriptedJudgement(ChatModelIntegrationTests):
    """With a model that chooses well, nothing is expected to fail."""

    chat_model_class = ChatPorag
    supports_json_mode = True
    model_override_value = "LlamaForCausalLM"

    @pytest.fixture(autouse=True)
    def script(self):
        with scripted(sensible):
            yield

    @property
    def chat_model_params(self):
        return {"rag": tiny_rag(), "max_tokens": 200, "timeout": None}
