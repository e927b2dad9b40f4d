import copy
from dataclasses import asdict

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import ConfigurableField, RunnablePassthrough
from langchain_tests.integration_tests import RetrieversIntegrationTests

from langchain_ext import PoragLLM, PoragRetriever
from porag_integrations import Index, PoragError
from tests import tiny
from tests.frameworks.handbook import QUESTION, RIGHT, TEXTS, TwoHops
from tests.scripted import hashed_words, scripted, tiny_rag


class TestRetrieverSuite(RetrieversIntegrationTests):
    @property
    def retriever_constructor(self):
        return PoragRetriever

    @property
    def retriever_constructor_params(self):
        index = Index(embedder=hashed_words, reranker=None)
        index.add_texts(TEXTS)
        return {"index": index}

    @property
    def retriever_query_example(self):
        return QUESTION


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.tokens, self.hops, self.results = [], [], []

    def on_llm_new_token(self, token, **_):
        self.tokens.append(token)

    def on_custom_event(self, name, data, **_):
        self.hops.append((name, data["hop"]))

    def on_llm_end(self, response, **_):
        self.results.append(response)


@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_callbacks_get_tokens_hops_sources_and_usage(method, hopping):
    recorder = Recorder()
    list(getattr(PoragLLM(rag=hopping, callbacks=[recorder]), method)(QUESTION))
    ((generation,),) = recorder.results[0].generations
    info, answer = generation.generation_info, hopping.ask(QUESTION)
    assert "".join(recorder.tokens) == generation.text == RIGHT
    assert recorder.hops == [("porag_retrieval", 0), ("porag_retrieval", 1)]
    assert info["sources"] == [asdict(source) for source in answer.sources]
    assert info["usage"]["generated_tokens"] > info["usage"]["completion_tokens"] == len(RIGHT) + 1
    assert (info["model_name"], info["finish_reason"]) == (hopping.model_name, "stop")


async def test_astream_events_shows_hops_before_the_text(hopping):
    chain = PromptTemplate.from_template("{question}") | PoragLLM(rag=hopping)
    events = [event async for event in chain.astream_events({"question": QUESTION})]
    shown = [event for event in events if event["event"] in ("on_custom_event", "on_llm_stream")]
    assert [event["data"]["hop"] for event in shown[:2]] == [0, 1]
    assert "".join(event["data"]["chunk"].text for event in shown[2:]) == RIGHT


def test_a_batch_equals_transformers_one_prompt_at_a_time():
    """User case 7."""
    model, tokenizer = tiny.build_model(eos_token_id=[tiny.END, 40]), tiny.tokenizer()
    prompts = ["Hi.", "long " * 40, "Why?"]
    result = PoragLLM(model=model, tokenizer=tokenizer, max_new_tokens=10).generate(prompts)
    assert tokenizer.pad_token is None
    num_tokens = 0
    for prompt, (generation,) in zip(prompts, result.generations, strict=True):
        chat = [{"role": "user", "content": prompt}]
        tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        output = tiny.reference(model, tokens, 10)
        assert generation.text == tokenizer.decode(output, skip_special_tokens=True)
        num_tokens += len(tokens) + len(output)
    assert result.llm_output["token_usage"]["total_tokens"] == num_tokens


async def test_one_bad_prompt_in_a_batch_fails_alone(rag):
    llm, prompts = PoragLLM(rag=rag), ["Hello", "x" * 5000]
    for good, bad in (
        llm.batch(prompts, return_exceptions=True),
        await llm.abatch(prompts, return_exceptions=True),
    ):
        assert good == rag.ask("Hello").text
        assert isinstance(bad, PoragError) and "context holds 4,096" in str(bad)


def test_a_model_with_no_template_gets_a_plain_transcript():
    """User case 9."""
    with scripted("Yes.") as script:
        PoragLLM(rag=tiny_rag(tokenizer=tiny.build_tokenizer(None))).invoke(
            [("system", "S"), ("human", "Hi")]
        )
    assert script.prompts == ["System: S\n\nUser: Hi\n\nAssistant:"]


