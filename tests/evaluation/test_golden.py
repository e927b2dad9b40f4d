"""`porag score` against the benchmarks' official rules.

The first tests need no data: their records are constructed, and their scores are worked out from those rules
in the comments. The others compare with what the official scripts printed for the benchmark samples.
"""

import json

import pytest

from porag_integrations import Answer
from porag_integrations.evaluation import load_dataset
from tests.evaluation.samples import APIS, torch_call, write_json, write_lines


def test_hotpotqa_scores_of_constructed_records(run_command, tmp_path):
    both = [["A", 0], ["B", 1]]
    cases = {  # The right answer, the predicted one, and the predicted facts.
        # Case, punctuation and articles are dropped, and order does not matter in facts. All scores are 1.
        "same": ("The Red Kite", "red kite!", both[::-1]),
        # Answer: P 2/4, R 2/3, F1 4/7. Facts: P 1/3, R 1/2, F1 2/5. Joint: P 1/6, R 1/3, F1 2/9.
        "partly": ("Ada Mae Lind", "Ada Lind Lind of", [["A", 0], ["A", 1], ["B", 0]]),
        # "Yes" and "no" get no credit for a part, so the answer and joint scores are 0. The facts score 1.
        "wordy": ("yes", "yes indeed", both),
        # A hyphen is deleted, not made a space, so the answer scores 1. With no facts, the rest is 0.
        "unsupported": ("co-op", "coop", []),
    }
    context = [["A", ["One.", "Two."]], ["B", ["Three.", "Four."]]]
    records = [
        {"_id": key, "question": f"{key}?", "answer": answer, "supporting_facts": both, "context": context}
        for key, (answer, *_) in (cases | {"unanswered": ("Oslo",)}).items()  # It scores 0, and counts.
    ]
    predictions = {
        "answer": {key: answer for key, (_, answer, _) in cases.items()},
        "sp": {key: facts for key, (_, _, facts) in cases.items()},
    }
    sums = {"em": 2, "prec": 2 + 2 / 4, "recall": 2 + 2 / 3, "f1": 2 + 4 / 7}
    sums |= {"sp_em": 2, "sp_prec": 2 + 1 / 3, "sp_recall": 2 + 1 / 2, "sp_f1": 2 + 2 / 5}
    sums |= {"joint_em": 1, "joint_prec": 1 + 1 / 6, "joint_recall": 1 + 1 / 3, "joint_f1": 1 + 2 / 9}
    files = write_json(tmp_path / "dev.json", records), write_json(tmp_path / "out.json", predictions)
    for flags, count in (([], 5), (["--only-predicted"], 4)):
        printed = json.loads(run_command("score", "hotpotqa", *files, "--json", *flags))
        assert printed == pytest.approx({name: total / count for name, total in sums.items()})


def test_pubmedqa_scores_of_constructed_records(run_command, tmp_path):
    gold = ["yes", "yes", "yes", "yes", "no", "no", "maybe"]
    said = ["yes", "yes", "yes", "no", "no", "yes", "no"]
    records = {
        str(n): {"QUESTION": f"Does drug {n} help?", "CONTEXTS": ["We tried it."], "final_decision": label}
        for n, label in enumerate(gold)
    }
    files = (
        write_json(tmp_path / "dev.json", records),
        write_json(tmp_path / "out.json", dict(enumerate(said))),
    )
    # Yes: P 3/4, R 3/4, F1 3/4. No: P 1/3, R 1/2, F1 2/5. Maybe is never said, and its F1 of 0 counts.
    expected = {"accuracy": 4 / 7, "macro_f1": (3 / 4 + 2 / 5 + 0) / 3}
    assert json.loads(run_command("score", "pubmedqa", *files, "--json")) == pytest.approx(expected)


def test_gorilla_scores_of_constructed_records(run_command, tmp_path):
    """Each question wants cat_net, of the domain Vision."""
    responses = [
        f"api_call: {torch_call('cat_net')}, api_provider: PyTorch",  # Right, and strictly so.
        f"api_call: {torch_call('dog_net')}",  # Right: the domain is all that counts.
        f"api_call: {torch_call('cat_net_fake')}",  # Right: the official rule looks for a substring.
        f"api_call: {torch_call('echo')}",  # A wrong call: it is of the domain Speech.
        torch_call("cat_net"),  # A wrong call: Torch Hub's script needs the marker.
        f"api_call: {torch_call('bird_net')}",  # A hallucination: it is not in the pool.
    ]
    question = {"code": "###Instruction: Find cats.", "api_call": APIS[0]["api_call"], "api_data": APIS[0]}
    write_lines(tmp_path / "torchhub_api.jsonl", APIS)
    files = (
        write_lines(tmp_path / "dev.jsonl", [question] * 7),  # The one with no response is left out.
        write_lines(
            tmp_path / "out.jsonl", [{"question_id": n, "text": t} for n, t in enumerate(responses, 1)]
        ),
    )
    expected = {"accuracy": 3 / 6, "wrong_call": 2 / 6, "hallucination": 1 / 6, "strict_accuracy": 1 / 6}
    assert json.loads(run_command("score", "gorilla", *files, "--json")) == pytest.approx(expected)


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
