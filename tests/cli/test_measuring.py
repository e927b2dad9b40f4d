"""`porag eval`, `calibrate` and `doctor`."""

import json
import socket
import sys

import torch

from tests.frameworks.handbook import QUESTION, TEXTS
from tests.scripted import scripted


def test_eval_scores_your_own_questions(porag, local, tmp_path):
    (file := tmp_path / "questions.csv").write_text(f"question,answer\n{QUESTION},Oslo\nWhen is tea?,four\n")
    command = ["eval", "qa", file, "--out", tmp_path / "run", *local, "--retrieval", "once"]
    with scripted("Oslo"):
        report = porag(*command, "--max-passages", 2, "--json").json
        assert "qa: 2 questions, 0 failed" in porag(*command, "--max-passages", 2).out
    assert (report["metrics"]["em"], report["metrics"]["passages_read"]) == (0.5, 2)
    assert "other settings" in porag(*command).err


def test_eval_indexes_a_benchmark_with_the_given_embedder(porag, model, embedder, tmp_path):
    record = {
        "_id": "1",
        "question": QUESTION,
        "answer": "Oslo",
        "supporting_facts": [["T0", 0], ["T2", 0]],
        "context": [[f"T{n}", [text]] for n, text in enumerate(TEXTS)],
    }
    (file := tmp_path / "dev.json").write_text(json.dumps([record]))
    command = ["eval", "hotpotqa", file, "--out", tmp_path / "run", "--model", model]
    with scripted("Oslo"):
        report = porag(*command, "--embedder", embedder, "--reranker", "none", "--json").json
    assert report["metrics"]["em"] == 1
    assert porag("index", "--check", "--index", tmp_path / "run/index", "--json").json["embedder"] == str(
        embedder
    )
    assert "--docs cannot apply to hotpotqa" in porag(*command, "--docs", tmp_path).err


def test_calibrate_prints_a_threshold_that_ask_accepts(porag, local, tmp_path):
    (file := tmp_path / "questions.txt").write_text(f"{QUESTION}\n\nWhen is tea served?\n")
    with scripted("It is in Paris now.", unsure=["Paris"]):
        assert porag("calibrate", file, "--rate", 0.5, *local, "--json").json["num_questions"] == 2
        flag = porag("calibrate", file, "--rate", 0.5, *local).out.splitlines()[0].split()
        assert porag("ask", QUESTION, *local, *flag).status == 0


def test_calibrate_refuses_a_bad_rate_or_file(porag, local, tmp_path):
    (file := tmp_path / "questions.txt").write_text("\n")
    assert "rate must be" in porag("calibrate", file, "--rate", 2, *local).err
    result = porag("calibrate", file, "--rate", 0.5, *local)
    assert result.status == 2 and str(file) in result.err


def test_doctor_reports_the_machine_without_the_network(porag, monkeypatch, tmp_path):
    connections = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address))
    (tmp_path / "flash_attn.py").write_text("raise OSError('built for another torch')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "flash_attn", raising=False)
    report = porag("doctor", "--json").json
    assert torch.__version__.startswith(report["versions"]["torch"])
    assert report["extras"]["langchain"]["langchain-core"]
    assert "built for another torch" in report["flash_attn"]
    assert [model["default"] for model in report["models"][:3]] == ["model", "embedder", "reranker"]
    assert "CPU fast path" in porag("doctor").out
    assert connections == []
