import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from porag_integrations import Index
from tests.frameworks.handbook import RIGHT


@pytest.fixture
def copied(kb, tmp_path):
    return shutil.copytree(kb, tmp_path / "kb")


def test_a_second_run_embeds_nothing(porag, docs, copied):
    result = porag("index", docs, "--index", copied)
    assert (result.out, result.err) == ("Files: 5 unchanged. Embedded 0 passages; the index holds 5.\n", "")


def test_patterns_and_limits_choose_the_files(porag, embedder, tmp_path):
    (folder := tmp_path / "docs").mkdir()
    for name in ("kept.md", ".hidden.md", "draft.md", "other.txt", "big.md"):
        (folder / name).write_text("Some words. " * (50 if name == "big.md" else 1))
    choice = ["--include", "*.md", "--exclude", "draft*", "--hidden", "--max-file-bytes", 100]
    result = porag("index", folder, "--index", tmp_path / "kb", "--embedder", embedder, *choice, "--json")
    stored = {Path(file["path"]).name for file in result.json["files"] if file["passages"]}
    assert stored == {"kept.md", ".hidden.md"}
    assert "big.md: over the file_bytes limit" in result.err


def test_a_guessed_encoding_is_shown_and_the_language_is_stored(porag, embedder, tmp_path):
    (file := tmp_path / "a.txt").write_bytes("Sklad je ve středu zavřený.".encode("cp1250"))
    command = ["index", file, "--index", tmp_path / "kb", "--embedder", embedder]
    assert "encoding was guessed" in porag(*command, "--multilingual").err
    result = porag(*command, "--encoding", "cp1250")
    assert result.err == "" and "1 updated" in result.out
    assert Index(tmp_path / "kb").multilingual


def test_check_finds_a_fault_and_repair_mends_it(porag, copied):
    assert porag("index", "--check", "--index", copied, "--json").json["ok"]
    with closing(sqlite3.connect(next(copied.glob("*.porag/*.sqlite*")))) as database, database:
        database.execute("DELETE FROM keywords WHERE rowid = 1")
    result = porag("index", "--check", "--index", copied)
    assert result.status == 1 and "Problem:" in result.out
    assert "Repaired:" in porag("index", "--repair", "--index", copied).out
    assert porag("index", "--check", "--index", copied).status == 0


def test_removing_everything_leaves_an_index_that_says_it_is_empty(porag, docs, copied):
    assert porag("index", docs, "--remove", "--index", copied).out == "Removed 5 passages.\n"
    for command in ("search", "ask"):
        result = porag(command, "tea", "--index", copied)
        assert result.status == 2 and "The index is empty" in result.err


def test_search_reads_folders_as_ask_does(porag, docs, embedder, kb):
    search = ["search", "Oslo", "--reranker", "none", "--json"]
    found, stored = porag(*search, "--docs", docs, "--embedder", embedder), porag(*search, "--index", kb)
    assert [hit["text"] for hit in found.json] == [hit["text"] for hit in stored.json] != []
    assert "not both" in porag(*search, "--docs", docs, "--index", kb).err
    assert "Give --docs PATH or --index DIR." in porag(*search).err


def test_search_shows_what_the_index_finds(porag, docs, kb):
    search = ["search", "Oslo", "--index", kb, "--reranker", "none"]
    with Index(kb, reranker=None) as index:
        expected = [[passage.id, passage.score] for passage in index.search("Oslo", 2)]
    assert [[hit["id"], hit["score"]] for hit in porag(*search, "-k", 2, "--json").json] == expected
    shown = porag(*search, "--mode", "keyword").out
    assert shown.startswith(f"[1] {docs / 'c.txt'}") and RIGHT in shown and "[2]" not in shown
    assert porag(*search, "--where", '{"source": []}').out == "No passage matches.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["index"], "Name the files"),
        (["index", "missing-folder"], "There is no file or folder"),
        (["index", ".", "--check"], "take no PATH"),
        (["index", "--check", "--max-pages", "3"], "--max-pages cannot apply"),
        (["index", ".", "--max-pages", "0"], "at least 1"),
        (["index", "--check", "--watch"], "--watch cannot apply"),
        (["index", ".", "--watch", "--encoding", "nonsense"], "encoding must be"),
        (["search", " "], "The query is empty"),
        (["search", "tea", "--mode", "fuzzy"], "Unknown search mode"),
        (["search", "tea", "--collection", "typo"], "no collection 'typo'"),
    ],
)
def test_bad_input_gets_one_message(arguments, message, porag, copied):
    result = porag(*arguments, "--index", copied)
    assert result.status == 2 and message in result.err and result.err.count("\n") == 1


def test_what_is_left_out_or_missing_is_said_with_the_way_on(porag, embedder, tmp_path):
    """User cases 100, 102 and 103."""
    (folder := tmp_path / "docs").mkdir()
    (folder / "leave.md").write_text("Thirty days.<!-- Ninety. -->")
    (folder / "prod.env").write_text("REGION=north")
    command = ["index", folder, "--index", tmp_path / "kb", "--embedder", embedder]
    said = porag(*command).err
    assert "leave.md: hidden or struck-out text" in said and "add '!/prod.env' to exclude" in said
    assert "holds 2" in porag(*command, "--exclude", "!/prod.env").out
    assert "removed: " in porag(*command, "--exclude", "").err
    folder.rename(tmp_path / "away")
    folder.mkdir()
    result = porag(*command)
    assert result.status == 1 and "holds 1" in result.out and "--remove" in result.err
