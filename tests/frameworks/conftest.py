import pytest

from porag_integrations import Index
from tests.frameworks.handbook import ONE_HOP, TEXTS, TwoHops, guess_until_read
from tests.scripted import hashed_words, scripted, tiny_rag


@pytest.fixture
def rag():
    return tiny_rag(max_new_tokens=12)


@pytest.fixture
def index():
    with Index(embedder=hashed_words, reranker=None) as index:
        metadatas = [{"team": "ab"[n % 2], "source": f"{n}.md"} for n in range(len(TEXTS))]
        index.add_texts(TEXTS, metadatas, list("abcde"))
        yield index


@pytest.fixture
def hopping():
    """Guesses wrong, hops once and then answers."""
    with scripted(guess_until_read):
        yield tiny_rag(index=TwoHops(), retrieval=ONE_HOP)
