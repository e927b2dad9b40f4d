"""`PoragRetriever`: passages as LangChain documents."""

from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import Field

from porag_integrations import Passage, Porag
from porag_integrations.binding import afind, bind_retriever, find, passage_metadata


class PoragRetriever(BaseRetriever):
    """Searches an index. `k`, `where`, `mode` and `rerank` can be given here and to each call.

    With `adaptive=True`, a local model answers the query and every passage that it read is returned, so any
    LLM gains multi-hop retrieval. It then takes the arguments of `Porag`, or `rag=`; `k` is `max_passages`.
    """

    k: int | None = None
    adaptive: bool = False
    rag: Porag | None = Field(exclude=True, repr=False)
    options: dict[str, Any] = Field(exclude=True)

    def __init__(self, *, k: int | None = None, adaptive: bool = False, **settings: Any) -> None:
        own = {name: settings.pop(name) for name in BaseRetriever.model_fields if name in settings}
        own |= {"k": k, "adaptive": adaptive}
        super().__init__(**own, **bind_retriever(settings, adaptive, k))

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return list(map(to_document, find(self.rag, self.adaptive, query, *self._layers(kwargs))))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return list(map(to_document, await afind(self.rag, self.adaptive, query, *self._layers(kwargs))))

    def _layers(self, call: dict[str, Any]) -> list[dict[str, Any]]:
        call.pop("verbose", None)  # `invoke` has used it.
        return [self.options, {"k": self.k}, call]


def to_document(passage: Passage) -> Document:
    metadata = passage_metadata(passage, score=passage.score, start_index=passage.start)
    return Document(passage.text, id=passage.id, metadata=metadata)
