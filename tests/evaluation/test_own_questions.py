import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from porag_integrations import PoragError
from porag_integrations.evaluation import load_dataset

EXPECTED = [("Who runs the café, now?", ("Zoë", "Ms Li")), ("What does it cost?", ("2.50",))]
TABLE = 'question,answer\n"Who runs the café, now?",Zoë|Ms Li\nWhat does it cost?,2.50\n'
RECORDS = [{"Question": text, "Answers": list(answers)} for text, answers in EXPECTED]


def read(folder, content, name="questions.csv", **options):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset("qa", path, **options)


@pytest.mark.parametrize(
    "content",
    [
        *(TABLE.encode(codec) for codec in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        TABLE.replace("\n", "\r"),
        f"```csv\n{TABLE}```\n".replace(" ", "\xa0"),
        TABLE.replace("cost?", "cost?\0") + "\n" * 99,
        TABLE.replace("é", "e\u0301"),
        "Quiz, spring\n,\n" + TABLE.replace("\n", "\r\n,\r\n\r\n"),
        TABLE.replace("\nWhat", "\nquestion,answer\nWhat"),
        "sep=;\nQUESTION;Answer 1;Answer 2;\nWho runs the café, now?;Zoë;Ms Li;\nWhat does it cost?;2.50\n",
        "Notes\t Question \tExpected answer\n"
        "\tWho runs the café, now?\t['Zoë', 'Ms Li']\nx\tWhat does it cost?\t2.50",
        'q, a\n"Who runs the café, now?" , Zoë\nWhat does it cost?, 2.50\n"Who runs the café, now?", Ms Li\n',
        "question,answer,reference\n" + TABLE.split("\n", 1)[1].replace("\n", ",page 3\n"),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert [(q.text, q.answers) for q in read(tmp_path, content).questions] == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS, indent=2).encode("utf-16"),
        "\n\n".join(map(json.dumps, RECORDS)).replace('["2.50"]', "2.50"),
        json.dumps({"version": 1, "data": RECORDS}),
        json.dumps({"first": RECORDS[0], "second": RECORDS[1]}),
        json.dumps(
            {"question": [text for text, _ in EXPECTED], "answer": [answers for _, answers in EXPECTED]}
        ),
        json.dumps([{"question": text, "answers": {"text": answers}} for text, answers in EXPECTED]),
    ],
)
def test_json_layouts(tmp_path, content):
    assert [(q.text, q.answers) for q in read(tmp_path, content, "q.json").questions] == EXPECTED


def test_a_bar_after_a_backslash_is_part_of_the_answer(tmp_path):
    """User case 70."""
    dataset = read(tmp_path, 'question,answer\nHow do I page?,"ls \\| less|more"\n')
    assert dataset.questions[0].answers == ("ls | less", "more")


def test_a_guessed_encoding_is_announced_and_a_stated_one_wins(tmp_path, caplog):
    read(tmp_path, TABLE.encode("cp1252"))
    assert "encoding was guessed" in caplog.text
    dataset = read(tmp_path, "question,answer\nKde?,Plzeň\n".encode("cp1250"), encoding="cp1250")
    assert dataset.questions[0].answers == ("Plzeň",)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "Who?,Zoë\n", "no header"),
        ("q.csv", "Title\nquestion,answer\nWho, then?,Zoë\n", "line 3: more cells"),
        ("q.csv", 'question,answer\nWho?,"Zoë\nWhat?,Tea\n', "line 2: .*quotes"),
        ("q.jsonl", '{"question": "What?"}\n', "record 1: 'What\\?' has no answer field"),
        ("q.csv", "id,question,answer\n7,Who?,Zoë\n7,What?,Tea\n", "'7' for two questions"),
        ("q.csv", "question,answer\n", "no questions"),
        ("q.xlsx", b"PK\x03\x04", "Save it as CSV"),
        ("q.jsonl", '{"question": "Who?", "answer": "Zoë"}\n{"question": }\n', "line 2: not valid JSON"),
        ("q.json", '[{"text": "Who?"}]', "record 1: the question is empty or missing"),
        ("q.json", "[" * 100_000, "JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unclear_files_are_refused(tmp_path, name, content, message):
    with pytest.raises(PoragError, match=message):
        read(tmp_path, content, name)


CELLS = st.text(alphabet='aé字 ,;\t"\n', min_size=1).map(lambda text: f"x{text}x")


@given(st.dictionaries(CELLS, CELLS, min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_saves_comes_back(tmp_path, pairs, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("question", "answer"), *pairs.items()])
    assert {q.text: q.answers[0] for q in read(tmp_path, file.getvalue()).questions} == pairs


@pytest.mark.parametrize(
    ("gold", "prediction", "em", "f1", "contains"),
    [
        ("Zoë|Ms Li", "“ms. LI”", 1, 1, 1),
        ("Li", "It is Li", 0, 0.5, 1),
        ("Li", "Lisbon", 0, 0, 0),
        ("1000", "1,000", 1, 1, 1),
        ("12.0", "12", 1, 1, 1),
        ("3.5", "35", 0, 0, 0),
        ("-4", "4", 0, 0, 0),
        ("A", "", 0, 0, 0),
        ("東京", "東京都", 0, 0.8, 1),
    ],
)
def test_scores_take_the_best_right_answer(tmp_path, gold, prediction, em, f1, contains):
    dataset = read(tmp_path, f"question;answer\nWhich?;{gold}\n")
    scores = dataset.judge(dataset.questions[0], prediction)
    assert (scores["em"], scores["f1"], scores["contains"]) == pytest.approx((em, f1, contains))
