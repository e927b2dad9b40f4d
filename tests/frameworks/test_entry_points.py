"""What every way of asking, in either framework, has in common."""

import asyncio
import subprocess
import sys
import threading
from contextlib import aclosing, closing

import numpy as np
import pytest
from langchain_core.prompts import ChatPromptTemplate
from llama_index.core.llms import ChatMessage
from tokenizers.processors import TemplateProcessing

import langchain_ext as lc
import llamaindex_ext as li
from porag_integrations import Event, Index, Porag, PoragError
from porag_integrations.scalers import SCALERS
from tests import tiny
from tests.frameworks.handbook import ONE_HOP, QUESTION, RIGHT, TwoHops
from tests.scripted import scripted, tiny_rag


def user(text):
    return [ChatMessage(role="user", content=text)]


async def collected(stream):
    return [item async for item in stream]


async def ask_async(kind, method, question, own, call):
    result = getattr(kind(**own), method)(question, **call)
    result = await result if hasattr(result, "__await__") else result
    result = getattr(result, "response_gen", result)
    return await collected(result) if hasattr(result, "__aiter__") else result


def entry_point(kind, method, wrap, read, **fixed):
    def ask(question, own, call):
        if method.startswith("a"):
            return read(asyncio.run(ask_async(kind, method, wrap(question), own | fixed, call)))
        result = getattr(kind(**own, **fixed), method)(wrap(question), **call)
        return read(getattr(result, "response_gen", result))

    return pytest.param(ask, id=f"{kind.__module__}-{method}{'-streaming' if fixed else ''}")


def deltas(stream):
    return "".join(item.delta for item in stream)


every_entry_point = pytest.mark.parametrize(
    "ask",
    [
        entry_point(kind, prefix + method, wrap, read, **fixed)
        for prefix in ("", "a")
        for kind, method, wrap, read, fixed in [
            (lc.PoragLLM, "invoke", str, str, {}),
            (lc.PoragLLM, "batch", lambda text: [text, text], lambda texts: texts[1], {}),
            (lc.PoragLLM, "stream", str, "".join, {}),
            (li.PoragLLM, "complete", str, lambda response: response.text, {}),
            (li.PoragLLM, "stream_complete", str, deltas, {}),
            (li.PoragLLM, "chat", user, lambda response: response.message.content, {}),
            (li.PoragLLM, "stream_chat", user, deltas, {}),
            (li.PoragQueryEngine, "query", str, lambda response: response.response, {}),
            (li.PoragQueryEngine, "query", str, "".join, {"streaming": True}),
        ]
    ],
)


@every_entry_point
def test_gives_the_text_of_ask_and_no_prompt(ask, rag):
    """User case 1."""
    text = ask("Repeat MARK-731", {"rag": rag}, {})
    assert text == rag.ask("Repeat MARK-731").text != ""
    assert "MARK-731" not in text and "im_start" not in text


@every_entry_point
def test_options_of_the_constructor_and_the_call_are_used(ask, rag):
    """User case 13."""
    own = {"rag": rag, "temperature": 1.5, "seed": 1, "max_new_tokens": 7}
    expected = rag.ask("Hello", temperature=1.5, seed=2, max_new_tokens=7).text
    assert ask("Hello", own, {"seed": 2}) == expected != ask("Hello", own, {})
    for mistake in ((own | {"temprature": 1}, {}), (own, {"temprature": 1})):
        with pytest.raises(PoragError, match="Unknown option 'temprature'"):
            ask("Hello", *mistake)
    with pytest.raises(PoragError, match="The question is empty"):
        ask(" ", own, {})


@every_entry_point
def test_a_stop_string_ends_decoding_and_never_shows_after_a_hop(ask, rag):
    """User case 2."""
    own = {"rag": rag, "index": TwoHops(), "retrieval": ONE_HOP, "max_new_tokens": 200}
    with scripted(lambda prompt: "a\nObservation: " + "b" * 150 if "Oslo" in prompt else "Paris.") as script:
        assert ask(QUESTION, own, {"stop": ["\nObservation:"]}) == "a"
    assert script.num_tokens < 50


@every_entry_point
def test_the_error_of_a_second_search_reaches_the_caller(ask, hopping):
    """User case 10."""
    with pytest.raises(ConnectionError, match="store is down"):
        ask(QUESTION, {"rag": hopping}, {"index": TwoHops(ConnectionError("store is down"))})
    assert ask(QUESTION, {"rag": hopping}, {}) == RIGHT


@every_entry_point
def test_a_scaler_gives_only_its_winner(ask, rag):
    options = {"scaler": "best_of_n", "samples": 2, "seed": 3}
    assert ask("Hello", {"rag": rag}, options) == rag.ask("Hello", **options).text


@pytest.mark.parametrize("scaler", SCALERS)
def test_every_scaler_works_in_both_frameworks(scaler):
    rag, options = tiny_rag(index=TwoHops()), {"scaler": scaler, "token_budget": 600, "seed": 0}
    with scripted(RIGHT):
        chat = lc.ChatPorag(rag=rag).invoke(QUESTION, **options)
        response = li.PoragQueryEngine(rag=rag).query(QUESTION, **options)
    assert chat.text == str(response) == RIGHT
    assert chat.response_metadata["candidates"] and response.metadata["candidates"]


