import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from porag_integrations import Answer, PoragError
from porag_integrations.evaluation import load_dataset, score
from porag_integrations.evaluation.supporting import Paragraph, supporting_facts
from tests.evaluation.samples import APIS, GORILLA, PUBMED, hotpot_record, torch_call, write_json, write_lines


def test_hotpotqa_paragraphs_are_clean_and_pooled_once(tmp_path):
    record = hotpot_record("Zorblax")
    dataset = load_dataset("hotpotqa", write_json(tmp_path / "h.json", [record, record | {"_id": "again"}]))
    assert len(dataset.corpus) == 3
    first = dataset.corpus[dataset.questions[0].gold_ids[0]]
    assert first.titled_text == "Zorblax (R&D): Zorblax makes kites. Its founder is Ada Zorblaxson."


@pytest.mark.parametrize(
    ("gold", "answer", "em", "f1"),
    [("the Big Apple", "big apple.", 1, 1), ("Big Apple", "apple pie", 0, 0.5), ("yes", "yes it is", 0, 0)],
)
def test_hotpotqa_answer_scores(tmp_path, gold, answer, em, f1):
    dataset = load_dataset(
        "hotpotqa", write_json(tmp_path / "h.json", [hotpot_record("Z") | {"answer": gold}])
    )
    predictions = write_json(tmp_path / "p.json", {"answer": {"z": answer}, "sp": {"z": [["Ada Zson", 0]]}})
    metrics = score(dataset, predictions)
    assert (metrics["em"], metrics["f1"], metrics["sp_recall"], metrics["joint_em"]) == (em, f1, 0.5, 0)


def test_a_missing_prediction_stays_in_the_denominator(hotpot, tmp_path, caplog):
    predictions = write_json(tmp_path / "p.json", {"answer": {"zorblax": "Zorblaxville", "stray": "x"}})
    assert score(hotpot, predictions)["em"] == 0.1
    assert "9 of 10 questions" in caplog.text and "Left out 1" in caplog.text
    assert score(hotpot, predictions, only_predicted=True)["em"] == 1


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ({"zorblax": "x"}, "must hold"),
        ({"answer": {"other": "x"}}, "no prediction for any question"),
        ({"answer": {"zorblax": 5}}, "record zorblax"),
        ({"answer": {}, "sp": {"zorblax": ["title"]}}, "record zorblax"),
        ([{"id": "zorblax", "prediction": None}] * 2, "more than one"),
    ],
)
def test_bad_predictions_are_named(hotpot, tmp_path, predictions, message):
    with pytest.raises(PoragError, match=message):
        score(hotpot, write_json(tmp_path / "p.json", predictions))


def test_supporting_sentences_follow_the_bridge():
    record = hotpot_record("Zorblax")
    paragraphs = [Paragraph(title, tuple(sentences)) for title, sentences in record["context"]]
    facts = set(supporting_facts(record["question"], record["answer"], paragraphs))
    assert {tuple(fact) for fact in record["supporting_facts"]} <= facts
    assert len(facts) <= 3


@given(st.text(), st.text(), st.dictionaries(st.text(), st.lists(st.text(), max_size=3), max_size=4))
def test_supporting_sentences_exist_and_are_not_blank(question, answer, context):
    facts = supporting_facts(question, answer, [Paragraph(t, tuple(s)) for t, s in context.items()])
    assert all(context[title][number].strip() for title, number in facts)
    assert len({title for title, _ in facts}) <= 2


def test_pubmedqa_labels_and_macro_f1(tmp_path):
    dataset = load_dataset("pubmedqa", write_json(tmp_path / "q.json", PUBMED))
    assert dataset.corpus["100"].titled_text == "We tried drug 0. Some improved."
    replies = [Answer("Nothing says so. Yes [1].", "stop"), Answer("No passage fits.", "no_evidence")]
    assert [dataset.predict(dataset.questions[0], reply) for reply in replies] == ["yes", ""]
    predictions = write_json(tmp_path / "p.json", {"100": "yes", "101": "no", "102": "no", "103": "unsure"})
    assert score(dataset, predictions) == pytest.approx(
        {"accuracy": 0.5, "macro_f1": (2 / 3 + 2 / 3 + 0) / 3}
    )


@pytest.fixture
def gorilla(tmp_path):
    write_lines(tmp_path / "torchhub_api.jsonl", APIS)
    return load_dataset("gorilla", write_lines(tmp_path / "dev.jsonl", GORILLA))


@pytest.mark.parametrize(
    ("reply", "earned"),
    [
        (torch_call("cat_net"), {"accuracy", "strict_accuracy"}),
        (
            'It\'s this:\n```python\nm = torch.hub.load("acme/zoo", "cat_net")\n```',
            {"accuracy", "strict_accuracy"},
        ),
        (torch_call("dog_net"), {"accuracy"}),
        (torch_call("cat_net_fake"), {"accuracy"}),
        (torch_call("echo"), {"wrong_call"}),
        (torch_call("unicorn"), {"hallucination"}),
        ("", {"hallucination"}),
    ],
)
def test_gorilla_verdicts(gorilla, reply, earned):
    question = gorilla.questions[0]
    scores = gorilla.judge(question, gorilla.predict(question, Answer(reply, "stop")))
    assert {name for name, value in scores.items() if value} == earned


