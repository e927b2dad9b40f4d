"""Structured output: an instance or a dict that follows the schema, or else a parse error. Never None."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.utils.function_calling import convert_to_json_schema
from langchain_core.utils.pydantic import is_basemodel_subclass

from porag_integrations import PoragError
from porag_integrations.validation import check_choice


def structured(
    model: BaseChatModel, schema: Any, method: str, include_raw: bool, options: Mapping[str, Any]
) -> Runnable[Any, Any]:
    check_choice("method", method, ("json_schema", "function_calling", "json_mode"))
    if schema is None and method != "json_mode":
        raise PoragError('with_structured_output needs a schema, unless method="json_mode".')
    traced = {"ls_structured_output_format": {"kwargs": {"method": method}, "schema": schema}}
    is_class = isinstance(schema, type) and is_basemodel_subclass(schema)
    if method == "function_calling":
        bound = model.bind_tools([schema], tool_choice="any", **traced, **options)
    else:
        bound = model.bind(json_schema=_json_schema(schema), **traced, **options)

    def parse(reply: AIMessage) -> Any:
        reason = reply.response_metadata["finish_reason"]
        try:
            value = reply.tool_calls[0]["args"] if method == "function_calling" else json.loads(reply.text)
            if reason not in ("stop", "tool_calls"):  # A number cut short is still JSON.
                raise ValueError(reason)
        except (IndexError, ValueError):
            message = f"The reply ended before its JSON did ({reason}). Raise max_new_tokens, or drop stop."
            raise OutputParserException(message, llm_output=str(reply.text)) from None
        try:
            validate = getattr(schema, "model_validate", None) or getattr(schema, "parse_obj", None)
            return validate(value) if is_class and validate else value
        except ValueError as error:  # Validators can ask for more than a schema says.
            raise OutputParserException(str(error), llm_output=json.dumps(value)) from error

    def parse_beside_raw(reply: AIMessage) -> dict[str, Any]:
        try:
            return {"raw": reply, "parsed": parse(reply), "parsing_error": None}
        except OutputParserException as error:
            return {"raw": reply, "parsed": None, "parsing_error": error}

    return bound | RunnableLambda(parse_beside_raw if include_raw else parse)


def _json_schema(schema: Any) -> dict[str, Any]:
    if schema is None:
        return {"type": "object"}
    if hasattr(schema, "model_json_schema"):  # LangChain's conversion cuts recursive models short.
        return schema.model_json_schema()
    if isinstance(schema, dict) and "name" not in schema and "function" not in schema:
        return schema
    if isinstance(schema, dict) and "schema" in schema:  # OpenAI's response format.
        return schema["schema"]
    return convert_to_json_schema(schema)
