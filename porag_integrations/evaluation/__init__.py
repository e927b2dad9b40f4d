"""Measure answers on HotpotQA, PubMedQA, Gorilla or your own questions. Importing this needs no torch."""

from .bootstrap import Estimate, paired_bootstrap
from .comparison import compare
from .dataset import Dataset, Question
from .registry import load_dataset
from .runner import build_index, evaluate
from .scoring import score

__all__ = [
    "Dataset",
    "Estimate",
    "Question",
    "build_index",
    "compare",
    "evaluate",
    "load_dataset",
    "paired_bootstrap",
    "score",
]
