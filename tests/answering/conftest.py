import pytest

from porag_integrations import Index
from tests.scripted import tiny_rag

NOTES = {
    "Kestrel gauge": "The Kestrel gauge is a tide gauge that was designed by Ada Kroll.",
    "Ada Kroll": "Ada Kroll (1902-1980) was an engineer from Lindau.",
    "Heron gauge": "The Heron gauge is a rain gauge. Its designer was born in a small town.",
    "Tide gauge": "A tide gauge measures the level of the sea. Many a designer has tried to improve it.",
    "Osprey buoy": "The Osprey buoy was designed by Ivo Sand, who was born in the town of Pula.",
    "Leave": "Staff get 25 days of leave a year.",
    "Contractors": "Contractors get no paid leave.",
    "Canteen": "The canteen opens at eight. Lunch is not provided.",
}


@pytest.fixture(scope="package")
def rag(tmp_path_factory):
    """A scripted writer, with the real embedder, reranker and checker."""
    index = Index(chunk_tokens=40)
    index.add_texts(list(NOTES.values()), [{"title": title} for title in NOTES], list(NOTES))
    licence = tmp_path_factory.mktemp("docs") / "Corvid licence.txt"
    licence.write_text(
        "\n\n".join(f"Clause {n}. " + "The holder keeps every right. " * 4 for n in range(1, 9))
    )
    index.add(licence)
    return tiny_rag(index=index, grounding=None)


def chat(*turns):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(turns)]
