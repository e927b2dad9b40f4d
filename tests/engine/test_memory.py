"""The graphs' arena, and running out of memory."""

import pytest
import torch

from porag_integrations import PoragError
from porag_integrations.critic import Retention
from porag_integrations.engine import engine as engine_module
from porag_integrations.engine import static_step
from porag_integrations.engine.backbone import Backbone
from porag_integrations.engine.cache import KVCache
from porag_integrations.engine.engine import Engine
from porag_integrations.engine.static_step import StaticStep
from tests import tiny
from tests.engine.helpers import (
    assert_close,
    assert_idle,
    eager_pass,
    engine_for,
    generate,
    random_tokens,
    run_all,
    run_and_hold,
    sequence,
)
from tests.engine.test_gpu_path import static_engine
from tests.frameworks.handbook import FORCED_HOP, QUESTION, TwoHops
from tests.scripted import tiny_rag

BYTES_PER_SLOT = 3 * 2 * 2 * 8 * 4


def requests(count, size=20, max_new_tokens=6):
    return [sequence(random_tokens(size, seed), max_new_tokens) for seed in range(count)]


def assert_transformers_tokens(made):
    for one in made:
        assert one.output == tiny.reference(tiny.model(), one.prompt, one.max_new_tokens)


@pytest.mark.parametrize("graphs", [False, True])
def test_logits_that_are_not_finite_fail_that_request_and_no_later_one(graphs):
    model, poison = tiny.build_model(), 1
    model.model.embed_tokens.weight.data[poison] = torch.nan
    engine = Engine(Backbone(model))
    engine.static = StaticStep(engine.backbone, lambda: lambda compute: compute) if graphs else None
    generate(engine, [*random_tokens(60), 7], 1)
    with pytest.raises(
        PoragError, match="logits are not finite"
    ):  # The cached prefix makes it a decode step.
        generate(engine, [*random_tokens(60), poison], 4)
    assert_transformers_tokens([generate(engine, random_tokens(9, 1), 8)])
    assert not graphs or (engine.static.enabled and engine.static._buckets)


def test_a_row_of_the_arena_is_the_cache_and_is_counted():
    engine = static_engine()
    made = run_and_hold(engine, sequence(random_tokens(300), 4))
    block = engine.static.arena.block
    assert {layer.untyped_storage().data_ptr() for layer in made.cache.layers} == {block.data_ptr()}
    assert made.kv_bytes == made.meter.kv_bytes == 512 * BYTES_PER_SLOT == block.nbytes - BYTES_PER_SLOT
    assert made.meter.peak_kv_bytes == (512 + 304) * BYTES_PER_SLOT  # As it moved in.


def test_a_row_stays_within_the_budget_and_one_chunk_whatever_runs_beside_it():
    engine, prompt, sizes = static_engine(), random_tokens(1200), []
    plan = Retention().plan(prompt, 1024, None, [])
    bounded, longer = sequence(prompt, 70, eviction=plan), sequence(random_tokens(1600, 1), 20)
    bounded.until = lambda made: sizes.append((made.cache.row is not None, made.cache.capacity))
    run_all(engine, [longer, bounded])
    assert any(seated for seated, _ in sizes) and max(size for _, size in sizes) <= 1024 + 512
    assert bounded.output == generate(engine_for(), prompt, 70, eviction=plan).output


def test_a_paused_cache_survives_losing_its_row():
    engine = static_engine()
    paused = run_and_hold(engine, sequence(random_tokens(20), 4, observes=True))
    assert paused.cache.row == 0
    generate(engine, random_tokens(30, 1), 4)
    expected = eager_pass(tiny.model(), paused.cache.tokens).attentions[1][0, :, 20:]
    assert paused.cache.row is None
    assert_close(paused.attention(1, 20, 23), expected)


