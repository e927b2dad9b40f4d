"""What the release wrote still opens, and goes on. One file holds these, so that one process makes it all."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from porag_integrations.evaluation import compare, load_dataset, score
from porag_training import train
from porag_training.run_folder import RunFolder
from tests.evaluation.samples import read_rows
from tests.promises import release


@pytest.fixture
def record(old):
    """What the release's own code got from these files."""
    return json.loads((old / "record.json").read_text())


@pytest.fixture
def index(old, tmp_path):
    with release.open_index(shutil.copytree(old / "kb", tmp_path / "kb")) as index:
        yield index


def test_every_parameter_flag_and_registered_name_is_still_there(record):
    then, now = record["surface"], release.surface()
    assert "--kv-budget" in then["names"]["porag ask"]
    for path, names in then["names"].items():
        assert set(names) <= set(now["names"][path]), path
    for path, names in then["positional"].items():
        assert now["positional"][path][: len(names)] == names, path


def test_an_old_index_is_whole_and_gives_the_same_passages(index, record):
    assert index.check().ok
    assert (len(index), index.fingerprint) == (record["size"], record["fingerprint"])
    for now, then in zip(release.best_passages(index), record["passages"], strict=True):
        fields = then.keys() - {"score", "metadata"}  # Ranking may improve, and metadata may gain keys.
        assert {name: now[name] for name in fields} == {name: then[name] for name in fields}
        assert now["metadata"].items() >= then["metadata"].items()
    (found,) = index.search("Zorblax office", where={"year": {"$gte": 2024}, "tags": "x"})
    assert found.id == "hours"


def test_an_old_index_syncs_and_takes_changes_and_names_what_it_drops(index, old, record, tmp_path):
    report = list(index.add(old / "handbook"))
    assert not [file for file in report if file.status in ("added", "failed")]
    dropped = {Path(file.path).name: file.reason for file in report if file.status == "removed"}
    assert dropped.keys() == {"ignored.txt", "readme.md"} and all(
        "to index it" in why for why in dropped.values()
    )
    assert sum(file.status in ("unchanged", "updated") for file in report) == 3
    (tmp_path / "new.txt").write_text("Parking is free on Sundays.")
    index.add(tmp_path / "new.txt")
    index.remove(ids=["hours"])
    for mode in release.MODES:
        assert index.search("free parking", mode=mode)[0].source == str(tmp_path / "new.txt")
        assert "Oslo" in index.search("born in Oslo", mode=mode)[0].text
        assert "hours" not in [passage.id for passage in index.search("office closes", mode=mode)]
    assert index.check().ok


def test_a_whole_old_run_is_reported_and_scored_without_being_asked_again(index, old, tmp_path):
    then = json.loads((old / "whole" / "report.json").read_text())
    now = release.run_evaluation(old, index, shutil.copytree(old / "whole", tmp_path / "run"))
    assert read_rows(tmp_path / "run") == read_rows(old / "whole")
    assert then.keys() <= now.keys() and then["metrics"]["evidence_recall"] > 0
    assert {name: now["metrics"][name] for name in then["metrics"]} == pytest.approx(then["metrics"])
    for name in ("predictions.jsonl", "official.json"):
        scores = score(load_dataset("qa", old / "questions.csv"), old / "whole" / name)
        assert scores["f1"] == pytest.approx(then["metrics"]["f1"])


def test_an_interrupted_old_run_goes_on_and_keeps_its_answers(index, old, tmp_path):
    *lines, torn = (old / "interrupted" / "predictions.jsonl").read_text().split("\n")
    assert torn and len(lines) == release.NUM_BEFORE_INTERRUPTION
    report = release.run_evaluation(old, index, shutil.copytree(old / "interrupted", tmp_path / "run"))
    rows = read_rows(tmp_path / "run")
    assert (report["questions"], report["failures"]) == (4, 0)
    assert [row["id"] for row in rows] == ["1", "2", "3", "4"]
    assert all(json.loads(line) in rows for line in lines)


def test_an_old_run_is_compared_with_a_new_one_in_either_order(index, old, tmp_path):
    runs = {"old": old / "whole", "new": tmp_path / "new"}
    reports = {
        "old": json.loads((runs["old"] / "report.json").read_text()),
        "new": release.run_evaluation(old, index, runs["new"], retrieval="none"),
    }
    for first, second in (("old", "new"), ("new", "old")):
        comparison = compare({first: runs[first], second: runs[second]})
        assert comparison["questions"] == 4
        for name in ("f1", "evidence_recall", "passages_read"):
            expected = reports[second]["metrics"][name] - reports[first]["metrics"][name]
            assert comparison["runs"][1]["differences"][name]["value"] == pytest.approx(expected)


def test_an_old_adapter_gives_the_tokens_that_it_gave(old, record):
    assert all(len(text) == 24 and text.isalnum() for text in record["texts"])  # A character is a token.
    assert record["texts"] != record["base_texts"]
    assert release.texts(old, old / "adapter") == record["texts"]
    assert release.texts(old, None) == record["base_texts"]


def test_old_reward_heads_give_the_ratings_that_they_gave(old, record):
    assert len(set(record["ratings"].values())) > 1
    assert release.ratings(old, old / "adapter") == pytest.approx(record["ratings"], rel=1e-3, abs=1e-6)


def test_an_old_checkpoint_is_restored_and_trained_further(old, tmp_path):
    run = shutil.copytree(old / "training", tmp_path / "run", ignore=shutil.ignore_patterns("adapter"))
    weights, heads = "adapter_model.safetensors", "reward_heads.safetensors"

    assert train(old / "recipe.yaml", [f"out={run}"])["steps"] == release.STEPS
    for name in (weights, heads):
        restored, saved = (load_file(folder / "adapter" / name) for folder in (run, old))
        torch.testing.assert_close({key: restored[key] for key in saved}, saved, rtol=0, atol=0)

    assert {example.prompt_format for part in RunFolder(run).examples(None) for example in part} == {1}

    steps = release.STEPS + 1
    assert train(old / "recipe.yaml", [f"out={run}", f"trainer.max_steps={steps}"])["steps"] == steps
    then, now = (json.loads((folder / "log.json").read_text()) for folder in (old / "training", run))
    assert now[: release.STEPS] == then[: release.STEPS]
    optimizer = torch.load(run / "checkpoints" / f"checkpoint-{steps}" / "optimizer.pt")
    assert {int(state["step"]) for state in optimizer["state"].values()} == {steps}
    before, after = (load_file(folder / "adapter" / weights) for folder in (old, run))
    moved = max(float((after[key] - before[key]).abs().max()) for key in before)
    assert 0 < moved < 1.1 * release.LEARNING_RATE  # One step of Adam moves no weight further.
