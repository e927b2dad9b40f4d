"""The plain data that calls return."""

from .answer import Answer, Candidate, Event, Retrieval, Source, Token, ToolCall, Usage
from .claim import Claim, Quote
from .passage import Passage, Searcher

__all__ = [
    "Answer",
    "Candidate",
    "Claim",
    "Event",
    "Passage",
    "Quote",
    "Retrieval",
    "Searcher",
    "Source",
    "Token",
    "ToolCall",
    "Usage",
]
