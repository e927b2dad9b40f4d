"""The plain data that calls return."""

from .answer import Answer, Candidate, Event, Retrieval, Source, Token, ToolCall, Usage
from .passage import Passage, Searcher

__all__ = [
    "Answer",
    "Candidate",
    "Event",
    "Passage",
    "Retrieval",
    "Searcher",
    "Source",
    "Token",
    "ToolCall",
    "Usage",
]
