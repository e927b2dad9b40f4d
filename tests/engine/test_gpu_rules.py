"""What CUDA asks of us, as far as a CPU, the meta device and stand-ins for torch's calls can show it."""

import sys
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from porag_integrations import PoragError
from porag_integrations.critic import EVICTIONS, Retention
from porag_integrations.critic.retention import EvictionPlan
from porag_integrations.engine import attention, graphs, loading, static_step
from porag_integrations.engine.backbone import Backbone, Geometry
from porag_integrations.engine.cache import KVCache
from porag_integrations.engine.drafts import Guesses
from porag_integrations.engine.engine import Engine
from porag_integrations.engine.packed_step import run_packed
from porag_integrations.engine.sampling import Sampling
from porag_integrations.engine.static_step import StaticStep
from porag_integrations.engine.work import Work
from tests import tiny
from tests.engine.helpers import (
    assert_close,
    engine_for,
    generate,
    random_tokens,
    run_all,
    run_and_hold,
    sequence,
)
from tests.engine.test_gpu_path import static_engine

DYNAMIC = {"rope_type": "dynamic", "rope_theta": 10000.0, "factor": 2.0}


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **kwargs or {})


class HostReads(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("item", "tolist", "cpu", "__int__", "__float__", "__bool__")
        return function(*args, **kwargs or {})


def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Geometry, "on_host", False)


def decoding(backbone, guesses):
    made = sequence([5] * 9, observes=True)
    cache = KVCache(backbone.geometry, made.meter)
    cache.resize(40)
    cache.commit([5] * 8, 0)
    return Work(made, cache, [5], guesses, True, 1, None)


def test_captures_share_a_stream_and_a_pool_and_exclude_other_threads(monkeypatch):
    captures = []

    @contextmanager
    def capture(graph, pool, stream, capture_error_mode):
        other = threading.Thread(target=lambda: captures.append((pool, stream, graphs.CAPTURING.acquire(0))))
        other.start()
        other.join()
        yield

    for name in ("Stream", "current_stream", "graph_pool_handle", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, lambda: Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    one, another = graphs.CudaRecorder(), graphs.CudaRecorder()
    assert [record(lambda: 7)() for record in (one, one, another)] == [7, 7, 7]
    assert captures[0] == captures[1] and captures[0][0] is not captures[2][0]
    assert not any(could_enter for _, _, could_enter in captures)


def test_moved_weights_get_new_graphs_but_describe_the_same_model():
    engine, recorded = Engine(Backbone(model := tiny.build_model())), []
    engine.static = StaticStep(engine.backbone, lambda: lambda compute: recorded.append(compute) or compute)
    generate(engine, random_tokens(9), 3)
    stamp, old_weights = engine.backbone.weights_stamp(), [weight.data for weight in model.parameters()]
    model.double().float()
    with HostReads() as reads:
        assert engine.backbone.weights_stamp() == stamp
    generate(engine, random_tokens(9), 3)
    assert len(recorded) == 2 and reads.count == 1 < len(old_weights)


def test_models_that_wait_for_the_host_are_never_captured(tmp_path):
    tiny.model().save_pretrained(tmp_path)
    by_layer = {"full_attention": DYNAMIC, "sliding_attention": {"rope_type": "default", "rope_theta": 1e4}}
    for model in (
        tiny.build_model(rope_parameters=DYNAMIC),
        tiny.build_model("gemma3", rope_parameters=by_layer),
        tiny.model("phi3-long"),
        loading.load_weights(str(tmp_path), None, torch.device("cpu"), None, "int8")[0],
    ):
        assert not StaticStep(Backbone(model)).enabled
    assert StaticStep(Backbone(tiny.model("llama3.2"))).enabled


def test_training_on_several_gpus_without_a_launcher_is_refused_before_loading(tmp_path):
    policy = pytest.importorskip("porag_training.policy")
    with pytest.raises(PoragError, match=r"2 GPUs are visible.*accelerate launch.*CUDA_VISIBLE_DEVICES"):
        policy.load_policy(tmp_path, None, SimpleNamespace(deepspeed=None, fsdp=None, n_gpu=2))


def test_a_flash_attn_without_this_cards_kernels_is_not_used(monkeypatch):
    kernel = Mock(side_effect=RuntimeError("no kernel image is available"))
    monkeypatch.setattr(loading, "suits_flash", lambda device, dtype: True)
    package = SimpleNamespace(__spec__=Mock(), flash_attn_with_kvcache=kernel)
    monkeypatch.setitem(sys.modules, "flash_attn", package)
    place = (torch.device("cpu"), torch.float16)
    with pytest.warns(UserWarning, match="no kernel image.*using SDPA"):
        assert loading.pick_flash("auto", *place) is None
    with pytest.raises(PoragError, match="does not run on this device: no kernel image"):
        loading.pick_flash("flash_attention_2", *place)
    kernel.side_effect = lambda query, key, value, causal: value
    assert loading.pick_flash("auto", *place) is kernel


def test_memory_pressure_is_that_of_the_models_card_less_torchs_cache(monkeypatch):
    card = torch.device("cuda:1")
    monkeypatch.setattr(torch.cuda, "mem_get_info", {card: (20, 100)}.get)
    monkeypatch.setattr(torch.cuda, "memory_reserved", {card: 70}.get)
    monkeypatch.setattr(torch.cuda, "memory_allocated", {card: 40}.get)
    assert Retention(pressure=0.5).plan([5] * 999, None, None, []).on(card).compression == 0.25


@torch.no_grad()  # Overlapping in one thread would leave gradients off.
def test_cudnn_attention_is_off_while_any_model_runs_on_a_device():
    first, second = (Backbone(tiny.build_model().to("meta")).engaged() for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)  # As two threads would overlap.
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_no_step_mixes_in_a_tensor_of_the_host(family):
    backbone = Backbone(tiny.build_model(family).to("meta"))
    batch = [decoding(backbone, Guesses([6, 7], [-1, -1])), decoding(backbone, Guesses())]
    static = StaticStep(backbone, lambda: lambda compute: compute)
    for outcomes in (run_packed(backbone, batch), static._replay(batch, (2, 4, 256))):
        assert [outcome.logits.shape for outcome in outcomes] == [(3, 259), (1, 259)]


@pytest.mark.parametrize("is_built_with_flash", [True, False])
def test_a_later_prefill_chunk_takes_torchs_flash_kernel_only_if_it_exists(monkeypatch, is_built_with_flash):
    engine, prompt = engine_for(), random_tokens(600)
    monkeypatch.setattr(attention, "suits_flash", lambda device, dtype: True)
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: is_built_with_flash)
    monkeypatch.setattr(attention, "bias_of", biases := Mock(wraps=attention.bias_of))
    monkeypatch.setattr(attention, "chain_mask", masks := Mock(wraps=attention.chain_mask))
    assert generate(engine, prompt, 4).output == tiny.reference(tiny.model(), prompt, 4)
    assert (masks.called, biases.called) == (is_built_with_flash, not is_built_with_flash)
    assert len({call.args for call in masks.call_args_list}) == masks.call_count  # Not one for each layer.


