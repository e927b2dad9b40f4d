"""The cues that the reward heads read, and how they are blended with the hidden states."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from porag_integrations import Passage
from porag_integrations.rewards.cues import NUM_CUES, CueReader, Cues
from porag_integrations.rewards.heads import split_state
from porag_training import PoragConfig
from porag_training.head_fitting import HeadFitter
from porag_training.objective import fit_blend, rank_correlations

PASSAGES = [
    Passage("a", "She met Ivo Brandt in Oslo. She founded Zorblax in 1902.", title="Mira Quell"),
    Passage("b", "It lies by a fjord.", title="Bergen"),
]
WHEN = "When did Mira Quell found Zorblax?"


@pytest.mark.parametrize(
    ("question", "reply", "expected"),
    [
        (WHEN, "1902.", {"words_found": 1, "is_span": 1, "has_wanted_number": 1, "terms_asked": 0}),
        (WHEN, "190", {"words_found": 0, "is_span": 0, "any_found": 0}),
        (WHEN, "Oslo in Peru", {"words_found": 2 / 3, "pairs_found": 0, "inverse_length": 1 / 3}),
        (WHEN, "Ivo Brandt", {"is_name": 1, "is_title": 0, "in_first_passage": 1, "new_terms_found": 1}),
        (WHEN, "bergen", {"is_title": 1, "in_first_passage": 0, "sentence_relevance": 0}),
        (WHEN, "Mira Quell", {"terms_asked": 1, "new_terms_found": 0}),
        (WHEN, "Yes", {"is_verdict": 1, "is_wanted_verdict": 0}),
        ("Is Bergen by a fjord?", "Yes", {"is_wanted_verdict": 1}),
        ("Is Bergen or Oslo by a fjord?", "Oslo", {"is_short_for_verdict": 0, "is_offered_choice": 1}),
    ],
)
def test_cues_have_the_expected_values(question, reply, expected):
    cues = CueReader(question, PASSAGES).cues(reply)._asdict()
    assert {name: cues[name] for name in expected} == pytest.approx(expected)


@given(st.text(), st.lists(st.text(), max_size=3), st.text())
def test_any_text_gives_cues_from_0_to_1(question, texts, reply):
    evidence = CueReader(question, [Passage(str(place), text) for place, text in enumerate(texts)])
    for text in (reply, question, *texts):
        assert all(0 <= cue <= 1 for cue in evidence.cues(text))
    assert evidence.cues(" ") == Cues(*[0] * NUM_CUES)


def test_the_blend_is_a_ridge_on_ranks_within_groups_at_the_targets_scale():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(20, 5, 3, generator=generator) * torch.tensor([1, 9, 3])
    targets = inputs[..., 0] - inputs[..., 1] / 20 + torch.randn(20, 5, generator=generator) + 7
    weights, offset = fit_blend(inputs, targets)

    centred = (inputs - inputs.mean(1, keepdim=True)).flatten(0, 1)
    spread, ranks = centred.std(0, correction=0), targets.argsort(1).argsort(1).flatten()
    ridge = Ridge(alpha=0.3 * 100).fit((centred / spread).numpy(), ranks.numpy())
    direction = torch.tensor(ridge.coef_).float() / spread
    torch.testing.assert_close(weights / weights.norm(), direction / direction.norm(), atol=1e-3, rtol=0)
    errors = (targets - inputs @ weights - offset).flatten()
    assert [errors.mean(), errors @ (centred @ weights)] == pytest.approx([0, 0], abs=1e-3)


def test_groups_without_order_give_a_blend_of_nothing():
    weights, offset = fit_blend(torch.ones(2, 4, 3), torch.full((2, 4), 0.25))
    assert weights.tolist() == [0, 0, 0] and offset == 0.25


def test_each_head_leans_on_what_predicts_new_groups(tmp_path):
    fitter = HeadFitter(4, PoragConfig(str(tmp_path), head_learning_rate=1e-2, head_steps=5))
    generator = torch.Generator().manual_seed(0)
    for _ in range(16):
        states = torch.randn(32, 4, 8 + NUM_CUES, generator=generator)
        hidden, cues = split_state(states)
        targets = torch.stack((cues[..., 3], hidden[..., 0]), -1)
        ratings = fitter.heads(states), fitter.heads.rate_hidden(hidden)
        fit, without_cues = (rank_correlations(own, targets).mean(0) for own in ratings)
        fitter.learn(states, targets)
    assert (fit > 0.8).all() and without_cues[0] < 0.3 and fit[1] > without_cues[1] - 0.1
    assert fitter.heads.blend.abs().argmax(1).tolist() == [1 + 3, 0]
