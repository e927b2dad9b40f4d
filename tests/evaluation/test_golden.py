"""`porag score` against what the benchmarks' official scripts printed."""

import json

import pytest

from porag_integrations import Answer
from porag_integrations.evaluation import load_dataset
from tests.evaluation.samples import write_json


@pytest.mark.parametrize("name", ["hotpotqa", "pubmedqa"])
def test_official_scores(benchmark_data, run_command, tmp_path, name):
    folder = benchmark_data / name
    golden = json.loads((folder / "golden_scores.json").read_bytes())
    records = json.loads((folder / "dev.json").read_bytes())
    if name == "hotpotqa":
        sample = [record for record in records if record["_id"] in golden["ids"]]
    else:
        sample = {key: records[key] for key in golden["ids"]}
    for questions in (
        [write_json(tmp_path / "sample.json", sample)],
        [folder / "dev.json", "--only-predicted"],
    ):
        printed = run_command("score", name, *questions, folder / "golden_predictions.json", "--json")
        assert json.loads(printed) == pytest.approx(golden["scores"], abs=1e-6)


def test_every_hotpotqa_record(benchmark_data):
    folder = benchmark_data / "hotpotqa"
    dataset = load_dataset("hotpotqa", folder / "dev.json")
    path = folder / "golden_predictions.json"
    predictions = dict(dataset.parse_official([json.loads(path.read_bytes())], path))
    for key, expected in json.loads((folder / "golden_scores.json").read_bytes())["per_record"].items():
        assert dataset.judge(dataset.find(key), predictions[key]) == pytest.approx(expected["scores"])


def test_every_gorilla_verdict(benchmark_data, run_command):
    questions, responses = (
        benchmark_data / "gorilla" / f"{n}.jsonl" for n in ("torchhub_dev", "golden_torchhub")
    )
    dataset = load_dataset("gorilla", questions)
    for row in map(json.loads, responses.read_bytes().splitlines()):
        scores = dataset.judge(dataset.questions[row["dev_index"]], row["text"])
        assert scores[row["verdict"].replace("correct", "accuracy")] == 1, row["text"]
    metrics = json.loads(run_command("score", "gorilla", questions, responses, "--json"))
    assert (metrics["accuracy"], metrics["hallucination"], metrics["wrong_call"]) == (0.4, 0.3, 0.3)


@pytest.mark.parametrize("hub", ["torchhub", "huggingface", "tensorflowhub"])
def test_gorilla_gold_calls_score_as_right(benchmark_data, hub):
    dataset = load_dataset("gorilla", benchmark_data / "gorilla" / f"{hub}_dev.jsonl")
    scores = [dataset.judge(q, dataset.predict(q, Answer(q.answers[0], "stop"))) for q in dataset.questions]
    assert all(score["strict_accuracy"] for score in scores)
    # Not all: some gold calls are missing from the pool, or first match a row of another domain.
    assert sum(score["accuracy"] for score in scores) >= 0.9 * len(scores)
    assert not any("api_call" in q.text or not q.text for q in dataset.questions)
