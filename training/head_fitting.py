"""Fitting the reward heads as training goes, and deciding how far to believe them."""

import os
from pathlib import Path

import torch
from torch import Tensor

from porag_integrations import PoragError
from porag_integrations.rewards.cues import NUM_CUES
from porag_integrations.rewards.heads import FILE, FORMAT, RewardHeads, split_state

from .config import PoragConfig
from .objective import fit_blend, head_loss, rank_correlations

_STATE_FILE = "reward_heads_training.pt"
_REPLAYED_REPLIES = 8192
_REPLIES_PER_STEP = 512
_TRUST_GROUPS = 32  # The fit is the mean over this many groups, and counts as none before that.
_WEIGHT_DECAY = 0.1
_INPUT_DROPOUT = 0.75  # There are far more inputs than prompts.
_INITIAL_SCALE = 0.1  # Of the first layer: what is left of its random start is noise in every rating.


class HeadFitter:
    """It lives on the CPU. Every process sees every group, so their heads stay equal without any exchange."""

    def __init__(self, hidden_size: int, args: PoragConfig) -> None:
        self._args = args
        self._hidden_size = hidden_size
        with torch.random.fork_rng([]):
            torch.manual_seed(args.seed)
            self.heads = RewardHeads(hidden_size, (args.fidelity_weight, args.quality_weight))
        for head in (self.heads.fidelity, self.heads.quality):
            head.get_parameter("0.weight").data *= _INITIAL_SCALE
        self._optimizer = torch.optim.AdamW(
            self.heads.parameters(), args.head_learning_rate, weight_decay=_WEIGHT_DECAY
        )
        self._random = torch.Generator().manual_seed(args.seed)
        self._states = torch.empty(0, args.num_generations, 2 * hidden_size + NUM_CUES)
        self._first_ratings = torch.empty(0, args.num_generations, 2)
        self._targets = torch.empty(0, args.num_generations, 2)
        self._fits = torch.empty(0, 2)

    @property
    def fit(self) -> Tensor:
        """Each head's rank correlation with its target, on the latest groups, before it learned from them."""
        return self._fits.nanmean(0).nan_to_num()

    @property
    def trust(self) -> Tensor:
        """Each head's share of its reward: 0 up to a fit of `head_trust_from`, and 1 at a perfect fit."""
        floor = self._args.head_trust_from
        share = ((self.fit - floor) / max(1 - floor, 1e-9)).clamp(0, 1)
        return share * (len(self._fits) >= _TRUST_GROUPS)

    def rewards(self, states: Tensor, targets: Tensor) -> Tensor:
        """[groups, G, 2]. The heads rate these groups first, and learn from them afterwards."""
        with torch.no_grad():
            predicted = self.heads(states)
        rewards = torch.lerp(targets, predicted, self.trust)
        self._fits = torch.cat((self._fits, rank_correlations(predicted, targets)))[-_TRUST_GROUPS:]
        self.learn(states, targets)
        return rewards

    @torch.no_grad()
    def learn(self, states: Tensor, targets: Tensor) -> None:
        kept = max(_REPLAYED_REPLIES // states.shape[1], 1)
        ratings = self.heads.rate_hidden(split_state(states)[0])
        self._states = torch.cat((self._states, states))[-kept:]
        self._targets = torch.cat((self._targets, targets))[-kept:]
        self._first_ratings = torch.cat((self._first_ratings, ratings))[-kept:]
        hidden, cues = split_state(self._states)
        self._descend(hidden)
        # The tanh layers learn their groups by heart, so only their ratings of new groups show their worth.
        for place in range(2):
            inputs = torch.cat((self._first_ratings[..., place, None], cues), -1)
            self.heads.blend[place], self.heads.offset[place] = fit_blend(inputs, self._targets[..., place])

    @torch.enable_grad()
    def _descend(self, hidden: Tensor) -> None:
        """Eq. 10-11, as a descent, on groups drawn from the recent ones."""
        size, seen, heads = hidden.shape[1], hidden.flatten(0, 1), self.heads
        heads.centre.copy_(seen.mean(0))
        heads.spread.copy_(seen.std(0).clamp(min=1e-3))
        for _ in range(self._args.head_steps):
            drawn = torch.randint(len(hidden), (max(_REPLIES_PER_STEP // size, 1),), generator=self._random)
            inputs = hidden[drawn] - heads.centre
            kept = torch.rand(len(drawn), 1, inputs.shape[2], generator=self._random) > _INPUT_DROPOUT
            predicted = heads.rate_hidden(heads.centre + inputs * kept / (1 - _INPUT_DROPOUT))
            self._optimizer.zero_grad()
            head_loss(predicted, self._targets[drawn]).backward()
            self._optimizer.step()

    def save_state(self, folder: str | os.PathLike[str]) -> None:
        state = {"optimizer": self._optimizer.state_dict(), "random": self._random.get_state()}
        seen = {"states": self._states.clone(), "targets": self._targets.clone(), "fits": self._fits.clone()}
        seen["first_ratings"] = self._first_ratings.clone()
        torch.save({"format": FORMAT, **state, **seen}, Path(folder, _STATE_FILE))

    def load_state(self, folder: str | os.PathLike[str]) -> None:
        if not Path(folder, _STATE_FILE).exists():
            raise PoragError(f"{folder} is not a checkpoint of PORAG training: it has no {_STATE_FILE}.")
        self.heads.load_state_dict(RewardHeads.load(Path(folder, FILE), self._hidden_size).state_dict())
        state = torch.load(Path(folder, _STATE_FILE), weights_only=True)
        self._optimizer.load_state_dict(state["optimizer"])
        self._random.set_state(state["random"])
        self._states, self._targets, self._fits = state["states"], state["targets"], state["fits"]
        self._first_ratings = state["first_ratings"]
