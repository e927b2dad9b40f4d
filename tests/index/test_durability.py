"""Kills, full disks, damage and other processes. PORAG_KILLS=24 runs the long form of the kill test."""

import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from filelock import FileLock

from porag_integrations import BusyError, PoragError
from porag_integrations.index import ranking, store, vector_index
from tests.index.helpers import (
    WordEmbedder,
    everything,
    numbered_texts,
    open_index,
    python_process,
    write_files,
)
from tests.index.writer_process import STEP

KILLS = int(os.environ.get("PORAG_KILLS", "3"))


def writer(folder, start, stop, *limit):
    return python_process("-m", "tests.index.writer_process", folder, start, stop, *limit)


def finish(process):
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output


def add_numbered(index, start, stop):
    index.add_texts(numbered_texts(start, stop), ids=[str(number) for number in range(start, stop)])


def assert_found(index, numbers):
    for number in numbers:
        (text,) = numbered_texts(number, number + 1)
        assert index.search(text, 1, mode="vector")[0].id == str(number)
        assert index.search(f"item{number}", 1, mode="keyword")[0].id == str(number)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    with open_index(folder) as index:
        add_numbered(index, 0, STEP)
    return folder


@pytest.fixture
def folder(built, tmp_path):
    """An index that is large enough to be searched through Chroma."""
    return shutil.copytree(built, tmp_path / "kb")


@pytest.fixture
def no_scans(monkeypatch):
    """Fail if a search gives up on Chroma, since comparing every vector would hide its faults."""
    nearest = ranking._nearest

    def limited(backend, query, count, candidates):
        assert len(candidates) < 1_000
        return nearest(backend, query, count, candidates)

    monkeypatch.setattr(ranking, "_nearest", limited)


def graph_times(folder):
    try:
        return {
            file: file.stat().st_mtime_ns for file in folder.glob("*/chroma-*/*/index_metadata.pickle")
        } | {file: file.stat().st_size for file in folder.glob("*/chroma-*/*/data_level0.bin")}
    except FileNotFoundError:
        return None


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "the writer ended before it could be killed"


@pytest.mark.timeout(300 + 30 * KILLS)
def test_a_killed_writer_loses_nothing_and_resumes(built, tmp_path, no_scans):
    chance, repairs = random.Random(0), 0
    for kill in range(KILLS):
        # Each folder is killed three times over.
        if kill % 3 == 0:
            folder, stored = shutil.copytree(built, tmp_path / str(kill)), STEP
        seal, before = folder / "porag.porag" / "chroma.json", graph_times(folder)
        with writer(folder, stored, stored + 50 * STEP) as process:
            try:
                if kill % 3 == 0:  # As Chroma's flush begins to rewrite its files.
                    wait_for(lambda: graph_times(folder) != before, process)  # noqa: B023
                elif kill % 3 == 1:  # Somewhere in the write to Chroma.
                    wait_for(lambda: not seal.exists(), process)  # noqa: B023
                    time.sleep(chance.uniform(0, 0.2))
                else:  # Anywhere in a step.
                    stored = int(process.stdout.readline())
                    time.sleep(chance.uniform(0, 0.4))
            finally:
                process.kill()
            promised = max([stored, *map(int, process.stdout.read().split())])
        with open_index(folder) as index:
            stored, report = len(index), index.check()
            assert stored >= promised
            assert report.ok, report.problems
            repairs += bool(report.repaired)
            assert_found(index, range(0, stored, 1 if KILLS > 3 else 50))
    assert repairs >= KILLS // 3
    with open_index(folder, embedder=(embedder := WordEmbedder())) as index:
        add_numbered(index, 0, stored + 10)
        assert len(index) == stored + 10
        # One stored passage is embedded again, to recognise the embedder.
        assert len(embedder.documents) == 10 + 1
    print(f"{KILLS} kills, {repairs} of which left something to repair")


def test_two_writing_processes_and_a_reader_that_stays_open(folder, no_scans):
    """User case 25."""
    with open_index(folder) as reader:
        assert_found(reader, [0])
        before = reader.fingerprint
        for process in [writer(folder, STEP, 2 * STEP), writer(folder, 2 * STEP, 3 * STEP)]:
            finish(process)
        assert len(reader) == 3 * STEP
        assert reader.fingerprint != before
        assert_found(reader, range(0, 3 * STEP, 40))
        # Taking turns is what damages Chroma alone.
        add_numbered(reader, 3 * STEP, 4 * STEP)
    with open_index(folder) as index:
        report = index.check()
        assert (report.passages, report.problems, report.repaired) == (4 * STEP, [], [])


def test_a_reader_is_answered_throughout_a_write(folder):
    with open_index(folder) as reader, writer(folder, STEP, 3 * STEP) as process:
        while process.poll() is None:
            assert_found(reader, [0, len(reader) - 1])
            time.sleep(0.05)
        assert process.returncode == 0
        assert reader.check().ok


