import pytest
from llama_index.core import Document, PromptTemplate, Settings, get_response_synthesizer
from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler, TokenCountingHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.core.llms import ChatMessage, ImageBlock
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import MetadataMode

from llamaindex_ext import PoragLLM, PoragQueryEngine, PoragRetriever
from porag_integrations import Index, Porag, PoragError
from tests import tiny
from tests.frameworks.handbook import ONE_HOP, QUESTION, RIGHT, TEXTS, TwoHops, guess_until_read
from tests.scripted import hashed_words, scripted


def test_only_the_given_models_are_used_and_settings_stay_untouched(monkeypatch):
    """User cases 13 and 14."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    before, embedded, passes = dict(vars(Settings)), [], []
    model = tiny.build_model()
    model.register_forward_hook(lambda *_: passes.append(1))
    index = Index(embedder=lambda texts: embedded.extend(texts) or hashed_words(texts), reranker=None)
    index.add_documents([Document(text=text) for text in TEXTS])
    engine = PoragQueryEngine(
        model=model, tokenizer=tiny.tokenizer(), index=index, max_new_tokens=5, grounding="off"
    )
    passes.clear()
    response = engine.query(QUESTION)
    assert len(passes) == response.metadata["usage"]["forward_passes"] > 0
    assert QUESTION in embedded and response.source_nodes
    PoragLLM(rag=engine.rag).complete(QUESTION)
    PoragRetriever(index=index).retrieve(QUESTION)
    assert vars(Settings) == before


async def test_a_stream_ends_with_the_sources_of_every_hop(hopping):
    """User cases 16 and 18."""
    engine = PoragQueryEngine(rag=hopping, streaming=True)
    streamed, awaited = engine.query(QUESTION), await engine.aquery(QUESTION)
    assert (type(streamed), type(awaited)) == (StreamingResponse, AsyncStreamingResponse)
    whole = engine.query(QUESTION, streaming=False)
    for response in (streamed.get_response(), await awaited.get_response(), whole):
        assert response.response == RIGHT
        marks = [(n.node_id, n.metadata["number"], n.metadata["hop"]) for n in response.source_nodes]
        assert marks == [("a", 1, 0), ("b", 2, 0), ("c", 3, 1)]
        assert [node.metadata["cited"] for node in response.source_nodes[1:]] == [False, True]
        assert response.metadata["finish_reason"] == "stop"
    shown = whole.source_nodes[2].node.get_content(MetadataMode.LLM)
    assert shown == f"source: c.md\npage: 7\n\n{RIGHT}"


def test_a_stream_with_no_hits_is_still_a_stream(rag, index):
    """User case 16."""
    response = PoragQueryEngine(rag=rag, index=index, streaming=True).query(QUESTION, where={"team": "z"})
    assert "matches the filter" in "".join(response.response_gen)
    assert (response.source_nodes, response.metadata["finish_reason"]) == ([], "no_evidence")


def test_two_citations_of_one_page_have_their_own_ids_and_spans(rag):
    """User case 17."""
    page = "\n\n".join(
        ["The vault code is 4417.", *["Nothing happens here. " * 4] * 3, "The vault guard is Ivo."]
    )
    index = Index(embedder=hashed_words, reranker=None, chunk_tokens=24)
    index.add_texts([page], [{"source": "manual.pdf", "page": 3}])
    engine = PoragQueryEngine(rag=rag, index=index, retrieval="once", max_new_tokens=60)
    with scripted("The code is 4417. The guard is Ivo."):
        cited = [n.node for n in engine.query("vault code and guard?").source_nodes if n.metadata["cited"]]
    assert len({node.node_id for node in cited}) == 2
    for node in cited:
        assert page[node.start_char_idx : node.end_char_idx] == node.text
        assert (node.ref_doc_id, node.metadata["page"]) == ("manual.pdf", 3)


def test_each_search_is_an_event_within_one_query_span(hopping, monkeypatch):
    events, spans, debug = [], SimpleSpanHandler(), LlamaDebugHandler(print_trace_on_end=False)

    class Recorder(BaseEventHandler):
        def handle(self, event, **_):
            events.append(event)

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Recorder()])
    monkeypatch.setattr(get_dispatcher(), "span_handlers", [spans])
    PoragQueryEngine(rag=hopping, callback_manager=CallbackManager([debug])).query(QUESTION)
    searches = ["RetrievalStartEvent", "RetrievalEndEvent"] * 2
    assert [event.class_name() for event in events] == ["QueryStartEvent", *searches, "QueryEndEvent"]
    assert [[node.node_id for node in event.nodes] for event in events[2:5:2]] == [["a", "b"], ["c"]]
    assert sum(span.id_.startswith("PoragQueryEngine.query") for span in spans.completed_spans) == 1
    assert [len(debug.get_event_pairs(kind)) for kind in (CBEventType.QUERY, CBEventType.RETRIEVE)] == [1, 2]


@pytest.mark.parametrize("streaming", [False, True])
def test_a_search_is_reported_before_the_model_writes_on(rag, streaming):
    written_at_search = []

    class Recorder(LlamaDebugHandler):
        def on_event_start(self, event_type, *arguments, **options):
            if event_type == CBEventType.RETRIEVE:
                written_at_search.append(script.num_tokens)
            return super().on_event_start(event_type, *arguments, **options)

    manager = CallbackManager([Recorder(print_trace_on_end=False)])
    engine = PoragQueryEngine(rag=rag, index=TwoHops(), retrieval=ONE_HOP, callback_manager=manager)
    with scripted(guess_until_read) as script:
        assert str(engine.query(QUESTION, streaming=streaming, max_new_tokens=40)) == RIGHT
    first, second = written_at_search
    assert first <= 1 < second < script.num_tokens


def test_the_llm_and_retriever_work_in_llamaindexs_own_engine(rag, index, monkeypatch):
    monkeypatch.setattr(Settings, "_callback_manager", Settings._callback_manager)  # Its synthesizer sets it.
    llm = PoragLLM(rag=rag, max_new_tokens=40)
    retriever = PoragRetriever(index=index, similarity_top_k=2)
    engine = RetrieverQueryEngine(retriever, get_response_synthesizer(llm=llm))
    with scripted(RIGHT) as script:
        response = engine.query(QUESTION)
    assert response.response == RIGHT and len(response.source_nodes) == 2
    assert TEXTS[0] in script.prompts[0] and script.prompts[0].startswith("<|im_start|>system")
    assert (llm.metadata.context_window, llm.metadata.num_output) == (4096, 40)


async def test_retriever_options_apply_to_one_call_only(index, hopping):
    retriever = PoragRetriever(index=index, k=3)
    assert len(retriever.retrieve(QUESTION, similarity_top_k=1)) == 1
    assert {n.node_id for n in await retriever.aretrieve(QUESTION, where={"team": "b"})} == {"b", "d"}
    assert len(retriever.retrieve(QUESTION)) == 3
    assert [n.node_id for n in PoragRetriever(rag=hopping, adaptive=True).retrieve(QUESTION)] == list("abc")
    with pytest.raises(PoragError, match="'top_kk'"):
        retriever.retrieve(QUESTION, top_kk=1)


def test_the_system_prompt_is_given_once(rag):
    llm = PoragLLM(rag=rag, system_prompt="Be brief.")
    with scripted("Yes.") as script:
        llm.complete("Hi"), llm.chat([ChatMessage(content="Hi")]), llm.predict(PromptTemplate("Hi"))
    assert len(set(script.prompts)) == 1 and script.prompts[0].count("Be brief.") == 1


def test_usage_reaches_the_token_counter_once(rag):
    counter = TokenCountingHandler(tokenizer=str.split)
    llm = PoragLLM(rag=rag, callback_manager=CallbackManager([counter]))
    *_, last = llm.stream_complete("Hello")
    answer = rag.ask("Hello")
    assert last.text == answer.text and last.raw["finish_reason"] == answer.finish_reason
    assert counter.total_llm_token_count == answer.usage.prompt_tokens + answer.usage.completion_tokens


def test_what_cannot_apply_is_refused(rag):
    with pytest.raises(PoragError, match="chat template"):
        PoragLLM(rag=rag, messages_to_prompt=str)
    with pytest.raises(PoragError, match="must be text"):
        PoragLLM(rag=rag).chat([ChatMessage(blocks=[ImageBlock(image=b"pixels")])])


def test_a_real_model_answers_from_the_index(index):
    rag = Porag(tiny.SMOL, index, max_new_tokens=16, max_passages=2)
    response = PoragQueryEngine(rag=rag).query("Where was Mira Quell born?")
    assert "Oslo" in response.response
    assert "c" in [node.node_id for node in response.source_nodes if node.metadata["cited"]]
