import json
import shutil

import pytest

from tests.cli.conftest import embedder, model, porag  # noqa: F401
from tests.training.samples import ROWS


@pytest.fixture
def recipe(tmp_path, model, embedder):  # noqa: F811
    """Two epochs of two steps, on a tiny model."""
    model = shutil.copytree(model, tmp_path / "model")
    # With one end token, a random model's replies would all be cut off.
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, *range(240, 259)]}))
    (tmp_path / "qa.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    data = {"train": str(tmp_path / "qa.jsonl"), "held_out_share": 0.2, "answer_style": "full"}
    trainer = {
        "num_train_epochs": 2,
        "per_device_train_batch_size": 8,
        "max_completion_length": 6,
        "learning_rate": 1e-2,
        "lr_scheduler_type": "constant",
        "save_steps": 1,
        "save_total_limit": None,
        "head_steps": 2,
        "bf16": False,
    }
    settings = {
        "model": str(model),
        "embedder": str(embedder),
        "out": str(tmp_path / "run"),
        "lora": {"r": 4},
    }
    (tmp_path / "recipe.yaml").write_text(json.dumps(settings | {"data": data, "trainer": trainer}))
    return tmp_path / "recipe.yaml"