def test_indexes_in_one_process_share_a_folder(folder, no_scans):
    first, second = open_index(folder), open_index(folder)
    for turn in range(4):
        add_numbered((first, second)[turn % 2], STEP + turn, STEP + turn + 1)
        assert_found((second, first)[turn % 2], [STEP + turn])
    first.close()
    assert second.remove(ids=["0"]) == 1
    assert "0" not in [hit.id for hit in second.search(numbered_texts(0, 1)[0], mode="vector")]
    assert second.check().ok


def test_threads_write_and_search_at_once(folder):
    def work(thread):
        start = STEP + 10 * thread
        add_numbered(index, start, start + 10)
        assert_found(index, [thread, start, start + 9])

    with open_index(folder) as index, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
        assert len(index) == STEP + 80
        assert index.check().ok


def test_a_second_writer_is_refused_after_its_wait(folder):
    with FileLock(folder / "porag.porag" / "write.lock"), open_index(folder, wait_seconds=0.05) as index:
        assert_found(index, [3])
        with pytest.raises(BusyError, match=r"Another writer.*Chroma server"):
            index.add_texts(["more"])


@pytest.mark.parametrize("max_bytes", [400_000, 1_500_000])
def test_a_disk_that_fills_up(tmp_path, max_bytes):
    with writer(tmp_path, 0, 50 * STEP, max_bytes) as process:
        *steps, message = process.communicate(timeout=200)[0].splitlines()
    assert process.returncode == 2
    assert "disk is full" in message
    with open_index(tmp_path) as index:
        stored = len(index)
        assert stored >= max(map(int, steps), default=0)
        assert index.check().ok
        add_numbered(index, 0, stored + 5)
        assert_found(index, [0, stored + 4])


@contextmanager
def no_room():
    """No file can grow. As root, and on any system, that is the nearest to a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("has_log", [False, True])
def test_an_index_on_a_full_disk_is_searched_and_written_once_there_is_room(folder, tmp_path, has_log):
    """User case 110. A writer that was stopped leaves its last commits in a log."""
    with open_index(folder) as index:
        add_numbered(index, STEP, STEP + 1)
        if has_log:
            folder = shutil.copytree(folder, tmp_path / "stopped")
    with no_room():
        index = open_index(folder)
        assert_found(index, [0, STEP])
        with pytest.raises(PoragError, match="disk is full"):
            add_numbered(index, STEP + 1, STEP + 2)
        assert_found(index, [1])
    with index:
        finish(writer(folder, STEP + 1, STEP + 2))
        assert_found(index, [STEP + 1])
        add_numbered(index, STEP + 2, STEP + 3)
        assert len(index) == STEP + 3 and index.check().ok


def test_a_flush_that_is_cut_short_without_an_error(folder, monkeypatch, no_scans):
    """What a quota does to Chroma: the graph's file stops growing, and the write succeeds."""
    copy_rows = vector_index._copy_rows

    def cut_short(*arguments):
        (graph,) = folder.glob("*/chroma-*/*/data_level0.bin")
        size, deleted = graph.stat().st_size, copy_rows(*arguments)
        os.truncate(graph, size + 1_000)
        return deleted

    with monkeypatch.context() as quota, open_index(folder) as index:
        quota.setattr(vector_index, "_copy_rows", cut_short)
        with pytest.raises(PoragError, match="disk is full"):
            add_numbered(index, STEP, 2 * STEP)
    with open_index(folder) as index:
        assert_found(index, [0, 2 * STEP - 1])


def test_chroma_is_not_trusted_after_writing_to_a_full_disk(folder, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda path: namedtuple("usage", "free")(0))
        with (
            open_index(folder) as index,
            pytest.raises(PoragError, match=r"disk is full.*passages are stored"),
        ):
            add_numbered(index, STEP, STEP + 1)
        with open_index(folder) as index:
            assert_found(index, [0, STEP])
            assert not index.check().ok
    with open_index(folder) as index:
        report = index.check()
        assert report.ok and report.repaired


@pytest.mark.parametrize("victim", ["chroma.json", "chroma-*/chroma.sqlite3", "chroma-*/*/data_level0.bin"])
def test_truncated_files_are_rebuilt_without_the_embedder(folder, victim, no_scans):
    (file,) = (folder / "porag.porag").glob(victim)
    file.write_bytes(b"")
    with open_index(folder, embedder=None) as index:
        assert index.check().repaired
    with open_index(folder) as index:
        assert_found(index, [0, STEP - 1])