@every_entry_point
def test_progress_never_reaches_the_text(ask, rag, monkeypatch):
    events = Porag._events

    def with_progress(*arguments):
        yield Event("progress", "Weighing candidates")
        yield from events(*arguments)

    expected = rag.ask("Hello").text
    monkeypatch.setattr(Porag, "_events", with_progress)
    assert ask("Hello", {"rag": rag}, {}) == expected


@pytest.mark.parametrize(
    ("kind", "method", "question"),
    [
        (lc.PoragLLM, "ainvoke", QUESTION),
        (lc.PoragLLM, "abatch", [QUESTION] * 2),
        (lc.PoragLLM, "astream", QUESTION),
        (lc.PoragLLM, "astream_events", QUESTION),
        (lc.PoragRetriever, "ainvoke", QUESTION),
        (li.PoragLLM, "acomplete", QUESTION),
        (li.PoragLLM, "astream_chat", user(QUESTION)),
        (li.PoragQueryEngine, "aquery", QUESTION),
        (li.PoragRetriever, "aretrieve", QUESTION),
    ],
)
async def test_async_calls_leave_the_event_loop_free(kind, method, question, rag):
    """User case 3. The search waits for a heartbeat, which a blocked loop could not send."""
    loop, beats = asyncio.get_running_loop(), []

    class Waiting(TwoHops):
        def search(self, *arguments, **keywords):
            beat = threading.Event()
            loop.call_soon_threadsafe(beat.set)
            beats.append(beat.wait(10))
            return super().search(*arguments, **keywords)

    await ask_async(kind, method, question, {"rag": rag, "index": Waiting()}, {})
    assert beats and all(beats)


@pytest.mark.parametrize(
    "start",
    [
        lambda own: lc.PoragLLM(**own).stream("Go"),
        lambda own: li.PoragLLM(**own).stream_complete("Go"),
        lambda own: li.PoragQueryEngine(streaming=True, **own).query("Go").response_gen,
    ],
)
def test_closing_a_stream_ends_decoding(start, rag):
    """User case 10."""
    with scripted("x" * 500) as script, closing(start({"rag": rag, "max_new_tokens": 500})) as stream:
        next(stream), next(stream)
    assert script.num_tokens < 50 and rag._backend.engine.running == []
    assert lc.PoragLLM(rag=rag).invoke("Hello") == rag.ask("Hello").text


async def test_closing_an_async_stream_ends_decoding(rag):
    with scripted("x" * 3000) as script:
        async with aclosing(lc.PoragLLM(rag=rag).astream("Go", max_new_tokens=3000)) as stream:
            await anext(stream), await anext(stream)
        while rag._backend.engine.running:
            await asyncio.sleep(0.01)
    assert script.num_tokens < 3000


def test_both_frameworks_give_a_chat_its_template_and_one_bos():
    """User cases 9 and 15."""
    tokenizer = tiny.build_tokenizer("<|endoftext|>" + tiny.TEMPLATE)
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello."), ("user", "And {topic}?")]
    messages = [{"role": role, "content": text.format(topic="tea")} for role, text in turns]
    rag = tiny_rag(tokenizer=tokenizer)
    chain = ChatPromptTemplate(turns) | lc.PoragLLM(rag=rag)
    with scripted("Yes.") as script:
        chain.invoke({"topic": "tea"})
        list(chain.stream({"topic": "tea"}))
        chain.batch([{"topic": "tea"}] * 2)
        lc.PoragLLM(rag=rag).generate_prompt([chain.first.invoke({"topic": "tea"})])
        li.PoragLLM(rag=rag).chat([ChatMessage(**message) for message in messages])
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert script.prompt_tokens == [expected] * 6
    assert expected.count(0) == 1


def test_both_frameworks_show_the_same_falling_scores():
    """User case 24."""
    vectors = {"same": [2, 0], "orthogonal": [0, 3], "opposite": [-1, 0]}
    index = Index(embedder=lambda texts: np.array([vectors[text] for text in texts]), reranker=None)
    index.add_texts(list(vectors))
    documents = lc.PoragRetriever(index=index, mode="vector").invoke("same")
    nodes = li.PoragRetriever(index=index, mode="vector").retrieve("same")
    assert [d.metadata["score"] for d in documents] == [node.score for node in nodes] == [1, 0.5, 0]


@pytest.mark.parametrize("kind", [lc.PoragLLM, lc.PoragRetriever, li.PoragLLM, li.PoragQueryEngine])
def test_a_shared_model_is_not_loaded_again(kind, rag, index):
    adaptive = {"adaptive": True} if kind is lc.PoragRetriever else {}
    assert kind(rag=rag, index=index, **adaptive).rag is rag
    for settings, message in [
        ({"rag": rag, "dtype": "float16"}, "already loaded, so dtype"),
        ({"rag": "a name"}, "must be a Porag"),
        ({"rag": rag, "retriever": index}, "not both"),
        ({"model": "unused", "top_p": 7}, "top_p must be"),
    ]:
        with pytest.raises(PoragError, match=message):
            kind(index=index, **settings, **adaptive)


def test_a_missing_extra_names_the_install_command():
    code = (
        "import sys; sys.modules.update(langchain_core=None, llama_index=None)\n"
        "for name in ('langchain_ext', 'llamaindex_ext'):\n"
        "    try: __import__(name)\n"
        "    except ImportError as error: print(error)"
    )
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert 'pip install ".[langchain]"' in lines[0] and 'pip install ".[llamaindex]"' in lines[1]
