"""The half of the framework adapters that needs no framework.

Inwards, `as_searcher` makes their retrievers a source of passages. Outwards, the rest turns an adapter's
keywords into a `Porag` and its options, so that no adapter lists an option itself.
"""

import asyncio
import inspect
import sqlite3
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Any

from .aio import iterate_in_thread
from .answer import Answer, Source
from .checks import check_choice, check_number
from .errors import PoragError
from .passage import Passage, Searcher

if TYPE_CHECKING:
    from .conversation import Question
    from .options import Options
    from .porag import Porag

# How many more passages a vector store is asked for when a filter will drop some of them.
_FILTER_MARGIN = 20
_SEARCH_OPTIONS = ("index", "k", "where", "mode", "rerank")


def as_searcher(source: Any) -> Any:
    """A `Searcher` for a LangChain or LlamaIndex retriever, vector store or index. Anything else as is."""

    def has(*names: str) -> bool:
        return not isinstance(source, type) and all(hasattr(source, name) for name in names)

    if has("retrieve", "aretrieve"):
        return _Foreign(source, lambda query, _: source.retrieve(query))
    if has("invoke", "ainvoke"):
        return _Foreign(source, lambda query, _: source.invoke(query))
    if has("as_retriever", "similarity_search"):  # Its `search` method means something else.
        return _Foreign(source, lambda query, k: source.similarity_search(query, k=k))
    if has("as_retriever", "as_query_engine"):
        return _Foreign(source, lambda query, k: source.as_retriever(similarity_top_k=k).retrieve(query))
    return source


class _Foreign:
    """A retriever runs as its owner configured it. `where` is applied to what it returns."""

    def __init__(self, source: Any, fetch: Callable[[str, int], Any]) -> None:
        self._source, self._fetch = source, fetch

    def search(self, query: str, k: int = 4, where: Mapping[str, Any] | None = None) -> list[Passage]:
        found = self._fetch(query, k * _FILTER_MARGIN if where else k)
        if not isinstance(found, list | tuple) or not all(
            hasattr(item, "page_content") or hasattr(item, "node_id") for item in found
        ):
            raise PoragError(f"{type(self._source).__name__} must return a list of documents or nodes.")
        passages = [_passage(item, rank) for rank, item in enumerate(found, 1)]
        return _matching([passage for passage in passages if passage.text.strip()], where)[:k]

    def __repr__(self) -> str:
        return f"<{type(self._source).__name__} at {id(self._source):#x}>"


def _passage(item: Any, rank: int) -> Passage:
    from .index.frameworks import document_parts
    from .index.metadata import clean
    from .index.records import Record, digest_of

    text, metadata, own_id = document_parts(item)
    scores = (getattr(item, "score", None), metadata.get("relevance_score"))
    score = next((float(score) for score in scores if isinstance(score, int | float)), 1 / rank)
    start = getattr(getattr(item, "node", item), "start_char_idx", metadata.get("start_index"))
    span = (start, start + len(text)) if isinstance(start, int) and start >= 0 else (None, None)
    return Record(own_id or digest_of(text, metadata).hex(), "", clean(text), metadata, *span).passage(score)


def _matching(passages: list[Passage], where: Mapping[str, Any] | None) -> list[Passage]:
    """Runs the index's own compiled filter, so that one filter means one thing everywhere."""
    from .index.filters import compile_filter, field_values

    if (allowed := compile_filter(where)) is None:
        return passages
    fields = [(*pair, row) for row, passage in enumerate(passages) for pair in field_values(passage.metadata)]
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE passages (row); CREATE TABLE fields (key TEXT, value, row)")
        database.executemany("INSERT INTO passages VALUES (?)", [(row,) for row in range(len(passages))])
        database.executemany("INSERT INTO fields VALUES (?, ?, ?)", fields)
        rows = {row for (row,) in database.execute(allowed.sql, allowed.parameters)}
    return [passages[row] for row in sorted(rows)]


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Options, later ones winning. `retriever` is another name for `index`."""
    options: dict[str, Any] = {}
    for layer in layers:
        if "index" in layer and "retriever" in layer:
            raise PoragError("Pass index= or retriever=, not both.")
        options |= {"index" if name == "retriever" else name: value for name, value in layer.items()}
    if "index" in options:
        options["index"] = as_searcher(options["index"])
    return options


def resolved(rag: "Porag", options: Mapping[str, Any]) -> "Options":
    """What a call with these options would run with. Refuses bad ones."""
    return rag._defaults.updated(options)


def bind(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An adapter's `rag` and `options`, from its keywords: a shared `Porag`, or a new one's arguments."""
    from .porag import Porag

    rag, options = _split(settings)
    if rag is None:
        return {"rag": Porag(**options), "options": {}}
    if loading := [
        name for name in options if name != "index" and name in inspect.signature(Porag).parameters
    ]:
        raise PoragError(f"rag= is already loaded, so {', '.join(loading)} cannot apply.")
    resolved(rag, options)
    return {"rag": rag, "options": options}


