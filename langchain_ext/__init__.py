"""Porag as a LangChain LLM and retriever."""

from importlib.util import find_spec

from porag_integrations.errors import MissingExtraError

if find_spec("langchain_core") is None:
    raise MissingExtraError("langchain_ext", "langchain")

from .llm import PoragLLM
from .retriever import PoragRetriever

__all__ = ["PoragLLM", "PoragRetriever"]
