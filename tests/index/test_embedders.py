import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from porag_integrations import Passage, PoragError
from porag_integrations.index import Index, extract_text
from porag_integrations.index.embedding import DEFAULT_EMBEDDER
from porag_integrations.index.reranking import DEFAULT_RERANKER
from tests.index.helpers import WordEmbedder, everything, numbered_texts, open_index, write_files


@pytest.fixture
def stamped(tmp_path):
    with open_index(tmp_path, embedder=WordEmbedder("model-a")) as index:
        index.add_texts(["alpha beta"])
    return tmp_path


def test_another_embedder_of_the_same_dimension_is_refused_by_name(stamped):
    """User case 19."""
    with pytest.raises(PoragError, match=r"model-a.*model-b"):
        open_index(stamped, embedder=WordEmbedder("model-b", seed=1))
    with pytest.raises(PoragError, match=r"model-a.*some/model"):
        open_index(stamped, embedder="some/model")
    with pytest.raises(PoragError, match=r"model-a.*embed_documents"):
        open_index(stamped, embedder=WordEmbedder(seed=1).embed_documents)


@pytest.mark.parametrize("change", [{"seed": 1}, {"dimension": 8}])
def test_a_namesake_is_told_by_its_vectors(stamped, change):
    with open_index(stamped, embedder=WordEmbedder("model-a", **change)) as index:
        for use in (lambda: index.search("alpha"), lambda: index.add_texts(["gamma"])):
            with pytest.raises(PoragError, match="gives other vectors"):
                use()


def test_the_same_embedder_in_another_wrapper_is_accepted(stamped):
    assert open_index(stamped, embedder=WordEmbedder().embed_documents).search("alpha")


def test_without_its_embedder_an_index_still_serves_keywords(stamped):
    with Index(stamped, reranker=None) as index:
        assert index.search("alpha", mode="keyword")
        with pytest.raises(PoragError, match=r"model-a.*embedder="):
            index.search("alpha")


def test_a_stamp_made_after_opening_is_respected(tmp_path):
    late = open_index(tmp_path, embedder=WordEmbedder("model-b", seed=1))
    open_index(tmp_path, embedder=WordEmbedder("model-a")).add_texts(["alpha"])
    with pytest.raises(PoragError, match=r"model-a.*model-b"):
        late.add_texts(["beta"])


def test_prefixes_are_applied_and_remembered(tmp_path):
    first, second = WordEmbedder(), WordEmbedder()
    open_index(tmp_path, embedder=first, query_prefix="query: ", document_prefix="passage: ").add_texts(["a"])
    assert open_index(tmp_path, embedder=second).search("b")[0].text == "a"
    assert (first.documents, second.queries) == (["passage: a"], ["query: b"])
    with pytest.raises(PoragError, match="document prefix"):
        open_index(tmp_path, document_prefix="other: ")


class Interrupted(WordEmbedder):
    def embed_documents(self, texts):
        if len(self.documents) > 3_000:
            raise KeyboardInterrupt
        return super().embed_documents(texts)


@pytest.mark.parametrize("as_file", [False, True])
def test_more_than_chromas_batch_limit_with_an_interruption(tmp_path, as_file):
    """User case 20."""
    texts = numbered_texts(0, 5_462)
    folder = write_files(tmp_path / "docs", {"rows.csv": "\n".join(["name", *texts])})

    def write(embedder):
        with open_index(tmp_path / "kb", embedder=embedder) as index:
            index.add(folder) if as_file else index.add_texts(texts)
            return len(index), index.search(texts[-1], 1, mode="vector")[0].text

    first, second = Interrupted(dimension=16), WordEmbedder(dimension=16)
    with pytest.raises(KeyboardInterrupt):
        write(first)
    count, found = write(second)
    assert count == 5_462 and found.endswith(texts[-1])
    assert len(first.documents) + len(second.documents) <= 5_462 + 1


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    body = "The naïve café 东京 serves antidisestablishmentarian pastries. " * 60
    files = {
        "a.md": f"# Zorblax\n\nIt was started by Ana Pérez.\n\n## {'Long heading ' * 90}\n\n{body}",
        "b.txt": "Holidays\n\nStaff may take thirty days off each year.",
    }
    with Index(folder / "kb", chunk_tokens=1_000) as index:
        index.add(write_files(folder / "docs", files))
        yield index, folder / "kb"


def test_real_passages_fit_the_real_embedder(real):
    from sentence_transformers import SentenceTransformer

    index, folder = real
    model = SentenceTransformer(DEFAULT_EMBEDDER)
    passages = index.search("pastries", 100, rerank=False)
    assert len(passages) > 5
    for passage in passages:
        assert len(model.tokenizer(passage.titled_text)["input_ids"]) <= model.max_seq_length
        assert extract_text(passage.source)[passage.start : passage.end] == passage.text
    for embedder in (None, model):
        with open_index(folder, embedder=embedder) as reopened:
            assert everything(reopened, query="how much vacation do I get?")[0].title == "Holidays"


def test_real_reranking_is_the_sigmoid_of_the_logit(real):
    from sentence_transformers import CrossEncoder

    index, _ = real
    model, query = CrossEncoder(DEFAULT_RERANKER), "Who founded Zorblax?"
    passages = index.search(query, 3)
    assert "Ana Pérez" in passages[0].text
    for passage in passages:
        logit = model.predict([(query, passage.titled_text)])[0]
        assert passage.score == pytest.approx(1 / (1 + math.exp(-logit)), rel=0.2)  # Ours runs in 8 bits.
    assert open_index(reranker=model).rerank(query, passages)[0].id == passages[0].id


def test_real_models_serve_threads(real):
    index, _ = real
    passages = [Passage(str(size), "days off " * size) for size in (1, 2, 20)]

    def ask(size):
        query = "holiday " * size
        return index.search(query, rerank=False), index.rerank(query, passages)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(1, 9))) == list(map(ask, range(1, 9)))


def test_a_folder_that_holds_no_model_is_named(tmp_path):
    with pytest.raises(PoragError, match="Cannot load the embedder"):
        Index(embedder=tmp_path).add_texts(["a"])
