import json
import subprocess
import sys

import pytest
from filelock import FileLock

from porag_integrations import Porag, PoragError
from porag_integrations.evaluation import build_index, compare, evaluate, load_dataset, score
from tests import tiny
from tests.evaluation.samples import (
    APIS,
    FIRMS,
    GORILLA,
    PUBMED,
    ScriptedRag,
    hotpot_record,
    read_rows,
    right_answer,
    torch_call,
    write_json,
    write_lines,
)
from tests.index.helpers import open_index


@pytest.fixture(scope="module")
def pooled(hotpot):
    return build_index(hotpot, open_index())


@pytest.fixture
def run(hotpot, pooled, tmp_path):
    def run(name="run", rag=None, **options):
        return evaluate(
            rag or ScriptedRag(right_answer), hotpot, tmp_path / name, **{"index": pooled} | options
        )

    return run


def untimed(folder):
    return [row | {"run_seconds": 0, "usage": row["usage"] | {"seconds": 0}} for row in read_rows(folder)]


def sometimes_right(question):
    return right_answer(question) if len(question) % 2 else "Paris"


def test_two_runs_agree_and_say_how_they_were_made(run, pooled, tmp_path):
    """User case 37."""
    first, second = (run(name, ScriptedRag(sometimes_right), seed=7) for name in "ab")
    assert untimed(tmp_path / "a") == untimed(tmp_path / "b")
    assert first["intervals"] == second["intervals"]
    assert first == json.loads((tmp_path / "a" / "report.json").read_text())
    assert first["settings"]["options"] == {"answer_style": "short", "min_relevance": 0, "seed": 7}
    assert first["index_fingerprint"] == pooled.fingerprint
    assert {"python", "torch", "transformers"} <= first["versions"].keys()
    low, high = first["intervals"]["em"]
    assert low < first["metrics"]["em"] < high
    assert (first["cost"]["generated_tokens"], first["memory"]["peak_kv_bytes"]) == (3, 64)
    assert first["seconds"] > 0


def test_a_real_model_samples_the_same_rows_in_one_call_or_two(run, tmp_path):
    """User case 37, through the engine."""
    rag = Porag(tiny.model(max_position_embeddings=4096), tokenizer=tiny.tokenizer())
    options = {"rag": rag, "corpus": "given", "temperature": 1.0, "seed": 3, "max_new_tokens": 6}
    report = run("whole", limit=3, **options)
    for limit in (1, 3):
        run("parts", limit=limit, **options)
    whole, parts = (
        [(row["text"], row["sources"], row["scores"]) for row in read_rows(tmp_path / name)]
        for name in ("whole", "parts")
    )
    assert whole == parts
    assert report["failures"] == 0 and report["metrics"]["passages_read"] > 0
    with pytest.raises(PoragError, match="seed was 3"):
        run("whole", **options | {"seed": 4})


def test_a_failing_question_is_counted(tmp_path):
    """User case 45."""
    index = open_index()
    index.add_texts(
        [f"The founder of {firm} was born in {firm}ville." for firm in FIRMS], ids=FIRMS, split=False
    )
    rows = [
        {"question": f"Where is {firm} from?", "answer": f"{firm}ville", "source": firm} for firm in FIRMS
    ]
    dataset = load_dataset("qa", write_lines(tmp_path / "own.jsonl", rows))

    def script(question):
        if "Quimby" in question:
            raise RuntimeError("out of memory")
        return right_answer(question) + " [1]."

    report = evaluate(ScriptedRag(script, index), dataset, tmp_path / "run")
    assert (report["questions"], report["failures"]) == (10, 1)
    assert [report["metrics"][name] for name in ("em", "f1", "recall", "evidence_recall")] == [0.9] * 4
    assert read_rows(tmp_path / "run")[1]["error"] == "RuntimeError: out of memory"
    with pytest.raises(PoragError, match="need an index"):
        evaluate(ScriptedRag(script), dataset, tmp_path / "other")


@pytest.mark.parametrize(
    ("wanted", "found"), [("hr/Leave.md", 1), ("leave.md", 1), ("eave.md", 0), ("a|leave.md", 0)]
)
def test_own_sources_match_whole_file_names(tmp_path, wanted, found):
    (tmp_path / "hr").mkdir()
    (tmp_path / "hr" / "Leave.md").write_text("Staff get thirty days of leave.")
    index = open_index()
    index.add(tmp_path / "hr")
    rows = [{"question": "How much leave?", "answer": "thirty days", "source": wanted}]
    dataset = load_dataset("qa", write_lines(tmp_path / "own.jsonl", rows))
    assert evaluate(ScriptedRag(str, index), dataset, tmp_path / "run")["metrics"]["evidence_recall"] == found