def test_hops_and_forks_give_the_same_answers_in_the_arena():
    plain, graphed = (tiny_rag(index=TwoHops(), retrieval=FORCED_HOP, max_new_tokens=10) for _ in range(2))
    engine = graphed._backend.engine
    engine.static = StaticStep(engine.backbone, lambda: lambda compute: compute)
    questions = [QUESTION, f"{QUESTION} Be brief.", QUESTION]
    assert [a.text for a in graphed.ask_many(questions)] == [a.text for a in plain.ask_many(questions)]
    assert engine.static.enabled and engine.static._buckets


def test_graphs_outlive_a_change_of_shape_and_go_only_all_together(monkeypatch):
    engine, recorders = engine_for(), []
    engine.static = StaticStep(engine.backbone, lambda: recorders.append(0) or (lambda compute: compute))
    run_all(engine, requests(4))
    num_recorders, buckets = len(recorders), set(engine.static._buckets)
    run_all(engine, requests(1, size=600))
    run_all(engine, made := requests(2, size=300))
    assert_transformers_tokens(made)
    assert len(recorders) == num_recorders and set(engine.static._buckets) > buckets
    monkeypatch.setattr(static_step, "_MAX_BUCKETS", len(engine.static._buckets))
    run_all(engine, requests(2))
    assert len(recorders) == num_recorders + 1 and set(engine.static._buckets) == {(2, 1, 256)}


def test_a_size_that_ran_out_of_memory_is_tried_again_later(monkeypatch):
    failures = [torch.OutOfMemoryError()]

    def record(compute):
        if failures:
            raise failures.pop()
        return compute

    monkeypatch.setattr(static_step, "_STEPS_BEFORE_RETRY", 5)
    engine = static_engine(recorder=record)
    with pytest.warns(UserWarning, match="too little memory"):
        generate(engine, random_tokens(9), 4)
    assert not engine.static._buckets
    assert_transformers_tokens([generate(engine, random_tokens(9), 8)])
    assert engine.static._buckets


def test_a_batch_too_large_for_a_pass_shrinks_and_grows_again(monkeypatch):
    engine, sizes, run = engine_for(prefix_cache_bytes=0), [], engine_module.run_packed
    most = 2

    def run_or_fail(backbone, batch, long_rope):
        sizes.append(len(batch))
        if len(batch) > most:
            raise RuntimeError("MPS backend out of memory")
        return run(backbone, batch, long_rope)

    monkeypatch.setattr(engine_module, "run_packed", run_or_fail)
    run_all(engine, made := requests(8))
    assert_transformers_tokens(made)
    assert [size for size in sizes if size > most] == [8, 4]
    most = 8
    run_all(engine, requests(8))
    assert sizes[-1] == 8


def test_caches_that_do_not_fit_together_wait_and_one_that_never_fits_fails(monkeypatch):
    engine, resize = engine_for(), KVCache.resize
    made = [*requests(2, max_new_tokens=30), sequence(random_tokens(200, 8)), sequence(random_tokens(20, 9))]

    def resize_or_fail(cache, capacity):
        held = [one.cache for one in made if one.cache] + engine.scheduler.prefixes.entries
        if capacity + sum(other.capacity for other in held if other is not cache) > 85:
            raise torch.OutOfMemoryError
        resize(cache, capacity)

    monkeypatch.setattr(KVCache, "resize", resize_or_fail)
    monkeypatch.setattr("porag_integrations.engine.scheduler._PLANNED_OUTPUT_TOKENS", 8)  # So they grow.
    for one in made:
        engine.submit(one)
    while engine.running:
        engine.wait(lambda: any(one.cache and not one.running for one in made) or not engine.running)
        for one in made:
            if not one.running:
                engine.release(one)
    assert isinstance(made.pop(2).error, torch.OutOfMemoryError)
    assert_transformers_tokens(made)
    assert made[1].meter.prefilled_tokens > 20  # It gave up its cache in mid-answer.
    assert_idle(engine)
