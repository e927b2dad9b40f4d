"""The engine against transformers' own `generate` and eager attention."""

import math
from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from porag_integrations.engine import tap
from porag_integrations.engine.drafts import Guesses, StepCosts
from porag_integrations.engine.lookahead import Lookahead
from porag_integrations.engine.sampling import Sampling
from porag_integrations.options import SPECULATIONS
from porag_integrations.text.codec import Codec, Transcript
from tests import tiny
from tests.engine.helpers import (
    assert_close,
    eager_pass,
    engine_for,
    generate,
    random_tokens,
    run_and_hold,
    sequence,
)

QUOTING = "Repeat this sentence twice: The quick brown fox jumps over the lazy dog near the old river bank."


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_greedy_output_equals_transformers_under_every_drafter(family):
    for size in (1, 20, 300):  # One token, past the sliding windows, and more than one chunk.
        prompt = random_tokens(size, size, alphabet=6)
        expected = tiny.reference(tiny.model(family), prompt, 24)
        for speculation in SPECULATIONS:
            assert generate(engine_for(family), prompt, 24, speculation).output == expected


def test_long_rope_switches_in_mid_answer():
    made = generate(engine_for("phi3-long"), random_tokens(40), 16, "lookup")
    assert len(made.tokens) > 50
    for step, logits in enumerate(made.logits):
        assert_close(logits, eager_pass(tiny.model("phi3-long"), made.tokens[: 40 + step]).logits[0, -1])


def test_a_real_model_equals_transformers_and_drafts_save_passes(smol, smol_reference):
    tokenizer = smol._backend.codec.tokenizer
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": QUOTING}], add_generation_prompt=True)
    expected = tokenizer.decode(
        tiny.reference(smol_reference, prompt.input_ids, 24), skip_special_tokens=True
    )
    answers = {name: smol.ask(QUOTING, max_new_tokens=24, speculation=name) for name in SPECULATIONS}
    assert {answer.text for answer in answers.values()} == {expected}
    for name in ("lookup", "lookahead"):
        assert answers[name].usage.forward_passes < 0.7 * answers["none"].usage.forward_passes


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_taps_rows_equal_eager_attention(family):
    made = run_and_hold(
        engine_for(family), sequence(random_tokens(25, alphabet=4), 12, "lookup", observes=True)
    )
    cache, end = made.cache, len(made.cache.tokens)
    queries = tap.recent_queries(cache, 24, end)
    for layer, expected in enumerate(eager_pass(tiny.model(family), cache.tokens).attentions):
        assert_close(tap.position_rows(cache, layer, queries[layer], 24), expected[0, :, 24:])


def test_the_tap_of_a_real_model_equals_eager_attention(smol, smol_reference):
    prompt = smol.tokenize(QUOTING)
    made = run_and_hold(smol._backend.engine, sequence(prompt, 6, "lookup", observes=True))
    cache, start = made.cache, len(prompt) - 1
    queries = tap.recent_queries(cache, start, len(cache.tokens))
    for layer, expected in enumerate(eager_pass(smol_reference, cache.tokens).attentions):
        assert_close(tap.position_rows(cache, layer, queries[layer], start), expected[0, :, start:], 1e-3)
    smol._backend.engine.release(made)


@pytest.mark.parametrize("option", [{"repetition_penalty": 1.7}, {"no_repeat_ngram_size": 2}])
def test_penalties_equal_transformers(option):
    prompt = random_tokens(30, alphabet=200)
    expected = tiny.reference(tiny.model(), prompt, 150, **option)
    assert expected != tiny.reference(tiny.model(), prompt, 150)
    assert generate(engine_for(), prompt, 150, "lookup", Sampling(**option)).output == expected


@given(st.integers(0, 99), st.floats(0.1, 3), st.integers(1, 600), st.floats(0.05, 1), st.floats(0, 0.9))
def test_filters_leave_the_distribution_that_transformers_leaves(seed, temperature, top_k, top_p, min_p):
    logits = torch.randn(500, generator=torch.Generator().manual_seed(seed))
    expected = logits[None]
    for warper in (
        transformers.TemperatureLogitsWarper(temperature),
        transformers.TopKLogitsWarper(top_k),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
    ):
        expected = warper(None, expected)
    found = Sampling(temperature, top_k, top_p, min_p).scores(logits, [])
    assert_close(found.softmax(0), expected[0].softmax(0), 1e-5)


def test_draws_follow_the_distribution():
    probabilities, size = [0.5, 0.3, 0.15, 0.05], 4000
    logits = torch.tensor(probabilities).log()
    counts = Counter(Sampling(1.0, key=(n % 40,)).choose(logits, [], n // 40) for n in range(size))
    for token, p in enumerate(probabilities):
        assert abs(counts[token] / size - p) < 4 * math.sqrt(p * (1 - p) / size)


def test_speculation_keeps_the_very_sample():
    def sample(speculation, seed):
        sampling = Sampling(0.8, top_k=3, key=(seed,))
        return generate(engine_for(), random_tokens(400), 30, speculation, sampling).output

    assert all(sample(name, 1) == sample("none", 1) for name in SPECULATIONS)
    assert sample("none", 1) != sample("none", 2)


def test_lookaheads_window_is_a_jacobi_iteration():
    """Each column's new token is the model's next token after that column's own history."""
    prompt, drafting = random_tokens(20), Lookahead(window=3, ngram=4, seed_from_prompt=False).start()
    start = drafting.propose(prompt, 99).tokens
    engine = engine_for()
    generate(engine, prompt, 1)  # With the prompt cached, the first step already drafts.
    made = sequence(prompt, 40, drafting=drafting)
    made.until = lambda _: True
    run_and_hold(engine, made)
    expected = eager_pass(tiny.model(), prompt + start).logits[0, -3:].argmax(-1).tolist()
    assert drafting._levels == [start, expected]


def test_auto_drafts_less_when_rows_cost_more():
    def num_kept(cost_per_row):
        costs = StepCosts(0.07)
        for _ in range(200):
            for rows in range(1, 6):
                costs.record(rows, 1 + cost_per_row * (rows - 1))
        draft = Guesses([5, 6, 7, 8], [-1, 0, 1, 2], [0.8, 0.6, 0.3, 0.1])
        costs.trim([draft], 0)
        return len(draft.tokens)

    assert (num_kept(0.0), num_kept(0.25), num_kept(1.2)) == (4, 2, 0)


@given(st.text("aé語🙂 \n", max_size=12), st.text("aé語🙂", min_size=1, max_size=2))
def test_text_grows_in_whole_characters_and_ends_at_a_stop(text, stop):
    codec = Codec(tiny.tokenizer())
    transcript, expected = Transcript(codec, [stop]), text.partition(stop)[0]
    for token in codec.encode(text):
        if not transcript.stopped:
            transcript.push(token)
            assert expected.startswith(transcript.settled(transcript.text))
    assert transcript.text == expected
