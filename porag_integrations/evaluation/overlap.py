"""Exact match and F1 between a prediction and a right answer."""

import re
import string
from collections import Counter
from collections.abc import Hashable, Iterable

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def squad_words(text: str) -> list[str]:
    """The words that SQuAD and HotpotQA compare: lower case, with no ASCII punctuation or articles."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def without_citations(text: str) -> str:
    """Marks such as [1] or [2, 3] point at sources, and are no part of the answer."""
    return re.sub(r" ?\[\d+(?:, ?\d+)*\]", "", text).strip() or text


def overlap_scores(em: float, precision: float, recall: float, prefix: str = "") -> dict[str, float]:
    """Scores under the names that HotpotQA's script gives them."""
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {
        f"{prefix}em": float(em),
        f"{prefix}f1": f1,
        f"{prefix}prec": precision,
        f"{prefix}recall": recall,
    }


def precision_recall(predicted: Iterable[Hashable], gold: Iterable[Hashable]) -> tuple[float, float]:
    """Items count as often as they occur."""
    ours, theirs = Counter(predicted), Counter(gold)
    shared = (ours & theirs).total()
    return (shared / ours.total(), shared / theirs.total()) if shared else (0.0, 0.0)
