from dataclasses import replace
from itertools import groupby

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AttentionInterface

from porag_integrations import Passage, PoragError
from porag_integrations.critic import EVICTIONS, Critic, LayerView, Retention, SnapKV
from porag_integrations.critic.retention import EvictionPlan
from porag_integrations.critic.scorers import gradient_importance
from porag_integrations.engine import tap
from porag_integrations.engine.cache import KVCache
from porag_integrations.engine.sequence import Sequence
from porag_integrations.options import SPECULATIONS
from tests import tiny
from tests.engine.helpers import assert_close, eager_pass, engine_for, random_tokens, run_and_hold, sequence
from tests.frameworks.handbook import FORCED_HOP, QUESTION
from tests.scripted import tiny_rag

LONG = "".join(f"Line {number} says {number * 7 % 13}. " for number in range(200))  # About 3,500 tokens.


def view_of(family="llama", layer=1, window=8):
    prompt = random_tokens(60)
    plan = Retention().plan(prompt, 1000, None, [])
    cache = run_and_hold(engine_for(family), sequence(prompt, 1, eviction=plan)).cache
    return cache, LayerView(cache, layer, tap.recent_queries(cache, 60 - window, 60)[layer], 60 - window)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_closed_form_gradient_equals_autograd(family):
    cache, view = view_of(family)
    keys, values = (x[0, :, :60].clone().requires_grad_() for x in cache.layers[1])
    spread = cache.geometry.group_size
    scores = view.queries @ keys.repeat_interleave(spread, 0).mT * view.scaling
    scores = scores.masked_fill(torch.arange(60) > torch.arange(52, 60)[:, None], -torch.inf)
    outputs = scores.softmax(-1) @ values.repeat_interleave(spread, 0)
    ((outputs[:, 1:] - outputs[:, :-1].detach()) ** 2 / 2).sum().backward()
    assert_close(gradient_importance(view), keys.grad.abs().sum(-1) + values.grad.abs().sum(-1))


def test_snapkv_is_the_windows_mean_attention_pooled():
    cache, view = view_of()
    mean = eager_pass(tiny.model(), cache.tokens).attentions[1][0, :, 52:].mean(1).view(2, 2, 60).mean(1)
    expected = torch.stack([mean[:, max(n - 3, 0) : n + 4].sum(1) / 7 for n in range(60)], 1)
    assert_close(SnapKV().score(view), expected, 1e-5)


@pytest.mark.parametrize("options", [{"kv_budget": 5000}, {"kv_compression": 0.0}])
def test_a_budget_above_the_length_changes_nothing(options):
    rag = tiny_rag(max_new_tokens=20)
    plain, bounded = rag.ask(LONG[:700]), rag.ask(LONG[:700], **options)
    assert bounded.text == plain.text and bounded.usage.evicted_tokens == 0


def test_a_short_prompt_is_left_alone():
    rag = tiny_rag(max_new_tokens=40)
    answer = rag.ask("Hello there", kv_compression=0.5)
    assert answer.text == rag.ask("Hello there").text and answer.usage.evicted_tokens == 0


HOP_ALONE = replace(FORCED_HOP, default_triggers=())  # So that the last generation is the answer.


class LongPassages:
    def search(self, query, k=4, where=None):
        return [Passage(query, LONG[:400] if query == QUESTION else LONG[400:700])]


def masked_logits(family, tokens, seen):
    """A full cache, in which position `p` sees only the survivors in `seen[p]`, and the keys after them."""
    model, size = tiny.build_model(family), len(tokens)

    def attention(module, query, key, value, mask, scaling, sliding_window=None, **_):
        age = torch.arange(size)[:, None] - torch.arange(size)
        visible = ((age >= 0) & (age < (sliding_window or size))).repeat(key.shape[1], 1, 1)
        for position in range(size):
            length, survivors = seen[position]
            visible[:, position, :length] &= (
                survivors[module.layer_idx, ..., None] == torch.arange(length)
            ).any(1)
        key, value, visible = (x.repeat_interleave(2, -3) for x in (key, value, visible))
        weights = (query @ key.mT * scaling).masked_fill(~visible, -torch.inf).softmax(-1)
        return (weights @ value).transpose(1, 2), None

    AttentionInterface.register("survivors", attention)
    model.config._attn_implementation = "survivors"
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0]


