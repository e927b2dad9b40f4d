"""What holds on every back end: our engine, transformers' own cache, and each manner of server."""

import asyncio
import json
import warnings
from contextlib import contextmanager

import pytest
from transformers import AutoConfig, AutoModelForCausalLM

from porag_integrations import Porag, PoragError
from porag_integrations.atlas import Adaptive, Signal
from porag_integrations.scalers import SCALERS
from tests import tiny
from tests.backends.stand_in import stand_in
from tests.frameworks.handbook import FORCED_HOP, QUESTION, RIGHT, NewQuery, TwoHops, guess_until_read
from tests.scripted import scripted, tiny_rag

FIRST = "The founder of Zorblax is Mira Quell."


class OnParis:
    def check(self, span):
        return Signal("paris", "Paris", span.start, 1.0, 0.0) if "Paris" in span.text else None


def _model_that_our_engine_refuses():
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model("gemma2", vocab_size=259, eos_token_id=tiny.END, **shape, **heads)
    return AutoModelForCausalLM.from_config(config).eval()


THINKER = {"thought": "Let me see.\n\nParis? No.", "shows": "unopened", "has_switch": False}
SERVERS = {manner: {"manner": manner} for manner in ("vllm", "llamacpp", "ollama")}
SERVERS |= {f"thinker on {manner}": {"manner": manner, **THINKER} for manner in ("vllm", "ollama")}


@pytest.fixture(scope="module", params=["engine", "plain", *SERVERS])
def saying(request):
    """A context manager from a reply, or a function of the prompt, to a `Porag` that writes it."""
    if request.param in ("engine", "plain"):
        with warnings.catch_warnings(action="ignore"):
            rag = (
                tiny_rag() if request.param == "engine" else tiny_rag(model=_model_that_our_engine_refuses())
            )

        @contextmanager
        def local(reply):
            with scripted(reply):
                yield rag

        yield local
        return
    with stand_in(**SERVERS[request.param]) as server:
        rag = Porag(base_url=server.url, grounding="off")

        @contextmanager
        def remote(reply):
            server.reply = reply if callable(reply) else lambda prompt: reply
            yield rag

        yield remote


def test_every_way_of_asking_gives_the_same_text(saying):
    with saying(RIGHT) as rag:
        streamed = "".join(event.text for event in rag.stream("Where?") if event.type == "text")
        answers = [rag.ask("Where?"), asyncio.run(rag.aask("Where?")), *rag.ask_many(["Where?"] * 3)]
    assert {(answer.text, answer.finish_reason) for answer in answers} == {
        (streamed, "stop")
    } and streamed == RIGHT
    assert answers[0].usage.prompt_tokens > 0 and answers[0].usage.completion_tokens > 0


def test_limits_and_stop_strings_end_an_answer(saying):
    with saying(RIGHT) as rag:
        assert rag.ask("Where?", stop=" born").text == "Mira Quell was"
        for options, reason in (({"max_new_tokens": 3}, "length"), ({"token_budget": 3}, "token_budget")):
            cut = rag.ask("Where?", **options)
            assert cut.finish_reason == reason and cut.text and RIGHT.startswith(cut.text)
            assert cut.usage.completion_tokens > 3 if cut.thinking else cut.usage.completion_tokens == 3


def test_a_hop_rewrites_the_draft(saying):
    with saying(guess_until_read) as rag:
        answer = rag.ask(QUESTION, index=TwoHops(), retrieval=FORCED_HOP)
    assert answer.text == RIGHT and [source.hop for source in answer.sources] == [0, 0, 1]


def test_a_hop_in_the_second_sentence_keeps_the_first(saying):
    with saying(lambda prompt: f"{FIRST} {guess_until_read(prompt)}") as rag:
        events = list(rag.stream(QUESTION, index=TwoHops(), retrieval=Adaptive((OnParis(),), NewQuery())))
    assert "".join(e.text for e in events if e.type == "text") == events[-1].answer.text == f"{FIRST} {RIGHT}"


def test_claims_are_checked_by_default(saying):
    with saying(f"{FIRST} The moon is made of cheese.") as rag:
        answer = rag.ask(QUESTION, index=TwoHops(), grounding="flag", min_evidence=0)
    assert [claim.is_supported for claim in answer.claims] == [True, False]


def test_schemas_and_tools(saying):
    schema = {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}
    with saying('{"town": "Oslo"}') as rag:
        assert json.loads(rag.ask("Where?", json_schema=schema).text) == {"town": "Oslo"}
    with saying('<tool_call>\n{"name": "go", "arguments": {"town": "Oslo"}}\n</tool_call>') as rag:
        answer = rag.ask("Go!", tools=[{"name": "go", "parameters": schema}])
    assert (answer.finish_reason, answer.tool_calls[0].arguments) == ("tool_calls", {"town": "Oslo"})


@pytest.mark.parametrize("scaler", ["self_consistency", "best_of_n", "cot_decoding", "reflection"])
def test_a_scaler_ends_in_the_answer(saying, scaler):
    with saying("Oslo.") as rag:
        assert rag.ask("Where?", scaler=SCALERS[scaler], samples=2).text == "Oslo."


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"retrieval": "mlag"}, "Mlag"),
        ({"retrieval": "dragin"}, "Rind"),
        ({"scaler": "entropy"}, "EntropyGuided"),
        ({"kv_budget": 64}, "CRITIC"),
    ],
    ids=range(4),
)
def test_what_needs_the_models_insides_runs_or_is_refused_by_name(saying, options, name):
    with saying("Oslo.") as rag:
        if not rag._backend.lacks:
            assert rag.ask(QUESTION, index=TwoHops(), **options).text == "Oslo."
            return
        with pytest.raises(PoragError, match=f"{name}.* needs"):
            rag.ask(QUESTION, index=TwoHops(), **options)


@pytest.mark.parametrize(
    "argument",
    [{"prefix_cache_bytes": 1 << 30}, {"cuda_graphs": True}, {"cuda_graphs": False}, {"attention": "sdpa"}],
    ids=str,
)
def test_what_only_our_engine_has_is_refused_on_transformers_cache(argument):
    with pytest.raises(PoragError, match=f"{next(iter(argument))}.* cannot apply"):
        tiny_rag(model=_model_that_our_engine_refuses(), **argument)


def test_cuda_graphs_are_refused_on_a_cpu():
    with pytest.raises(PoragError, match="runs on cpu, so cuda_graphs cannot apply"):
        tiny_rag(cuda_graphs=True)
