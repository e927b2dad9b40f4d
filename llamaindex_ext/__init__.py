"""Porag as a LlamaIndex query engine, LLM and retriever. None of them reads or changes `Settings`."""

from importlib.util import find_spec

from porag_integrations.errors import MissingExtraError

if find_spec("llama_index") is None or find_spec("llama_index.core") is None:
    raise MissingExtraError("llamaindex_ext", "llamaindex")

from .llm import PoragLLM
from .query_engine import PoragQueryEngine
from .retriever import PoragRetriever

__all__ = ["PoragLLM", "PoragQueryEngine", "PoragRetriever"]
