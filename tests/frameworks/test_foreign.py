"""Other frameworks' retrievers as the source of passages."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_chroma import Chroma
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableLambda
from llama_index.core import VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.schema import TextNode

import langchain_ext as lc
import llamaindex_ext as li
from porag_integrations import Index, PoragError
from porag_integrations.search.foreign import as_searcher
from tests.frameworks.handbook import ONE_HOP, QUESTION, RIGHT, TEXTS, guess_until_read
from tests.scripted import hashed_words, scripted

METADATAS = [{"team": "ab"[n % 2], "file_name": f"{n}.md"} for n in range(len(TEXTS))]


class LangChainWords(Embeddings):
    def embed_documents(self, texts):
        return hashed_words(texts)

    def embed_query(self, text):
        return hashed_words([text])[0]


class LlamaIndexWords(BaseEmbedding):
    def _get_text_embedding(self, text):
        return hashed_words([text])[0]

    _get_query_embedding = _get_text_embedding

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("chroma"))
    store = Chroma.from_texts(TEXTS, LangChainWords(), METADATAS, list("abcde"), persist_directory=folder)
    nodes = [TextNode(id_=i, text=t, metadata=m) for i, t, m in zip("abcde", TEXTS, METADATAS, strict=True)]
    index = VectorStoreIndex(nodes, embed_model=LlamaIndexWords())
    return {
        "langchain store": store,
        "langchain retriever": store.as_retriever(search_kwargs={"k": 5}),
        "llamaindex index": index,
        "llamaindex retriever": index.as_retriever(similarity_top_k=5),
    }


@pytest.fixture(params=["langchain store", "langchain retriever", "llamaindex index", "llamaindex retriever"])
def source(request, sources):
    return sources[request.param]


def test_a_search_gives_passages_and_honours_k_and_where(source):
    searcher = as_searcher(source)
    best, second = searcher.search(RIGHT, k=2)
    assert (best.id, best.text, best.source) == ("c", RIGHT, "2.md")
    assert best.score > second.score
    assert {passage.id for passage in searcher.search(RIGHT, 2, {"team": "b"})} == {"b", "d"}
    assert searcher.search(RIGHT, 2, {"team": []}) == []
    assert as_searcher(searcher) is searcher


def test_it_serves_every_hop_in_either_framework(source, rag):
    own = {"rag": rag, "retrieval": ONE_HOP, "max_passages": 3, "max_new_tokens": 40, "where": {"team": "a"}}
    with scripted(guess_until_read):
        assert lc.PoragLLM(retriever=source, **own).invoke(QUESTION) == RIGHT
        response = li.PoragQueryEngine(index=source, **own).query(QUESTION)
    assert response.response == RIGHT
    assert [search["hop"] for search in response.metadata["retrievals"]] == [0, 1]
    assert {node.metadata["team"] for node in response.source_nodes} == {"a"}


values = st.sampled_from(["a", "1", 1, 2.5, True])
conditions = st.one_of(
    values,
    st.lists(values, max_size=2),
    st.dictionaries(st.sampled_from(["$eq", "$ne", "$contains"]), values, min_size=1),
    st.dictionaries(st.sampled_from(["$gt", "$lte"]), st.sampled_from(["a", 1]), min_size=1),
)
keys = st.sampled_from(["x", "y"])


@given(
    st.lists(st.dictionaries(keys, values | st.lists(values, max_size=2)), min_size=1, max_size=5),
    st.lists(st.dictionaries(keys, conditions), max_size=2),
)
def test_a_filter_means_what_it_means_to_an_index(metadatas, clauses):
    documents = [Document(f"text {n}", id=str(n), metadata=metadata) for n, metadata in enumerate(metadatas)]
    with Index(embedder=hashed_words, reranker=None) as index:
        index.add_documents(documents)
        ours, theirs = (
            {passage.id for passage in searcher.search("text", 9, {"$or": clauses})}
            for searcher in (index, as_searcher(RunnableLambda(lambda _: documents)))
        )
    assert ours == theirs


def test_documents_without_ids_get_stable_distinct_ones():
    documents = [Document("one", metadata={"start_index": 5}), Document(" "), Document("two")]
    searcher = as_searcher(RunnableLambda(lambda _: documents))
    one, two = searcher.search("any")
    assert one.id != two.id and searcher.search("other") == [one, two]
    assert (one.start, one.end) == (5, 8)


def test_what_is_no_retriever_is_refused(sources):
    with pytest.raises(PoragError, match="must return a list of documents"):
        as_searcher(RunnableLambda(lambda query: query)).search("any")
    with pytest.raises(PoragError, match="mode and rerank"):
        lc.PoragRetriever(retriever=sources["langchain retriever"], mode="vector")
