"""Ray Data and Ray Serve, on a Ray instance of our own, on loopback."""

import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
import ray
from ray import serve

from porag_integrations import Index, Passage, Porag, PoragError
from porag_integrations.evaluation import build_index, evaluate, load_dataset
from porag_integrations.scale_out import RayPorag
from tests.cli.conftest import model  # noqa: F401
from tests.evaluation.samples import FIRMS, hotpot_record, read_rows, write_json
from tests.frameworks.handbook import QUESTION, TEXTS
from tests.scripted import hashed_words
from tests.server.running import wait_until
from tests.server.test_server import ASKED, client_of

BRIEF = {"max_new_tokens": 6, "grounding": "off"}  # Each worker would load three models to check with.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    paths = {"env_vars": {"PYTHONPATH": str(Path(__file__).parents[2])}}
    ray.init(
        "local",
        num_cpus=3,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=100 << 20,
        runtime_env=paths,
    )
    yield
    ray.shutdown()


@dataclass
class Fatal:
    """The first worker to search for Velmar dies on the spot."""

    marker: Path

    def search(self, query, k=4, where=None):
        if "Velmar" in query and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), 9)
        return [Passage("a", query[::-1])]


def test_two_workers_predict_as_one_process_does(model, tmp_path):  # noqa: F811
    dataset = load_dataset("hotpotqa", write_json(tmp_path / "dev.json", list(map(hotpot_record, FIRMS))))
    with Index(tmp_path / "kb", embedder=hashed_words, reranker=None) as index:
        build_index(dataset, index)
        for name, rag in (("one", Porag(model)), ("two", RayPorag(model, batch_size=2))):
            report = evaluate(rag, dataset, tmp_path / name, index=index, corpus="given", **BRIEF)
            assert (report["questions"], report["failures"]) == (10, 0)
    one, two = (
        [(row["prediction"], row["sources"]) for row in read_rows(tmp_path / name)] for name in ("one", "two")
    )
    assert one == two and len({prediction["answer"] for prediction, _ in one}) > 1


def test_a_killed_worker_loses_no_question(model, tmp_path):  # noqa: F811
    questions = [*(f"Who runs {firm}?" for firm in FIRMS), ""]
    settings = {"index": Fatal(tmp_path / "died"), "retrieval": "once", **BRIEF}
    table = ray.data.from_items([{"question": q, "n": n} for n, q in enumerate(questions)])
    rows = RayPorag(model, batch_size=2, **settings).answer_dataset(table).take_all()
    assert (tmp_path / "died").exists()
    *good, bad = sorted(rows, key=lambda row: row["n"])
    assert [row["answer"] for row in good] == [
        a.text for a in Porag(model, **settings).ask_many(questions[:-1])
    ]
    assert bad["answer"] is None and "empty" in bad["error"]


def test_replicas_share_one_chroma_server(model, tmp_path):  # noqa: F811
    chroma_port, port = free_port(), free_port()
    command = [
        Path(sys.executable).with_name("chroma"),
        "run",
        "--host",
        "127.0.0.1",
        "--port",
        str(chroma_port),
    ]
    with subprocess.Popen([*command, "--path", tmp_path], stdout=subprocess.DEVNULL) as chroma:
        try:
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", chroma_port)) == 0)
            index = Index(f"http://127.0.0.1:{chroma_port}", embedder=hashed_words, reranker=None)
            index.add_texts(TEXTS)
            expected = Porag(model, index).ask(QUESTION, **BRIEF)
            serve.start(http_options={"host": "127.0.0.1", "port": port})
            serve.run(RayPorag(model, index, grounding="off").serve_app(name="tiny", api_key="k"))
            assert serve.status().applications["default"].deployments["porag"].replica_states == {
                "RUNNING": 2
            }
            create = client_of(f"http://127.0.0.1:{port}", "k").chat.completions.create
            for _ in range(3):
                chunks = list(create(model="tiny", messages=ASKED, max_tokens=6, stream=True))
                assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text
                assert [source["id"] for source in chunks[-1].sources] == [s.id for s in expected.sources]
            assert httpx.get(f"http://127.0.0.1:{port}/v1/models", trust_env=False).status_code == 401
        finally:
            serve.shutdown()
            chroma.kill()


def test_what_workers_could_not_use_is_refused_at_once():
    with pytest.raises(PoragError, match="in memory"):
        RayPorag(index=Index(embedder=hashed_words))
    with pytest.raises(PoragError, match="Unknown option"):
        RayPorag(max_pasages=3)