def _split(settings: Mapping[str, Any]) -> tuple["Porag | None", dict[str, Any]]:
    rest = dict(settings)
    rag = rest.pop("rag", None)
    if rag is not None:
        from .porag import Porag

        if not isinstance(rag, Porag):
            raise PoragError(f"rag must be a Porag, not {type(rag).__name__}.")
    # Frameworks copy an object by passing its fields to its constructor, `options` among them.
    return rag, merged(rest.pop("options", {}), rest)


def bind_retriever(settings: Mapping[str, Any], adaptive: bool, k: int | None) -> dict[str, Any]:
    """`bind` for a retriever. A plain search loads no model."""
    check_number("k", k, 1, whole=True, optional=True)
    rag, options = _split(settings)
    _require_index(options.get("index", rag and rag.index))
    if adaptive:
        _as_max_passages({**options, "k": k})
        return bind(settings)
    _search_arguments(rag, options)
    return {"rag": rag, "options": options}


def find(rag: "Porag | None", adaptive: bool, query: str, *layers: Mapping[str, Any]) -> Sequence[Passage]:
    """What a retriever returns: a search's hits, or every passage that an answer read."""
    if adaptive:
        return _with_model(rag).ask(query, **merged(*map(_as_max_passages, layers))).sources
    index, arguments = _search_arguments(rag, merged(*map(_without_unset_k, layers)))
    return index.search(query, **arguments)


async def afind(
    rag: "Porag | None", adaptive: bool, query: str, *layers: Mapping[str, Any]
) -> Sequence[Passage]:
    if adaptive:
        return (await _with_model(rag).aask(query, **merged(*map(_as_max_passages, layers)))).sources
    return await asyncio.to_thread(find, rag, adaptive, query, *layers)


def _with_model(rag: "Porag | None") -> "Porag":
    if rag is None:
        raise PoragError("This retriever has no model: build it with adaptive=True, or with rag=.")
    return rag


def _require_index(index: Any) -> None:
    if not isinstance(index, Searcher):
        raise PoragError(
            f"A retriever needs index= to be an Index or a retriever, not {type(index).__name__}."
        )


def _without_unset_k(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "k" or value is not None}


def _as_max_passages(layer: Mapping[str, Any]) -> dict[str, Any]:
    options = _without_unset_k(layer)
    if "k" in options and "max_passages" in options:
        raise PoragError("k is another name for max_passages: pass one of them.")
    return {"max_passages" if name == "k" else name: value for name, value in options.items()}


def _search_arguments(rag: "Porag | None", options: Mapping[str, Any]) -> tuple[Searcher, dict[str, Any]]:
    for name in options:
        check_choice("option of a search without adaptive=True:", name, _SEARCH_OPTIONS)
    defaults = {} if rag is None else {"index": rag.index, "where": resolved(rag, {}).where}
    arguments = {"k": 4, **defaults, **options}
    _require_index(index := arguments.pop("index", None))
    check_number("k", arguments["k"], 1, whole=True)
    if isinstance(index, _Foreign) and arguments.keys() & {"mode", "rerank"}:
        raise PoragError("mode and rerank apply to an Index, not to another framework's retriever.")
    return index, arguments


async def aask_many(rag: "Porag", questions: Sequence["Question"], **options: Any) -> list[Answer]:
    """`ask_many` off the event loop. Cancelled, it stops when the next answer ends."""

    def run(cancelled: threading.Event) -> Generator[list[Answer], None, None]:
        def stop_if_cancelled(position: int, answer: Answer) -> None:
            if cancelled.is_set():
                raise asyncio.CancelledError

        yield rag.ask_many(questions, on_answer=stop_if_cancelled, **options)

    async with aclosing(iterate_in_thread(run)) as results:
        return await anext(results)


def answer_details(rag: "Porag", answer: Answer) -> dict[str, Any]:
    """All of an answer but its text, as plain data."""
    details = answer.to_dict()
    del details["text"]
    return {"model_name": rag.model_name, **details}


def token_counts(answers: Sequence[Answer]) -> dict[str, int]:
    """Under the names that both frameworks' token counters read."""
    prompt = sum(answer.usage.prompt_tokens for answer in answers)
    completion = sum(answer.usage.completion_tokens for answer in answers)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def passage_metadata(passage: Passage, **added: Any) -> dict[str, Any]:
    """The document's metadata with our fields. Where it has a name already, ours gets the prefix "porag_"."""
    if isinstance(passage, Source):
        added |= {"number": passage.number, "hop": passage.hop, "cited": passage.cited}
    named = {"source": passage.source, "page": passage.page, "title": passage.title}
    metadata = {name: value for name, value in named.items() if value is not None} | passage.metadata
    ours = {f"porag_{name}" if name in metadata else name: v for name, v in added.items() if v is not None}
    return metadata | ours