def test_gorilla_gives_one_verdict_for_any_text(gorilla):
    @given(st.text(alphabet="ab()'\"\\:=, \né\ud800"))
    def check(text):
        scores = gorilla.judge(gorilla.questions[0], f"api_call{text}")
        assert scores["accuracy"] + scores["hallucination"] + scores["wrong_call"] == 1

    check()
    assert all(len(passage.text) < 400 for passage in gorilla.corpus.values())


@pytest.mark.parametrize(
    ("code", "task"),
    [
        ("### Instruction: Sort.\n\n###Input: [2, 1]\n### Output: x ###Output: y", "Sort.\nInput: [2, 1]"),
        ("###Instruction: Sort.", "Sort."),
        ("{'Instruction': Sort., 'Output': {'api_call': x}}", "Sort."),
    ],
)
def test_gorilla_tasks_hide_the_worked_answer(tmp_path, code, task):
    questions = write_lines(tmp_path / "dev.jsonl", [GORILLA[0] | {"code": code}])
    dataset = load_dataset("gorilla", questions, apis=write_lines(tmp_path / "pool.jsonl", APIS))
    assert dataset.questions[0].text == task


def test_gorilla_names_what_it_lacks(tmp_path, monkeypatch):
    questions = write_lines(tmp_path / "dev.jsonl", GORILLA)
    with pytest.raises(PoragError, match=r"torchhub_api\.jsonl"):
        load_dataset("gorilla", questions)
    monkeypatch.setitem(sys.modules, "tree_sitter", None)
    with pytest.raises(PoragError, match=r"\[eval\]"):
        load_dataset("gorilla", questions, apis=write_lines(tmp_path / "pool.jsonl", APIS))


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("hotpot", [], {}, "Valid: hotpotqa, pubmedqa"),
        ("hotpotqa", [], {}, "no questions"),
        ("hotpotqa", PUBMED, {}, "record 1 is not a labelled HotpotQA question"),
        ("hotpotqa", [hotpot_record("Z")] * 2, {}, "for two questions"),
        ("hotpotqa", [], {"split": "train"}, "is a file"),
        ("hotpotqa", [], {"apis": "x"}, "does not apply"),
        ("pubmedqa", [hotpot_record("Z")], {}, "record 1 is not a labelled PubMedQA question"),
        ("gorilla", [1], {}, "record 1 is not a Gorilla question"),
    ],
)
def test_wrong_files_are_refused(tmp_path, name, content, options, message):
    with pytest.raises(PoragError, match=message):
        load_dataset(name, write_json(tmp_path / "data.json", content), **options)


def test_a_mistyped_file_is_not_sought_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(PoragError, match="Cannot read"):
        load_dataset("hotpotqa", "data/dev.json")
    with pytest.raises(PoragError, match=r"\[eval\]"):
        load_dataset("hotpotqa", "owner/name")


@pytest.fixture
def hub_copy(tmp_path, monkeypatch):
    """Makes a folder laid out like a hub repository, for `datasets` to read offline."""
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def make(rows, config, split):
        folder = tmp_path / "repository"
        folder.mkdir()
        datasets.Dataset.from_list(rows).to_parquet(folder / "rows.parquet")
        card = {
            "configs": [{"config_name": config, "data_files": [{"split": split, "path": "rows.parquet"}]}]
        }
        (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
        return folder

    return make


def test_hotpotqa_in_the_hub_layout(hub_copy, tmp_path):
    record = hotpot_record("Zorblax")
    row = {"id": record["_id"], "question": record["question"], "answer": record["answer"]}
    for field, column in (("supporting_facts", "sent_id"), ("context", "sentences")):
        row[field] = {"title": [a for a, _ in record[field]], column: [b for _, b in record[field]]}
    folder = hub_copy([row], "distractor", "validation")
    native = load_dataset("hotpotqa", write_json(tmp_path / "h.json", [record]))
    assert load_dataset("hotpotqa", folder).fingerprint == native.fingerprint
    assert load_dataset("hotpotqa", folder / "rows.parquet").fingerprint == native.fingerprint
    with pytest.raises(PoragError, match="Cannot load"):
        load_dataset("hotpotqa", folder, split="test")


def test_pubmedqa_in_the_hub_layout(hub_copy, tmp_path):
    rows = [
        {"pubid": int(key), "question": r["QUESTION"], "context": {"contexts": r["CONTEXTS"]}}
        | {"final_decision": r["final_decision"]}
        for key, r in PUBMED.items()
    ]
    native = load_dataset("pubmedqa", write_json(tmp_path / "q.json", PUBMED))
    assert load_dataset("pubmedqa", hub_copy(rows, "pqa_labeled", "train")).fingerprint == native.fingerprint


def test_gorilla_in_the_hub_layout(hub_copy, gorilla, tmp_path):
    write_lines(tmp_path / "torchhub_eval.json", GORILLA)
    assert load_dataset("gorilla", tmp_path, config="torchhub").fingerprint == gorilla.fingerprint
    with pytest.raises(PoragError, match="Valid: torchhub"):
        load_dataset("gorilla", tmp_path)