def test_a_failure_inside_chroma_is_searched_around_and_then_repaired(folder):
    (file,) = folder.glob("*/chroma-*/chroma.sqlite3")
    file.write_bytes(b"not a database" * 1_000)
    with open_index(folder) as index:
        assert_found(index, [7])
    with open_index(folder) as index:
        report = index.check()
        assert report.ok and report.repaired


def test_check_finds_rows_that_vector_search_cannot_reach(folder):
    import chromadb

    with chromadb.PersistentClient(next(folder.glob("*/chroma-*"))) as client:
        client.get_collection("vectors").update([str(row) for row in range(1, 101)], [[1.0] * 32] * 100)
    with open_index(folder) as index:
        assert "Vector search does not find" in index.check().problems[0]
        report = index.check(repair=True)
        assert report.ok and report.repaired


def execute(folder, statement):
    with closing(sqlite3.connect(folder / "porag.porag" / "passages.sqlite3")) as database, database:
        database.execute(statement)


def test_check_repairs_the_keyword_index(folder):
    execute(folder, "DELETE FROM keywords WHERE rowid = 1")
    with open_index(folder) as index:
        assert index.check().to_dict()["ok"] is False
        assert index.check(repair=True).ok
        assert_found(index, [0])


def test_check_reports_altered_text(folder):
    execute(folder, "UPDATE passages SET text = 'altered' WHERE row = 1")
    with open_index(folder) as index:
        assert "checksum" in index.check(repair=True).problems[0]


def test_a_newer_format_is_refused_by_name(folder):
    execute(folder, "PRAGMA user_version = 7")
    with pytest.raises(PoragError, match=r"format 7.*format 2"):
        open_index(folder)


def test_a_ruined_database_is_named(folder):
    (folder / "porag.porag" / "passages.sqlite3").write_bytes(b"ruined" * 1_000)
    with pytest.raises(PoragError, match="damaged"):
        open_index(folder)


def test_a_read_only_folder_can_be_searched(folder, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    with open_index(folder) as index:
        assert_found(index, [5])
        assert index.check().ok
        with pytest.raises(PoragError, match="readonly"):
            index.add_texts(["more"])


def test_opening_and_small_writes_rebuild_nothing(folder, monkeypatch):
    tokenised, graph = [], list(folder.glob("*/chroma-*"))
    monkeypatch.setattr(store, "document_terms", lambda text: tokenised.append(text) or text)
    with open_index(folder) as index:
        assert_found(index, [1])
        index.add_texts(["one more"])
    assert tokenised == ["one more"]
    assert list(folder.glob("*/chroma-*")) == graph


def test_removing_nearly_everything_keeps_the_rest_reachable(folder):
    with open_index(folder) as index:
        index.remove(ids=[str(number) for number in range(3, STEP)])
        assert {hit.id for hit in everything(index)} == {"0", "1", "2"}
        assert index.check().ok


@contextmanager
def watcher(documents, folder):
    with python_process(
        "-m", "tests.index.watcher_process", documents, folder, stderr=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until_it_holds(count, process):
    while not (line := process.stdout.readline()).endswith(f"holds {count:,}.\n"):
        assert line, process.stderr.read()


def test_a_watcher_follows_changes_and_takes_turns_with_another_writer(tmp_path):
    documents, folder = write_files(tmp_path / "docs", {"a.txt": "one"}), tmp_path / "kb"
    with watcher(documents, folder) as process, open_index(folder) as index:
        wait_until_it_holds(1, process)
        add_numbered(index, 0, 5)
        with FileLock(folder / "porag.porag" / "write.lock"):
            write_files(documents, {"sub/b.txt": "two"})
            assert "Another writer" in process.stderr.readline()
        wait_until_it_holds(7, process)
        (documents / "a.txt").unlink()
        wait_until_it_holds(6, process)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=100)[1]
        assert index.check().ok and len(index.search("two", mode="keyword")) == 1


def test_a_killed_watcher_loses_nothing_and_resumes(folder, tmp_path, no_scans):
    documents = write_files(tmp_path / "docs", {"a.txt": "one"})
    chance, seal = random.Random(0), folder / "porag.porag" / "chroma.json"
    rounds = max(1, KILLS // 3)
    for kill in range(rounds):
        with watcher(documents, folder) as process:
            wait_until_it_holds(STEP + 1 + kill * STEP, process)
            rows = "\n".join(["text", *numbered_texts((kill + 1) * STEP, (kill + 2) * STEP)])
            write_files(tmp_path, {"next.csv": rows}).joinpath("next.csv").rename(documents / f"{kill}.csv")
            wait_for(lambda: not seal.exists(), process)
            time.sleep(chance.uniform(0, 0.2))
    with open_index(folder) as index:
        assert index.add(documents).embedded == 0
        assert len(index) == STEP + 1 + rounds * STEP and index.check().ok
        assert_found(index, range(0, STEP, 100))
