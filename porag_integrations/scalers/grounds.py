"""What a scaler knows about the documents when answers are checked, and how far it then trusts a reply."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..fitted import Features, fitted
from ..runtime.reply import Reply, Task
from ..text.words import answer_words, terms


@dataclass(frozen=True)
class Grounds:
    question: str
    views: Sequence[Task] = ()  # Other ways to read the documents.
    reader_answer: str = ""  # The extractive reader's, and the logit by which it is sure.
    reader_margin: float = 0.0
    need: float = 0.0  # The probability that the question spans passages, which the reader cannot join.

    def trust(self, reply: Reply) -> float:
        """The probability that a reply is right. benchmarks/fitting/trust.py fits it."""
        return fitted("trust")(self.features(reply)) if reply.is_usable else 0.0

    def features(self, reply: Reply) -> Features:
        said, expected = set(answer_words(reply.text)), set(answer_words(self.reader_answer))
        agreement = len(said & expected) / max(len(expected), 1)
        sureness = math.tanh(self.reader_margin / 10)
        was_led = reply.completion_tokens > len(reply.confidences)  # Its first words were given to it.
        is_readers = was_led and agreement == 1
        least = min((token.probability for token in reply.confidences), default=0.0)
        return {
            "support": reply.support,
            "confidence": 0.0 if is_readers else least,
            "is_readers": is_readers,
            "agreement": agreement,
            "sure_agreement": sureness * agreement,
            "need_agreement": self.need * agreement,
            "sureness": sureness,
            "need": self.need,
            "only_repeats": set(terms(reply.text)) <= set(terms(self.question))
            and " or " not in self.question,
        }
