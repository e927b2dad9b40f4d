"""Porag as a LangChain chat model, LLM and retriever."""

from importlib.util import find_spec

from porag_integrations.errors import MissingExtraError

if find_spec("langchain_core") is None:
    raise MissingExtraError("langchain_ext", "langchain")

from .chat import ChatPorag
from .llm import PoragLLM
from .retriever import PoragRetriever
from .runnables import answer_with_sources, search_tool

__all__ = ["ChatPorag", "PoragLLM", "PoragRetriever", "answer_with_sources", "search_tool"]
