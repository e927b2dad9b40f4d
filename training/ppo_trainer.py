"""The paper's PORAG-PPO ablation: PORAG's rewards, against a learned value in place of the group's mean."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from porag_integrations import PoragError
from porag_integrations.rewards.heads import split_state

from .porag_trainer import PoragTrainer

_FILE, _FORMAT = "value_head.pt", 1
_LEARNING_RATE = 1e-2


class ValueHead(nn.Module):
    """The reward to expect, from the prompt's last hidden state. A whole reply counts as one action."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(()))

    def forward(self, hidden: Tensor) -> Tensor:
        """[..., width] -> [...]. On a unit vector, a step of Adam moves the value by little."""
        return nn.functional.normalize(hidden, dim=-1) @ self.weight + self.bias


class PpoTrainer(PoragTrainer):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.value_head = ValueHead(2 * self.model.config.get_text_config().hidden_size)
        self._value_optimizer = torch.optim.Adam(self.value_head.parameters(), _LEARNING_RATE)

    def advantages(self, rewards: Tensor) -> Tensor:
        """The head predicts first, and learns afterwards. Every process sees every group, so theirs agree."""
        own = torch.stack([group.prompt_state for group in self._groups for _ in group.rollouts])  # type: ignore[misc]
        states = self.accelerator.gather(own.to(self.accelerator.device)).cpu()
        with torch.enable_grad():
            errors = rewards - self.value_head(split_state(states)[0]).view_as(rewards)
            loss = errors.square().mean()
            self._value_optimizer.zero_grad()
            loss.backward()
        self._value_optimizer.step()
        self._metrics["train"]["value_loss"].append(loss.item())
        return errors.detach() / max(loss.item() ** 0.5, self.args.min_deviation)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self.args.should_save:
            state = {"head": self.value_head.state_dict(), "optimizer": self._value_optimizer.state_dict()}
            torch.save({"format": _FORMAT, **state}, Path(output_dir, _FILE))

    def _load_from_checkpoint(
        self, resume_from_checkpoint: str | os.PathLike[str], model: Any = None
    ) -> None:
        if not (file := Path(resume_from_checkpoint, _FILE)).exists():
            raise PoragError(
                f"{resume_from_checkpoint} is not a checkpoint of PPO training: it has no {_FILE}."
            )
        state = torch.load(file, weights_only=True)
        self.value_head.load_state_dict(state["head"])
        self._value_optimizer.load_state_dict(state["optimizer"])
        super()._load_from_checkpoint(resume_from_checkpoint, model)
