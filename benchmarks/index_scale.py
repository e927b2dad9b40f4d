"""Indexing time, opening time, search latency and peak memory, beside langchain-chroma's.

    python benchmarks/index_scale.py --passages 10000 100000
    python benchmarks/index_scale.py --resync 200

Passages are 60 invented words with Zipf frequencies, and the embedder is a 64-dimensional stand-in, so the
figures are those of storage and search alone. Each step runs in a fresh process, timed after its imports.
--resync uses the real embedder on a folder of that many files, and then syncs the unchanged folder.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

VOCABULARY, WORDS, DIMENSION, TOPICS, QUERIES, BATCH = 30_000, 60, 64, 500, 100, 5_000


class StandIn:
    """The normalised sum of a random vector for each word, with common words weighted down."""

    def __init__(self) -> None:
        table = np.random.default_rng(0).standard_normal((VOCABULARY, DIMENSION), dtype=np.float32)
        self.table = table * np.minimum(np.arange(1, VOCABULARY + 1) / 200, 1, dtype=np.float32)[:, None]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        sums = np.stack([self.table[[int(word[1:]) for word in text.split()]].sum(axis=0) for text in texts])
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]


def passages(count: int, seed: int = 1) -> Iterator[str]:
    """Half of a passage's words are general and half belong to its topic."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        general = (VOCABULARY ** random.random(WORDS // 2)).astype(int) - 1
        topical = 1_000 + 50 * random.integers(TOPICS) + random.integers(50, size=WORDS // 2)
        yield " ".join(f"w{word}" for word in random.permutation([*general, *topical]))


def timed(action: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    # In the environment, because that is what the fresh processes inherit.
    clock = time.process_time if os.environ.get("INDEX_SCALE_CPU_TIME") else time.perf_counter
    start = clock()
    result = action(*arguments)
    return clock() - start, result


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def opener(system: str, folder: Path) -> Callable[[], Any]:
    import chromadb

    embedder: Any = StandIn()
    if system == "porag":
        from porag_integrations.index import Index

        return lambda: Index(folder, embedder=embedder, reranker=None)
    from langchain_chroma import Chroma

    settings = chromadb.Settings(anonymized_telemetry=False)
    return lambda: Chroma("bench", embedder, str(folder), client_settings=settings)


def build(system: str, folder: Path, count: int) -> dict[str, float]:
    texts = list(passages(count))
    metadatas = [{"team": number % 10} for number in range(count)]
    ids = [str(number) for number in range(count)]
    open_store = opener(system, folder)

    def write() -> None:
        store = open_store()
        if system == "porag":
            store.add_texts(texts, metadatas, ids, split=False)
            return
        # langchain-chroma fails on more than 5,461 texts in one call.
        for start in range(0, count, BATCH):
            part = slice(start, start + BATCH)
            store.add_texts(texts[part], metadatas[part], ids[part])

    seconds, _ = timed(write)
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    return {"index_s": seconds, "index_peak_mb": peak_megabytes(), "disk_mb": size / 1e6}


def serve(system: str, folder: Path, queries: list[str], nearest: list[list[int]]) -> dict[str, float]:
    open_store = opener(system, folder)
    open_seconds, store = timed(open_store)
    if system == "porag":
        searches = {
            "vector": lambda query: store.search(query, mode="vector"),
            "filtered": lambda query: store.search(query, where={"team": 3}, mode="vector"),
            "keyword": lambda query: store.search(query, mode="keyword"),
            "hybrid": store.search,
        }
    else:
        searches = {
            "vector": store.similarity_search,
            "filtered": lambda query: store.similarity_search(query, filter={"team": 3}),
        }
    figures = {
        "open_ms": 1e3 * open_seconds,
        "first_search_ms": 1e3 * timed(searches["vector"], queries[0])[0],
    }
    for name, search in searches.items():
        seconds, results = zip(*(timed(search, query) for query in queries), strict=True)
        figures[f"{name}_median_ms"] = 1e3 * statistics.median(seconds)
        if name == "vector":
            found = [int(hit.id) in best for hits, best in zip(results, nearest, strict=True) for hit in hits]
            figures["vector_recall_at_4"] = statistics.mean(found)
    figures["search_peak_mb"] = peak_megabytes()
    texts = list(passages(10, seed=2))
    if system == "porag":
        file = folder.with_name("new.jsonl")
        file.write_text("\n".join(json.dumps({"text": text}) for text in texts))
        seconds, report = timed(store.add, file)
        assert report.embedded == len(texts)
    else:
        seconds, _ = timed(store.add_texts, texts)
    return {**figures, "add_10_passages_ms": 1e3 * seconds}


def questions(count: int) -> tuple[list[str], list[list[int]]]:
    """Eight words of a passage each, and the four passages that are truly nearest."""
    texts, embedder = list(passages(count)), StandIn()
    queries = [" ".join(text.split()[:8]) for text in texts[:: max(count // QUERIES, 1)]]
    scores = np.array(embedder.embed_documents(queries)) @ np.array(embedder.embed_documents(texts)).T
    return queries, np.argsort(-scores)[:, :4].tolist()


def sync_once(documents: Path, folder: Path) -> tuple[float, int]:
    from porag_integrations.index import Index

    seconds, report = timed(lambda: Index(folder).add(documents))
    return seconds, report.embedded


def sync_with_loaded_model(documents: Path, folder: Path) -> tuple[float, int]:
    """The model's loading is left out, since counting it would flatter the ratio."""
    from sentence_transformers import SentenceTransformer

    from porag_integrations.index import Index

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    seconds, report = timed(lambda: Index(folder, embedder=model).add(documents))
    return seconds, report.embedded


def in_fresh_process(step: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(step, *arguments).result()


def compare(count: int) -> None:
    asked = in_fresh_process(questions, count)
    results = {}
    for system in ("porag", "langchain-chroma"):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "index")
            built = in_fresh_process(build, system, folder, count)
            results[system] = built | in_fresh_process(serve, system, folder, *asked)
    print(f"\n{f'{count:,} passages':22}", *(f"{system:>17}" for system in results))
    for name in results["porag"]:
        cells = (f"{figures[name]:.2f}" if name in figures else "-" for figures in results.values())
        print(f"{name:22}", *(f"{cell:>17}" for cell in cells), flush=True)


def resync(files: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        documents, folder = Path(scratch, "documents"), Path(scratch, "index")
        documents.mkdir()
        for number in range(files):
            (documents / f"{number}.md").write_text("\n\n".join([f"# File {number}", *passages(2, number)]))
        first, embedded = in_fresh_process(sync_with_loaded_model, documents, folder)
        again, embedded_again = in_fresh_process(sync_once, documents, folder)
    print(f"\n{files} files: first sync {first:.2f} s ({embedded} passages embedded)")
    print(f"unchanged: {again:.3f} s ({embedded_again} embedded), {again / first:.2%} of the first")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--passages", type=int, nargs="*", default=[])
    parser.add_argument("--resync", type=int, metavar="FILES")
    parser.add_argument(
        "--cpu-time", action="store_true", help="time the CPU, not the wall: for a busy machine"
    )
    options = parser.parse_args()
    if options.cpu_time:
        os.environ["INDEX_SCALE_CPU_TIME"] = "1"
    for size in options.passages or ([] if options.resync else [10_000, 100_000]):
        compare(size)
    if options.resync:
        resync(options.resync)
