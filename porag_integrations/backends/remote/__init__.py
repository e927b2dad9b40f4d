"""A back end for OpenAI-compatible servers, such as vLLM, SGLang, llama.cpp and Ollama."""

from .backend import RemoteBackend

__all__ = ["RemoteBackend"]
