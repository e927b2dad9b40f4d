"""Documents in, passages out: folder sync, storage, hybrid search and reranking."""

from .index import Index
from .limits import Limits
from .loaders import extract_text, register_loader
from .reports import AddReport, CheckReport, FileReport

__all__ = ["AddReport", "CheckReport", "FileReport", "Index", "Limits", "extract_text", "register_loader"]
