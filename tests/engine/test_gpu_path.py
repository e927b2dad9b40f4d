"""The static step and the flash call: their logic on a CPU, and the real thing where there is a GPU."""

import pytest
import torch

from porag_integrations.critic import Retention
from porag_integrations.engine.backbone import Backbone
from porag_integrations.engine.engine import Engine
from porag_integrations.engine.loading import pick_flash
from porag_integrations.engine.static_step import StaticStep
from porag_integrations.options import SPECULATIONS
from tests import tiny
from tests.engine.helpers import assert_close, engine_for, generate, random_tokens, sequence


def static_engine(family="llama", recorder=lambda compute: compute):
    engine = engine_for(family)
    engine.static = StaticStep(engine.backbone, lambda: recorder)
    return engine


def mixed_batch(engine, max_new_tokens=20):
    prompts = [random_tokens(size, size, alphabet=5) for size in (5, 40, 250, 200)]
    made = [
        sequence(prompt, max_new_tokens + len(prompt) % 7, speculation, observes=True, pooling=2.0)
        for prompt, speculation in zip(prompts, SPECULATIONS, strict=True)
    ]
    for one in made:
        engine.submit(one)
    engine.wait(lambda: any(not one.running for one in made))
    made.append(sequence(prompts[2], 70, "lookup", eviction=Retention().plan(prompts[2], 64, None, [])))
    engine.submit(made[-1])
    engine.wait(lambda: not engine.running)
    assert not any(one.error for one in made)
    return made


def assert_same_runs(found, expected):
    for new, old in zip(found, expected, strict=True):
        assert new.output == old.output
        assert_close(new.cache.queries[-1].cpu(), old.cache.queries[-1], 1e-3)
        assert_close([p.cpu() for p in new.cache.pooled[-5:]], old.cache.pooled[-5:], 1e-3)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3", "gpt2"])
def test_the_static_step_gives_the_same_tokens_and_tap(family):
    engine = static_engine(family)
    assert_same_runs(mixed_batch(engine), mixed_batch(engine_for(family)))
    assert engine.static.enabled and engine.static._buckets


@pytest.mark.parametrize("family", ["qwen2", "llama3.2"])
def test_the_static_step_traces_as_one_graph(family):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch._dynamo.reset()
    engine = static_engine(family, lambda compute: torch.compile(compute, fullgraph=True, backend=backend))
    prompt = random_tokens(30)
    assert generate(engine, prompt, 12).output == tiny.reference(tiny.model(family), prompt, 12)
    assert engine.static.enabled and len(graphs) == 1
    assert not {"item", "tolist", "cpu", "nonzero"} & {node.target for node in graphs[0].graph.nodes}


def stale(compute):
    outputs = compute()
    return lambda: outputs


def failing(compute):
    raise RuntimeError("capture failed")


@pytest.mark.parametrize(("recorder", "message"), [(stale, "logits differ"), (failing, "capture failed")])
def test_a_bad_replay_falls_back_with_a_warning(recorder, message):
    prompt = random_tokens(30)
    with pytest.warns(UserWarning, match=message):
        made = generate(static_engine(recorder=recorder), prompt, 12)
    assert made.output == tiny.reference(tiny.model(), prompt, 12)


def test_a_batch_too_large_for_memory_leaves_graphs_on_for_smaller_ones():
    def record(compute):
        if len(compute.args[0]) > 1:
            raise torch.OutOfMemoryError
        return compute

    engine = static_engine(recorder=record)
    with pytest.warns(UserWarning, match="too little memory"):
        assert_same_runs(mixed_batch(engine), mixed_batch(engine_for()))
    assert engine.static.enabled and engine.static._buckets


def test_graphs_are_recorded_again_for_other_weights():
    engine, recorded = Engine(Backbone(model := tiny.build_model())), []
    engine.static = StaticStep(engine.backbone, lambda: lambda compute: recorded.append(compute) or compute)
    for seed, num_graphs in ((0, 1), (None, 1), (1, 2)):
        if seed is not None:
            model.load_state_dict(tiny.build_model(seed=seed).state_dict())
        generate(engine, random_tokens(9), 4)
        assert len(recorded) == num_graphs


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_flash_is_called_as_its_documentation_says(family):
    calls = []

    def flash(query, key, value, softmax_scale, causal, window_size, cache_seqlens=None):
        """[B,T,H,D] in and out; the mask is aligned to the last key of each row's length."""
        calls.append((causal, cache_seqlens is not None and cache_seqlens.dtype))
        key, value = (x.repeat_interleave(query.shape[2] // x.shape[2], 2) for x in (key, value))
        ends = torch.tensor([key.shape[1]]) if cache_seqlens is None else cache_seqlens
        age = (
            ends[:, None, None, None] + torch.arange(-query.shape[1], 0)[:, None] - torch.arange(key.shape[1])
        )
        hidden = (age < 0) | ((age > window_size[0]) & (window_size[0] >= 0))
        scores = (
            torch.einsum("bqhd,bkhd->bhqk", query, key).mul(softmax_scale).masked_fill(hidden, -torch.inf)
        )
        return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), value)

    engine = static_engine(family)
    engine.backbone.flash = flash
    assert_same_runs(mixed_batch(engine), mixed_batch(engine_for(family)))
    prompt = random_tokens(30)
    assert generate(engine, prompt, 8).output == tiny.reference(tiny.model(family), prompt, 8)
    assert engine.static.enabled and set(calls) == {(True, False), (True, torch.int32)}


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["llama3.2", "qwen2", "gemma3"])
def test_cuda_graphs_give_the_cpus_tokens(family):
    engine = Engine(Backbone(tiny.build_model(family).cuda()))
    assert_same_runs(mixed_batch(engine), mixed_batch(engine_for(family)))
    assert engine.static.enabled and engine.static._buckets


@pytest.mark.gpu
def test_flash_attention_agrees_with_sdpa():
    pytest.importorskip("flash_attn")
    model = tiny.build_model("mistral").to("cuda", torch.float16)
    kernels = (pick_flash("flash_attention_2", model.device, model.dtype), None)
    found, expected = (
        generate(Engine(Backbone(model, flash=flash), cuda_graphs=False), random_tokens(60), 1).logits[0]
        for flash in kernels
    )
    assert_close(found, expected, 0.05)