@pytest.mark.parametrize("speculation", ["none", "lookahead"])
@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_evict_retrieve_evict_equals_a_masked_full_cache(family, speculation, monkeypatch):
    seen, steps, events = {}, [], []
    commit, extend, keep = KVCache.commit, Sequence.extend, KVCache.keep

    def note_survivors(cache, tokens, first_slot):
        state = (len(cache.tokens), cache.slot_positions().clone())
        seen.update(dict.fromkeys(range(state[0], state[0] + len(tokens)), state))
        commit(cache, tokens, first_slot)

    monkeypatch.setattr(KVCache, "commit", note_survivors)
    monkeypatch.setattr(KVCache, "keep", lambda cache, slots: events.append("evict") or keep(cache, slots))
    monkeypatch.setattr(Sequence, "extend", lambda s, row: steps.append((s.tokens[:], row)) or extend(s, row))
    rag = tiny_rag(
        model=tiny.model(family), index=LongPassages(), retrieval=HOP_ALONE, speculation=speculation
    )
    for event in rag.stream(QUESTION, kv_budget=128, max_new_tokens=70):
        events += [event.type] * (event.type == "retrieval")
    # The first cut is of the prompt that has the model understand the question.
    assert [kind for kind, _ in groupby(events)] == ["evict", "retrieval", "evict", "retrieval", "evict"]
    expected = masked_logits(family, steps[-1][0], seen)
    for tokens, logits in steps[-event.answer.usage.completion_tokens :]:
        assert_close(logits, expected[len(tokens) - 1], 1e-3)


@pytest.mark.parametrize("eviction", EVICTIONS)
def test_tensors_stay_within_the_budget_and_one_chunk(eviction, monkeypatch):
    rag, capacities, resize = tiny_rag(max_new_tokens=150, prefix_cache_bytes=0), [], KVCache.resize
    full = rag.ask(LONG, max_new_tokens=1).usage
    monkeypatch.setattr(KVCache, "resize", lambda cache, size: capacities.append(size) or resize(cache, size))
    usage = rag.ask(LONG, kv_budget=512, eviction=eviction).usage
    bytes_per_token = 3 * 2 * 2 * 8 * 4
    assert usage.peak_kv_bytes == max(capacities) * bytes_per_token <= (512 + 512) * bytes_per_token
    assert usage.final_kv_bytes < usage.peak_kv_bytes < full.peak_kv_bytes / 4
    assert usage.evicted_tokens > usage.prompt_tokens - 600


@pytest.mark.parametrize("eviction", EVICTIONS)
def test_batching_speculation_and_forks_change_nothing(eviction):
    rag = tiny_rag(max_new_tokens=70, kv_budget=96, eviction=eviction)
    questions = [LONG[:600], LONG[:600], LONG[:300]]
    alone = [rag.ask(question, speculation="none").text for question in questions]
    assert alone[0] != rag.ask(questions[0], kv_budget=None, eviction=None).text
    for speculation in SPECULATIONS:
        answers = rag.ask_many(questions, speculation=speculation)
        assert [answer.text for answer in answers] == alone and answers[1].usage.prefilled_tokens == 1


def test_instructions_the_question_and_fresh_passages_are_protected(monkeypatch):
    kept, evict = [], EvictionPlan.evict

    def note(plan, cache, probes):
        evict(plan, cache, probes)
        positions = cache.slot_positions().flatten(0, 1).tolist()
        kept[:] = [tiny.tokenizer().decode([cache.tokens[p] for p in head if p >= 0]) for head in positions]

    monkeypatch.setattr(EvictionPlan, "evict", note)
    rag = tiny_rag(index=LongPassages(), retrieval=HOP_ALONE, eviction="random", instructions="Be kind.")
    answer = rag.ask(QUESTION, kv_budget=1000, max_new_tokens=8)
    for text in kept:
        assert QUESTION in text and "Be kind." in text and answer.sources[1].text.strip() in text
        assert answer.sources[0].text.strip() not in text
    assert kept


@given(st.integers(1, 5000), st.integers(64, 2000), st.sampled_from([0, 0.5, 0.9]))
def test_no_plan_lets_the_cache_pass_its_bound(length, budget, compression):
    plan, position, size = Retention().plan([5] * length, budget, compression, []), 0, 0
    while position < length + 300:
        stop = plan.next_stop(position)
        assert stop > position
        size += stop - position
        assert size + len(plan.probes(stop)[0]) <= budget + 512
        position, size = stop, min(size, plan.num_kept(stop))


def test_the_ratio_follows_equations_26_and_28():
    def num_kept(length, memory=0.0, pressure=0.0):
        retention = Retention(pressure=pressure, memory=lambda: memory)
        return retention.plan([5] * length, None, 0.5, []).on(torch.device("cpu")).num_kept(length)

    assert (num_kept(1000), num_kept(200)) == (500, 128)
    assert (num_kept(2000, 0.5, 0.5), num_kept(2001, 1.0, 0.5)) == (500, 200)


def test_a_real_model_still_finds_a_planted_fact(smol):
    lines = [f"Shelf {number} holds old maps of the coast." for number in range(40)]
    lines.insert(12, "The gate's password is marigold.")
    answer = smol.ask(
        f"{' '.join(lines)}\n\nWhat is the gate's password?", kv_compression=0.5, max_new_tokens=12
    )
    assert "marigold" in answer.text and answer.usage.evicted_tokens > 200


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(PoragError, match=r"kv_budget.*64"):
        tiny_rag(kv_budget=10)
    with pytest.raises(PoragError, match="kv_budget or kv_compression"):
        tiny_rag().ask("Hi", eviction="snapkv")
    with pytest.raises(PoragError, match="three weights"):
        Critic(0, 0, 0)