def test_graphs_of_one_size_share_their_outputs():
    backbone = Backbone(tiny.model())
    static = StaticStep(backbone, lambda: lambda compute: compute)
    batch = [decoding(backbone, Guesses())]
    first, second = (static._replay(batch, shape)[0] for shape in ((2, 1, 256), (1, 2, 256)))
    assert len(static._buckets) == 2
    for name in ("logits", "queries", "hidden"):
        assert len({getattr(outcome, name).untyped_storage().data_ptr() for outcome in (first, second)}) == 1


def test_the_work_outside_a_graph_does_not_grow_with_the_layers():
    def count(num_layers):
        backbone = Backbone(tiny.build_model(num_hidden_layers=num_layers).to("meta"))
        static = StaticStep(backbone, lambda: lambda compute: Mock(return_value=compute()))
        batch = [decoding(backbone, Guesses()) for _ in range(16)]
        static._replay(batch, (16, 1, 256))
        with Operations() as operations:
            static._replay(batch, (16, 1, 256))
        return operations.count

    assert count(2) == count(6) < 5


def test_a_greedy_batch_waits_for_the_host_once_a_step(monkeypatch):
    def run(engine):
        samplings = [Sampling(), Sampling(), Sampling(1.0), Sampling(repetition_penalty=2.0)]
        made = [
            sequence(random_tokens(30, n, 5), 9, "lookup", s, observes=True) for n, s in enumerate(samplings)
        ]
        run_all(engine, made)
        return made

    expected = run(engine_for())
    as_on_a_gpu(monkeypatch)
    for new, old in zip(run(engine_for()), expected, strict=True):
        assert new.output == old.output
        assert_close([vars(c) for c in new.confidences], [vars(c) for c in old.confidences])
    engine = Engine(Backbone(tiny.model(), borrowed=False))
    with HostReads() as reads:
        run_all(engine, made := [sequence(random_tokens(9, seed), 5, observes=True) for seed in range(8)])
    assert reads.count == max(one.num_output for one in made) == 5


@pytest.mark.parametrize("family", ["llama", "gemma3"])
@pytest.mark.parametrize("eviction", ["critic", "snapkv"])
def test_scoring_layers_together_keeps_the_same_entries_in_fewer_operations(family, eviction, monkeypatch):
    counts, evict = Counter(), EvictionPlan.evict

    def counted(plan, cache, probes):
        with Operations() as operations:
            evict(plan, cache, probes)
        counts[cache.geometry.on_host] += operations.count

    def kept():
        prompt = random_tokens(330)
        made = sequence(prompt, 2, eviction=EVICTIONS[eviction].plan(prompt, 96, None, []))
        return run_and_hold(engine_for(family), made).cache.slot_positions()

    monkeypatch.setattr(EvictionPlan, "evict", counted)
    expected = kept()
    as_on_a_gpu(monkeypatch)
    assert torch.equal(kept(), expected) and counts[False] < counts[True]


def test_a_prefill_leaves_the_rest_of_the_batch_on_its_graph(monkeypatch):
    engine, first = static_engine(), sequence(random_tokens(9, 1), 12)
    first.until = lambda made: made.num_output == 3
    run_and_hold(engine, first)
    monkeypatch.setattr(static_step, "run_packed", None)  # The bucket has had its check.
    replays = Mock(wraps=engine.static.run)
    monkeypatch.setattr(engine.static, "run", replays)
    run_all(engine, [first, sequence(random_tokens(700, 2), 1)])
    assert replays.call_count == 9 and first.output == tiny.reference(tiny.model(), first.prompt, 12)
