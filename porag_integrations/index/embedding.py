"""Every kind of embedder behind one interface, and the guard that keeps an index to a single one."""

import logging
import os
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import PoragError
from .backend import Storage
from .models import SharedModel, plain_tokenizer, similar_lengths
from .records import Stamp, Vectors, unit

logger = logging.getLogger(__name__)

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# One model in another precision or on another device stays above the first; unrelated models land near 0.
_SAME_MODEL_COSINE = 0.98
_RELATED_COSINE = 0.5


def _is_sentence_transformer(model: object) -> bool:
    return hasattr(model, "encode_query") and hasattr(model, "encode_document")


def _identify(model: Any) -> tuple[str, str]:
    """The name and kind for a `Stamp`."""
    if isinstance(model, str) and model.strip():
        return (os.path.abspath(model) if os.path.isdir(model) else model), "model"
    if _is_sentence_transformer(model):
        if name := getattr(getattr(model, "tokenizer", None), "name_or_path", None):
            return _identify(name)
    elif not (callable(model) or hasattr(model, "embed_documents") or hasattr(model, "get_query_embedding")):
        raise PoragError(
            "An embedder is a model name, a SentenceTransformer, a LangChain or LlamaIndex embedding, "
            f"or a function from texts to vectors, not {model!r}."
        )
    for attribute in ("model_name", "model", "model_id", "name"):
        if isinstance(name := getattr(model, attribute, None), str) and name not in ("", "unknown"):
            return name, "named"
    return getattr(model, "__qualname__", type(model).__qualname__), "object"


class Embedder:
    """A prefix of None leaves the choice to the model, which may have prompts of its own."""

    def __init__(
        self, model: Any, query_prefix: str | None, document_prefix: str | None, device: str | None
    ) -> None:
        self.name, self.kind = _identify(model)
        self.query_prefix, self.document_prefix = query_prefix, document_prefix
        self._shared = SharedModel.of(model, "SentenceTransformer", device)

    @cached_property
    def tokenizer(self) -> Any:
        with self._shared.use() as model:
            # LangChain's and LlamaIndex's Hugging Face classes keep a SentenceTransformer inside.
            return plain_tokenizer(self._inner(model))

    @cached_property
    def max_tokens(self) -> int | None:
        """The room for a titled passage, where the model tells us."""
        with self._shared.use() as outer:
            model = self._inner(outer)
            if not self.tokenizer or not (longest := getattr(model, "max_seq_length", None)):
                return None
            prefixes = [self.document_prefix or "", *getattr(model, "prompts", {}).values()]
            return longest - max(len(self.tokenizer.encode(prefix or "")) for prefix in prefixes)

    @staticmethod
    def _inner(model: Any) -> Any:
        held = (getattr(model, attribute, None) for attribute in ("_client", "_model"))
        return next(filter(_is_sentence_transformer, held), model)

    def documents(self, texts: Sequence[str]) -> Vectors:
        with self._shared.use() as model:
            if _is_sentence_transformer(model):
                encoded: dict[int, Any] = {}
                for group in similar_lengths(model, self.tokenizer, texts):
                    batch = [texts[position] for position in group]
                    options = {
                        "prompt": self.document_prefix,
                        "batch_size": len(batch),
                        "show_progress_bar": False,
                    }
                    encoded.update(zip(group, model.encode_document(batch, **options), strict=True))
                return self._checked([encoded[position] for position in range(len(texts))], len(texts))
            embed = getattr(model, "embed_documents", None) or getattr(
                model, "get_text_embedding_batch", model
            )
            return self._checked(embed([(self.document_prefix or "") + text for text in texts]), len(texts))

    def query(self, text: str) -> Vectors:
        prefixed = (self.query_prefix or "") + text
        with self._shared.use() as model:
            if _is_sentence_transformer(model):
                vectors = model.encode_query([text], prompt=self.query_prefix, show_progress_bar=False)
            elif hasattr(model, "get_query_embedding"):
                vectors = [model.get_query_embedding(prefixed)]
            elif hasattr(model, "embed_documents"):
                vectors = [model.embed_query(prefixed)]
            else:
                vectors = model([prefixed])
        return self._checked(vectors, 1)[0]

    def _checked(self, result: Any, count: int) -> Vectors:
        try:
            vectors = np.array(
                result.detach().cpu().tolist() if hasattr(result, "detach") else result, np.float32
            )
        except (TypeError, ValueError):
            vectors = np.empty(0, np.float32)
        if vectors.ndim != 2 or len(vectors) != count or not vectors.size:
            raise PoragError(
                f"The embedder {self.name!r} must return one vector for each text, all one length."
            )
        if not np.isfinite(vectors).all():
            raise PoragError(f"The embedder {self.name!r} returned NaN or infinity.")
        return vectors


