"""Tune a model on your questions with PORAG, on TRL's GRPO trainer. docs/training.md is the guide."""

from importlib.util import find_spec

from porag_integrations.errors import MissingExtraError

if not all(map(find_spec, ("trl", "rouge_score", "matplotlib"))):
    raise MissingExtraError("Training", "train")

from .config import PoragConfig
from .examples import Example, load_examples
from .group_trainer import GroupTrainer
from .porag_trainer import PoragTrainer
from .raft import RaftTrainer
from .run import train

__all__ = ["Example", "GroupTrainer", "PoragConfig", "PoragTrainer", "RaftTrainer", "load_examples", "train"]