async def test_the_cache_key_covers_call_options_roles_and_index_state(rag, index):
    llm = PoragLLM(rag=rag, index=index, retrieval="once", cache=InMemoryCache())
    with scripted("Yes.") as script:

        async def runs_model(prompt, **options):
            before = len(script.prompts)
            llm.invoke(prompt, **options)
            ran = len(script.prompts) - before
            assert await llm.ainvoke(prompt, **options) == llm.batch([prompt], **options)[0]
            assert len(script.prompts) - before == ran
            return bool(ran)

        assert await runs_model("Human: tea")
        assert not await runs_model("Human: tea")
        assert await runs_model([("human", "tea")])
        for options in ({"temperature": 0.5}, {"stop": ["s"]}, {"where": {"team": "a"}}):
            assert await runs_model("Human: tea", **options)
        index.add_texts(["Tea is now served at five."])
        assert await runs_model("Human: tea")


def test_a_source_whose_state_is_unknown_is_never_cached(hopping):
    llm = PoragLLM(rag=hopping, cache=InMemoryCache())
    llm.invoke(QUESTION)
    llm.invoke(QUESTION)
    assert len(hopping.index.filters) == 4


def test_sampling_without_a_seed_varies(rag):
    assert len(set(PoragLLM(rag=rag, temperature=2.0).batch(["Hello"] * 4))) == 4


def test_a_chain_keeps_its_prompt_and_reads_no_passage_twice(rag, index):
    prompt = PromptTemplate.from_template("Use this.\n{context}\n\nQuestion: {question}")
    inputs = {"context": PoragRetriever(index=index, k=3), "question": RunnablePassthrough()}
    with scripted(RIGHT) as script:
        assert (inputs | prompt | PoragLLM(rag=rag, index=index, max_new_tokens=40)).invoke(QUESTION) == RIGHT
    assert all("Use this." in shown and shown.count(TEXTS[0]) == 1 for shown in script.prompts)


def test_it_counts_tokens_binds_and_copies_like_any_llm(rag):
    llm = PoragLLM(rag=rag, tags=["mine"])
    assert llm.get_num_tokens("four") == 4 and llm.tags == ["mine"]
    short = rag.ask("Hello", max_new_tokens=3).text
    assert copy.copy(llm).bind(max_new_tokens=3).invoke("Hello") == short
    configurable = llm.configurable_fields(options=ConfigurableField("options"))
    assert configurable.invoke("Hello", {"configurable": {"options": {"max_new_tokens": 3}}}) == short


def test_a_retriever_applies_filters_from_the_core_the_constructor_and_the_call(index):
    def found(retriever, **options):
        return {document.id for document in retriever.invoke(QUESTION, **options)}

    rag = tiny_rag(index=index, where={"team": "b"})
    assert found(PoragRetriever(rag=rag)) == {"b", "d"}
    assert found(PoragRetriever(rag=rag, where={"team": "a"})) == {"a", "c", "e"}
    assert found(PoragRetriever(index=index), where={"team": []}) == set()
    configurable = PoragRetriever(index=index).configurable_fields(k=ConfigurableField("k"))
    assert len(configurable.invoke(QUESTION, {"configurable": {"k": 1}})) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": 1}, "without adaptive=True"),
        ({"model": "unused"}, "without adaptive=True"),
        ({"k": 0}, "k must be"),
        ({"index": None}, "needs index="),
        ({"adaptive": True, "k": 2, "max_passages": 3}, "one of them"),
        ({"adaptive": True, "mode": "vector"}, "Unknown option 'mode'"),
    ],
)
def test_a_retriever_refuses_what_it_would_ignore(settings, message):
    with pytest.raises(PoragError, match=message):
        PoragRetriever(**{"index": TwoHops(), **settings})


async def test_an_adaptive_retriever_returns_each_hops_passages_once(hopping):
    """User case 18."""
    retriever = PoragRetriever(rag=hopping, adaptive=True)
    documents = retriever.invoke(QUESTION, where={"team": "a"})
    marks = [(d.id, d.metadata["number"], d.metadata["hop"]) for d in documents]
    assert marks == [("a", 1, 0), ("b", 2, 0), ("c", 3, 1)]
    assert [d.metadata["cited"] for d in documents[1:]] == [False, True]
    assert hopping.index.filters == [{"team": "a"}] * 2
    assert await retriever.ainvoke(QUESTION) == documents
    assert len(retriever.invoke(QUESTION, k=1)) == 1


def test_a_documents_own_metadata_is_never_overwritten(index):
    index.add_texts(["Final result"], [{"score": "3-1"}])
    (document,) = PoragRetriever(index=index, k=1).invoke("Final result")
    assert (document.metadata["score"], document.metadata["porag_score"]) == ("3-1", 1)