class GuardedEmbedder:
    """The embedder of one index. Two models can share a name, so we also embed a stored passage again."""

    def __init__(
        self,
        backend: Storage,
        model: Any,
        query_prefix: str | None,
        document_prefix: str | None,
        device: str | None,
        multilingual: bool = False,
    ) -> None:
        if multilingual and model is None and not ((stamp := backend.stamp()) and stamp.multilingual):
            model = MULTILINGUAL_EMBEDDER
        self._multilingual = multilingual
        self._backend, self._model, self._device = backend, model, device
        self._query_prefix, self._document_prefix = query_prefix, document_prefix
        self._lock = threading.RLock()
        self._embedder: Embedder | None = None
        self._stamp: Stamp | None = None
        self._dimension: int | None = None
        self._verified = False
        if model is not None:
            embedder = self.current()
            if self._stamp and embedder.name != self._stamp.name:
                self._verified_embedder()

    @property
    def name(self) -> str:
        if stamp := self._backend.stamp():
            return stamp.name
        return DEFAULT_EMBEDDER if self._model is None else _identify(self._model)[0]

    def current(self) -> Embedder:
        """Chosen anew if another process has stamped the index since we last looked."""
        with self._lock:
            stamp = self._stamp or self._backend.stamp()
            if self._embedder is None or stamp != self._stamp:
                self._embedder = self._choose(stamp)
                self._stamp, self._verified = stamp, False
                self._dimension = stamp.dimension if stamp else None
            return self._embedder

    def _choose(self, stamp: Stamp | None) -> Embedder:
        if stamp is None:
            model = DEFAULT_EMBEDDER if self._model is None else self._model
            return Embedder(model, self._query_prefix, self._document_prefix, self._device)
        if self._model is None and stamp.kind != "model":
            raise PoragError(
                f"{self._backend.label} was built with the embedder {stamp.name!r}, which cannot be loaded "
                "by name. Pass it as embedder=, or search by keyword."
            )
        if self._document_prefix is not None and self._document_prefix != (stamp.document_prefix or ""):
            raise PoragError(
                f"{self._backend.label} was built with the document prefix {stamp.document_prefix!r}, "
                f"not {self._document_prefix!r}."
            )
        query_prefix = stamp.query_prefix if self._query_prefix is None else self._query_prefix
        model = stamp.name if self._model is None else self._model
        embedder = Embedder(model, query_prefix, stamp.document_prefix, self._device)
        names = (stamp.name, embedder.name)
        # A folder's or a function's name says nothing about the model; those are left to the probe.
        telling = "object" not in (stamp.kind, embedder.kind) and not any(map(os.path.isabs, names))
        if telling and len({name.rpartition("/")[2].lower() for name in names}) > 1:
            raise self._mismatch(stamp, embedder)
        return embedder

    def _mismatch(self, stamp: Stamp, embedder: Embedder) -> PoragError:
        given = f"this {embedder.name!r} gives other vectors" if embedder.name == stamp.name else None
        return PoragError(
            f"{self._backend.label} was built with the embedder {stamp.name!r}, "
            f"{f'but {given}' if given else f'not {embedder.name!r}'}. Use that one, or build a new index."
        )

    def _verified_embedder(self) -> Embedder:
        with self._lock:
            embedder = self.current()
            if not self._verified:
                if self._stamp:
                    cosine = self._agreement(embedder, 1)
                    if embedder.name != self._stamp.name if cosine is None else cosine < _SAME_MODEL_COSINE:
                        raise self._mismatch(self._stamp, embedder)
                elif self._backend.foreign:
                    self._verify_foreign(embedder)
                self._verified = True
            return embedder

    def _agreement(self, embedder: Embedder, count: int) -> float | None:
        """The best cosine between a stored vector and a fresh one of the same text."""
        if not (samples := self._backend.samples(count)):
            return None
        stored = np.stack([vector for _, vector in samples])
        fresh = embedder.documents([text for text, _ in samples])
        self._dimension = stored.shape[1]
        if fresh.shape != stored.shape:
            return -1.0
        return 1.0 if np.array_equal(fresh, stored) else float((unit(fresh) * unit(stored)).sum(axis=1).max())

    def _verify_foreign(self, embedder: Embedder) -> None:
        cosine = self._agreement(embedder, 3)
        if cosine is not None and cosine < _RELATED_COSINE:
            message = f"{self._backend.label} does not seem to have been built with {embedder.name!r}."
            if self._model is None:
                raise PoragError(f"{message} Pass the embedder that wrote it as embedder=.")
            # Its writer may have embedded something other than the stored text; the caller knows best.
            logger.warning(message)

    def _sized(self, embedder: Embedder, vectors: Vectors) -> Vectors:
        if self._dimension not in (None, vectors.shape[-1]):
            raise PoragError(
                f"{self._backend.label} holds vectors of {self._dimension} numbers, "
                f"and the embedder {embedder.name!r} gives {vectors.shape[-1]}."
            )
        return vectors

    def query(self, text: str) -> Vectors:
        embedder = self._verified_embedder()
        return self._sized(embedder, embedder.query(text))

    def documents(self, texts: Sequence[str]) -> tuple[Vectors, Stamp]:
        """The vectors, and the stamp to store with them."""
        embedder = self._verified_embedder()
        vectors = self._sized(embedder, embedder.documents(texts))
        prefixes = (embedder.query_prefix, embedder.document_prefix)
        stamp = Stamp(embedder.name, embedder.kind, vectors.shape[1], *prefixes, self._multilingual)
        return vectors, self._stamp or stamp

    def stamped(self, stamp: Stamp) -> None:
        """Our own vectors are now stored under `stamp`, so there is nothing to verify."""
        with self._lock:
            self._stamp, self._dimension = stamp, stamp.dimension