def test_a_larger_limit_continues_the_run(run, tmp_path):
    rag, seen = ScriptedRag(sometimes_right), []
    assert run(rag=rag, limit=3)["questions"] == 3
    report = run(rag=rag, limit=5, progress=lambda done, total: seen.append((done, total)))
    assert (len(rag.asked), seen) == (5, [(4, 5), (5, 5)])
    assert report["metrics"] == run("whole", ScriptedRag(sometimes_right), limit=5)["metrics"]
    assert untimed(tmp_path / "run") == untimed(tmp_path / "whole")
    assert run(rag=rag, limit=2)["questions"] == len(rag.asked) == 5


def test_an_interrupt_keeps_the_finished_answers(run, capsys):
    def interrupted(question):
        if "Velmar" in question:
            raise KeyboardInterrupt
        return right_answer(question)

    with pytest.raises(KeyboardInterrupt):
        run(rag=ScriptedRag(interrupted))
    rag = ScriptedRag(right_answer)
    assert run(rag=rag, progress=True)["metrics"]["em"] == 1
    assert len(rag.asked) == 3
    printed = capsys.readouterr()
    assert "10/10" in printed.err and not printed.out


@pytest.mark.parametrize(("lost_bytes", "asked"), [(1, 1), (2, 2), (200, 2)])
def test_a_torn_last_line_is_survived(run, tmp_path, lost_bytes, asked):
    run(limit=2)
    path = tmp_path / "run" / "predictions.jsonl"
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    rag = ScriptedRag(right_answer)
    run(rag=rag, limit=3)
    assert (len(rag.asked), len(read_rows(tmp_path / "run"))) == (asked, 3)
    path.write_bytes(b"{\n" + path.read_bytes())
    with pytest.raises(PoragError, match="line 1 is damaged"):
        run()


def test_another_run_is_kept_out_of_the_folder(run, hotpot, tmp_path):
    run(limit=1, max_passages=4)
    with pytest.raises(PoragError, match="max_passages was 4 and is now 2"):
        run(max_passages=2)
    with pytest.raises(PoragError, match="corpus was 'pooled'"):
        run(max_passages=4, corpus="gold")
    untitled = build_index(hotpot, open_index(), titles=False)
    with pytest.raises(PoragError, match="index_fingerprint"):
        run(max_passages=4, index=untitled)
    reranked = build_index(hotpot, open_index(reranker=lambda query, texts: [0.5] * len(texts)))
    with pytest.raises(PoragError, match="reranked was False"):
        run(max_passages=4, index=reranked)
    with FileLock(tmp_path / "run" / ".lock"), pytest.raises(PoragError, match="Another evaluation"):
        run(max_passages=4)
    assert len(read_rows(tmp_path / "run")) == 1
    assert "R&D" not in str(untitled.search("Zorblax kites", 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"limit": 0}, "at least 1"), ({"corpus": "all"}, "Valid"), ({"typo": 1}, "typo")],
)
def test_a_refused_call_does_not_claim_the_folder(run, options, message):
    with pytest.raises(PoragError, match=message):
        run(**options)
    assert run(limit=1)["questions"] == 1


def test_an_index_without_the_corpus_is_refused(run):
    with pytest.raises(PoragError, match="has 0 passages"):
        run(index=open_index())


@pytest.mark.parametrize(("corpus", "read"), [("pooled", 4), ("given", 3), ("gold", 2)])
def test_each_corpus_bounds_the_search(run, hotpot, tmp_path, corpus, read):
    metrics = run(corpus=corpus, limit=2)["metrics"]
    assert metrics["passages_read"] == read
    if corpus != "pooled":
        assert metrics["evidence_recall"] == metrics["sp_recall"] == 1
        for row in read_rows(tmp_path / "run"):
            assert {source["id"] for source in row["sources"]} <= set(hotpot.find(row["id"]).given_ids)


def test_a_filter_still_applies_to_the_given_corpus(run):
    metrics = run(corpus="given", limit=1, where={"title": "Ada Zorblaxson"})["metrics"]
    assert (metrics["passages_read"], metrics["evidence_recall"]) == (1, 0)


