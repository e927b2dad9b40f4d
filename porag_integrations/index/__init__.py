"""Documents in, passages out: folder sync, storage, hybrid search and reranking."""

from ..documents import extract_text, register_loader
from ..documents.limits import Limits
from .index import Index
from .reports import AddReport, CheckReport, FileReport

__all__ = ["AddReport", "CheckReport", "FileReport", "Index", "Limits", "extract_text", "register_loader"]
