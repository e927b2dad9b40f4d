"""A two-hop question, and passages among which only a second search finds its answer."""

from dataclasses import dataclass, field

from porag_integrations import Passage
from porag_integrations.atlas import Adaptive, Always, MaskedDraft

QUESTION = "Where was the founder of Zorblax born?"
RIGHT = "Mira Quell was born in Oslo."
A = Passage("a", "The founder of Zorblax is Mira Quell.", "a.md", score=0.9)
B = Passage("b", "Zorblax sells lamps.", "b.md", score=0.8)
C = Passage("c", RIGHT, "c.md", page=7, score=0.7)
TEXTS = [A.text, B.text, C.text, "Tea is served at four.", "Parking is free on Sundays."]
# Independent of how ATLAS's own triggers are tuned.
ONE_HOP = Adaptive((Always(),), MaskedDraft(), max_hops=1)


@dataclass(frozen=True)
class NewQuery:
    def search(self, span, signal, library, k):
        yield from ()
        return f"query {span.hop}", library.search(f"query {span.hop}", k)


FORCED_HOP = Adaptive((Always(),), NewQuery(), max_hops=1)  # Whatever a random model drafts.


def guess_until_read(prompt):
    return RIGHT if "Oslo" in prompt else "Mira Quell was born in Paris."


@dataclass(eq=False)
class TwoHops:
    """The question finds A and B. Any other query finds B and C, or raises `error`."""

    error: Exception | None = None
    filters: list = field(default_factory=list)

    def search(self, query, k=4, where=None):
        self.filters.append(where)
        if query == QUESTION:
            return [A, B][:k]
        if self.error:
            raise self.error
        return [B, C][:k]