@pytest.mark.parametrize(("corpus", "passages"), [("pooled", 30), ("given", 6)])
def test_a_run_indexes_what_it_needs(run, monkeypatch, tmp_path, corpus, passages):
    monkeypatch.setattr("porag_integrations.evaluation.runner.Index", open_index)
    run(index=None, corpus=corpus, limit=1)
    report = run(index=None, corpus=corpus, limit=2)
    index = open_index(tmp_path / "run" / "index")
    assert (len(index), report["index_fingerprint"]) == (passages, index.fingerprint)
    assert run("closed", index=None, retrieval="none")["metrics"]["passages_read"] == 0
    assert not (tmp_path / "closed" / "index").exists()


@pytest.mark.parametrize(
    ("hops", "rates"), [([], (0, 0)), (["coverage"], (1, 0)), (["always", "mlag"], (1, 1))]
)
def test_only_the_models_signals_count_as_its_hops(run, hops, rates):
    metrics = run(rag=ScriptedRag(right_answer, hops=hops), limit=1)["metrics"]
    assert (metrics["hop_rate"], metrics["model_hop_rate"]) == rates


@pytest.mark.parametrize("name", ["hotpotqa", "pubmedqa", "gorilla"])
def test_scoring_a_runs_files_gives_its_report(name, tmp_path):
    records, reply = {
        "hotpotqa": ([hotpot_record("Zorblax"), hotpot_record("Quimby")], "Zorblaxville"),
        "pubmedqa": (PUBMED, "Yes."),
        "gorilla": (GORILLA * 2, torch_call("cat_net")),
    }[name]
    write_lines(tmp_path / "torchhub_api.jsonl", APIS)
    dataset = load_dataset(name, write_json(tmp_path / "data.json", records))
    replies = [reply] * (len(dataset) - 1)  # so that one question fails
    rag = ScriptedRag(lambda _: replies.pop())
    report = evaluate(rag, dataset, tmp_path / "run", index=build_index(dataset, open_index()))
    assert report["failures"] == 1
    for file in ("predictions.jsonl", dataset.official_file):
        metrics = score(dataset, tmp_path / "run" / file)
        assert metrics == {key: report["metrics"][key] for key in metrics}


def test_runs_are_compared_on_shared_questions(run, run_command, tmp_path):
    run("once", ScriptedRag(lambda _: "Paris"), max_passages=2)
    run("[red]$a_$", limit=6)
    folders = [tmp_path / "once", tmp_path / "[red]$a_$"]
    comparison = compare(folders, plot=tmp_path / "plot.svg", cost="passages_read")
    baseline, other = comparison["runs"]
    assert (comparison["questions"], baseline["left_out"], baseline["differences"]) == (6, 4, {})
    assert other["differences"]["f1"] == {"value": 1, "low": 1, "high": 1}
    assert other["differences"]["prompt_tokens"]["value"] == 20
    assert "passages read per question" in (tmp_path / "plot.svg").read_text()
    table = run_command("compare", *folders)
    assert "[red]$a_$" in table and "1.000 (+1.000, +1.000 to +1.000)*" in table
    assert json.loads(run_command("compare", *folders, "--json"))["runs"] == comparison["runs"]


def test_what_cannot_be_compared(run, tmp_path, monkeypatch):
    a, b, c = (tmp_path / name for name in "abc")
    run("a", limit=1), run("b", limit=1)
    other = load_dataset("pubmedqa", write_json(tmp_path / "q.json", PUBMED))
    evaluate(ScriptedRag(str), other, c, retrieval="none")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    for runs, options, message in [
        ([a], {}, "at least two"),
        ([a, a], {}, "twice"),
        ([a, c], {}, "different data sets"),
        ([a, tmp_path], {}, "not a run"),
        ([a, b], {"metric": "bleu"}, "Unknown metric"),
        ([a, b], {"plot": tmp_path / "plot.png"}, r"\[eval\]"),
    ]:
        with pytest.raises(PoragError, match=message):
            compare(runs, **options)


def test_scoring_needs_no_torch(hotpot, tmp_path):
    predictions = write_json(tmp_path / "p.json", {"answer": {"zorblax": "Zorblaxville"}})
    program = (
        "import sys; from porag_integrations.cli.evaluation import score_command\n"
        "score_command('hotpotqa', *sys.argv[1:]); assert not {'torch', 'chromadb'} & set(sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, hotpot.source, predictions], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.split()[:2] == ["em", "0.1000"]
