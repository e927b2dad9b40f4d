"""Rewards, advantages, the loss and the clippings, against values worked out independently."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr, rankdata, spearmanr

from porag_integrations import Passage
from porag_integrations.rewards.cues import NUM_CUES
from porag_training import PoragConfig
from porag_training.head_fitting import HeadFitter
from porag_training.objective import advantages, clip_gradients, final_rewards, head_loss, rank_correlations
from porag_training.targets import Targets
from tests import tiny
from tests.scripted import hashed_words
from tests.training.samples import tiny_trainer

PASSAGES = [
    Passage("a", "Mira Quell was born in Oslo. She founded Zorblax, which has no shop.", title="Mira")
]


def test_the_advantage_uses_the_population_deviation_with_a_floor():
    rewards = torch.tensor([[0, 1, 0, 1], [0.5, 0.52, 0.5, 0.52], [3, 3, 3, 3], [0, 0, 0, 4]])
    root3 = math.sqrt(3)
    expected = [[-1, 1, -1, 1], [-0.1, 0.1, -0.1, 0.1], [0] * 4, [-1 / root3] * 3 + [root3]]
    torch.testing.assert_close(advantages(rewards, 0.1), torch.tensor(expected))


def test_rewards_are_weighted_then_clipped_then_scaled():
    parts = torch.tensor([[1.0, 0], [0, 1], [20, 0], [-20, -20]])
    assert final_rewards(parts, torch.tensor([0.7, 0.3]), 10, 2).tolist() == pytest.approx(
        [1.4, 0.6, 20, -20]
    )


def test_gradients_are_clipped_by_value_before_norm():
    weight = torch.zeros(3, requires_grad=True)
    weight.grad = torch.tensor([300.0, -4, 1])
    assert clip_gradients([weight], 3, 1) == pytest.approx(math.sqrt(19))
    assert weight.grad.tolist() == pytest.approx([value / math.sqrt(19) for value in (3, -3, 1)], rel=1e-5)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=3, max_size=8))
def test_rank_correlation_is_spearmans(pairs):
    ours, theirs = torch.tensor(pairs).float().T
    found = float(rank_correlations(ours[None, :, None], theirs[None, :, None]))
    if len(theirs.unique()) == 1:
        assert math.isnan(found)
    else:
        assert found == pytest.approx(spearmanr(ours, theirs)[0] if len(ours.unique()) > 1 else 0, abs=1e-5)


def test_the_heads_loss_is_the_squared_error_less_the_correlation_with_the_ranks():
    ours, theirs = [3.0, 1.0, 8.0, -2.0], [0.1, 0.0, 0.9, 0.1]
    predicted = torch.tensor([ours, ours])[..., None].requires_grad_()
    targets = torch.tensor([theirs, [0.5] * 4])[..., None]  # The second group has no order to learn.
    error = sum((a - b) ** 2 for a, b in zip(ours * 2, theirs + [0.5] * 4, strict=True)) / 8
    loss = head_loss(predicted, targets)
    assert loss.item() == pytest.approx(error - pearsonr(ours, rankdata(theirs))[0] / 2, abs=1e-4)
    assert torch.autograd.grad(head_loss(predicted * 0, targets), predicted)[0].isfinite().all()


@pytest.mark.parametrize(
    ("right", "wrong"), [("Oslo", "Mira Quell"), ("yes", "no"), ("1902", "Zorblax"), ("東京", "Oslo")]
)
def test_a_right_answer_outscores_a_copied_passage_a_wrong_span_and_nothing(right, wrong):
    targets = Targets(hashed_words)([right, PASSAGES[0].text, wrong, "", "qwzx"], [right], PASSAGES)
    assert targets[0].tolist() == pytest.approx([1, 1]) and targets[3].tolist() == [0, 0]
    assert (targets[1:] < 0.5).all() and targets[2, 0] > targets[4, 0]


def plain_log_probs(model, prompt, reply):
    logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(reply)), reply]


@pytest.mark.parametrize("family", ["llama", "qwen3", "mistral"])  # Mistral's window rules out sharing.
def test_the_loss_and_its_gradient_equal_the_papers_on_separate_sequences(family, tmp_path):
    trainer = tiny_trainer(tmp_path, family=family, kl_weight=30, gradient_checkpointing=False)
    model, generator = trainer.model.train(), torch.Generator().manual_seed(0)
    prompts = [[5, 6, 7] * 5, [5, 6, 7] * 5, [8, 9], [5, 6, 7] * 5, [5, 6, 7] * 5, [8, 9]]
    replies = [[10, 11, 12], [13], [14, 2], [10, 15], [10, 11, 12], [13]]  # One comes twice to one prompt.
    gains = [1.0, -0.5, 2.0, -1.0, 0.7, 0.3]
    current = [plain_log_probs(model, *pair) for pair in zip(prompts, replies, strict=True)]
    old, ref = (
        [row.detach() + torch.randn(len(row), generator=generator) / 2 for row in current] for _ in "ab"
    )
    objective = 0
    for now, then, anchor, gain in zip(current, old, ref, gains, strict=True):
        ratio, back = (now - then).exp(), (anchor - now).exp()
        clipped = torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain)
        objective += (100 * clipped.mean() - 30 * (back - back.log() - 1).mean()) / 6

    def padded(rows, side="right"):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.as_tensor, rows)), True, padding_side=side)

    inputs = {"prompt_ids": padded(prompts, "left"), "completion_ids": padded(replies)}
    inputs |= {name.replace("ids", "mask"): (ids > 0).long() for name, ids in inputs.items()}
    inputs |= {"old_per_token_logps": padded(old), "ref_per_token_logps": padded(ref)}
    trainer.current_gradient_accumulation_steps = 1
    loss = trainer._compute_loss(model, inputs | {"advantages": torch.tensor(gains)})
    assert loss.item() == pytest.approx(-objective.item(), rel=1e-4)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    for ours, theirs in zip(
        *(torch.autograd.grad(value, weights) for value in (loss, -objective)), strict=True
    ):
        torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-3 * float(theirs.abs().max()))


def test_a_step_uses_our_advantages_and_clipping_and_logits_of_replies_only(tmp_path, monkeypatch):
    trainer = tiny_trainer(tmp_path, max_grad_value=1e-3, max_grad_norm=100, optim="sgd", learning_rate=1)
    monkeypatch.setattr(trainer, "targets", lambda texts, *_: torch.tensor([[0.0, 0], [1, 1]] * 2))
    before, shapes = {name: weight.clone() for name, weight in trainer.model.named_parameters()}, []
    trainer.model.get_output_embeddings().register_forward_hook(lambda _, __, out: shapes.append(out.shape))
    trainer.train()
    assert trainer._buffered_inputs[0]["advantages"].tolist() == pytest.approx([-1, 1] * 4)
    moves = {
        name: float((w.detach() - before[name]).abs().max()) for name, w in trainer.model.named_parameters()
    }
    assert max(moves.values()) == pytest.approx(1e-3, rel=1e-2)
    assert all(".default." in name for name, move in moves.items() if move)
    assert max(shape[0] * shape[1] for shape in shapes) <= 8 * 6  # A prompt alone has over 100 tokens.
    assert (
        trainer.state.log_history[0]["loss"] == pytest.approx(0, abs=1e-3)
        and trainer.state.log_history[0]["grad_norm"] > 0
    )


def test_the_heads_loss_leaves_the_policy_untouched(tmp_path):
    model = tiny.build_model()
    hidden = model.model(torch.arange(8).view(2, 4)).last_hidden_state
    fitter = HeadFitter(32, PoragConfig(str(tmp_path)))
    before = fitter.heads.fidelity[0].weight.clone()
    fitter.rewards(torch.cat((hidden, hidden, hidden[..., :NUM_CUES]), -1), torch.rand(2, 4, 2))
    assert hidden.requires_grad and all(weight.grad is None for weight in model.parameters())
    assert not torch.equal(fitter.heads.fidelity[0].weight, before)


def test_a_head_takes_over_only_once_it_tracks_its_target(tmp_path):
    fitter = HeadFitter(4, PoragConfig(str(tmp_path), head_learning_rate=1e-2, head_steps=5))
    generator = torch.Generator().manual_seed(0)
    for step in range(12):
        states = torch.randn(8, 4, 8 + NUM_CUES, generator=generator)
        targets = torch.stack((states[..., 0], torch.randn(8, 4, generator=generator)), -1)
        rewards = fitter.rewards(states, targets)
        assert step > 3 or torch.equal(rewards, targets)
    assert fitter.trust[0] > 0.5 and not torch.equal(rewards[..., 0], targets[..., 0])
    assert fitter.trust[1] == 0 and torch.equal(rewards[..., 1], targets[..., 1])
