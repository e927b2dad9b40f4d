"""Old text goes when its file does, and stays when a drive is merely away."""

import os
import shutil

import pytest

from porag_integrations.index import Limits, register_loader, survey
from porag_integrations.index.paths import identity_of
from tests.index.helpers import everything, open_index, pdf_bytes, statuses, write_files

FILES = {f"{name}.md": f"Text {name}." for name in "abcd"}


def texts(index):
    return sorted(passage.text for passage in everything(index))


@pytest.fixture
def index():
    with open_index() as index:
        yield index


@pytest.mark.parametrize("left", [[], [".DS_Store"], ["sub/.keep"]])
def test_an_unmounted_drive_loses_nothing_until_that_is_confirmed(tmp_path, index, left):
    """User case 103."""
    drive, other = write_files(tmp_path / "drive", FILES), write_files(tmp_path / "other", {"e.md": "New."})
    index.add(drive)
    drive.rename(tmp_path / "away")
    drive.mkdir()
    report = index.add([write_files(drive, dict.fromkeys(left, "")), other])
    (line,) = report.failed
    assert (report.missing, line.passages, len(index)) == ([str(drive)], 4, 5)
    assert "not mounted" in line.reason and "--remove" in line.reason
    assert index.remove(drive) == 4 and index.add(drive).missing == []


@pytest.mark.parametrize("root", ["docs", "docs/share", "docs/share/deep"])
def test_a_mount_point_is_known_although_something_else_is_there(tmp_path, index, monkeypatch, root):
    share = tmp_path / "docs/share"
    write_files(share / "deep", FILES)
    with monkeypatch.context() as mounted:
        mounted.setattr(os.path, "ismount", lambda path: path == str(share))
        index.add(tmp_path / root)
    share.rename(tmp_path / "away")
    write_files(share / "deep", {"stray.md": "Saved while it was away."})
    for _ in range(2):
        assert index.add(tmp_path / root).missing and len(index) == 5


def test_a_followed_link_to_a_drive_that_is_away(tmp_path, index):
    drive, folder = write_files(tmp_path / "drive", FILES), write_files(tmp_path / "docs", {"e.md": "Own."})
    (folder / "share").symlink_to(drive)
    index.add(folder, exclude="!share")
    drive.rename(tmp_path / "away")
    drive.mkdir()
    assert index.add(folder).missing == [str(folder / "share")] and len(index) == 5


def test_an_emptied_subfolder_is_no_drive(tmp_path, index):
    index.add(write_files(tmp_path, {"a.md": "One.", "sub/b.md": "Two."}))
    (tmp_path / "sub/b.md").unlink()
    assert index.add(tmp_path).counts == {"unchanged": 1, "removed": 1}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.md", "Old.", ""),
        ("a.md", "Old.", " \n"),
        ("a.py", "old = 1", ""),
        ("a.jsonl", '{"text": "Old."}', '{"text": "New."'),
        ("a.pdf", pdf_bytes(["Old."]), pdf_bytes(["New."], password="locked")),
        ("a.txt", "Old.", "New. " * 1_000),
    ],
    ids=["empty", "blank", "empty code", "damaged", "encrypted", "too large"],
)
def test_a_file_that_no_longer_holds_its_text_loses_it(tmp_path, name, old, new):
    """User case 104."""
    with open_index(limits=Limits(file_bytes=4_000)) as index:
        assert index.add(write_files(tmp_path, {name: old})).counts == {"added": 1}
        (line,) = index.add(write_files(tmp_path, {name: new}))
        assert len(index) == 0 and "removed" in f"{line.status} {line.reason}"


def test_a_file_that_only_this_run_cannot_read_keeps_its_text(tmp_path, index):
    register_loader(".abc", lambda path: "Text.")
    try:
        index.add(write_files(tmp_path, {"a.abc": b"\0\1\2"}))
    finally:
        register_loader(".abc", None)
    assert "earlier passages are kept" in index.add(tmp_path).files[0].reason and len(index) == 1


def repoint(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


@pytest.mark.parametrize("inner", ["", "docs"])
def test_a_repointed_link_takes_its_patterns_along_and_leaves_no_old_text(tmp_path, index, inner):
    """User case 104."""
    write_files(tmp_path / "v1" / inner, {"a.md": "Old.", "b.md": "Same.", "hr.md": "Pay."})
    write_files(tmp_path / "v2" / inner, {"a.md": "New.", "b.md": "Same.", "hr.md": "Pay."})
    (tmp_path / "empty" / inner).mkdir(parents=True)
    repoint(link := tmp_path / "current", "v1")
    index.add(link / inner, exclude="hr.md")
    repoint(link, "empty")
    index.add(link / inner)
    assert texts(index) == ["Old.", "Same."]
    repoint(link, "v2")
    assert index.add(link / inner).embedded == 1 and texts(index) == ["New.", "Same."]


@pytest.mark.parametrize("also", ["v1", "."])
def test_a_links_old_target_stays_if_it_was_added_in_its_own_right(tmp_path, index, also):
    write_files(tmp_path / "all", {"v1/a.md": "Old.", "v2/a.md": "New."})
    repoint(link := tmp_path / "current", "all/v1")
    index.add([link, tmp_path / "all" / also])
    repoint(link, "all/v2")
    index.add(link)
    assert texts(index) == ["New.", "Old."]


def test_a_link_inside_the_folder_that_changes_or_breaks(tmp_path, index):
    folder = write_files(tmp_path / "docs", {"a.md": "Old.", "b.md": "Other."})
    repoint(folder / "current.md", "a.md")
    index.add(folder)
    (folder / "a.md").unlink()
    assert statuses(index.add(folder))["current.md"] == "removed" and texts(index) == ["Other."]


@pytest.mark.parametrize("given", ["archive/handbook", "archive"])
def test_a_folder_that_is_renamed_and_wholly_edited(tmp_path, index, given):
    """User case 104."""
    index.add(old := write_files(tmp_path / "docs", FILES), exclude="d.md")
    if identity_of(str(old)) is None:
        pytest.skip("this file system keeps no birth times")
    (tmp_path / "archive").mkdir()
    write_files(old.rename(tmp_path / "archive/handbook"), dict.fromkeys(FILES, "Edited."))
    assert index.add(tmp_path / given).counts["removed"] == 3 and texts(index) == ["Edited."] * 3


def test_a_whole_copy_of_a_vanished_folder_is_a_move(tmp_path, index, monkeypatch):
    monkeypatch.setattr(survey, "identity_of", lambda folder: None)
    index.add(old := write_files(tmp_path / "docs", FILES))
    new = shutil.copytree(old, tmp_path / "copy")
    shutil.rmtree(old)
    assert index.add(new).counts == {"renamed": 4} and len(index) == 4


@pytest.mark.parametrize("num_shared", [0, 2, 3])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_folder_that_shares_files_with_a_missing_one_takes_nothing(tmp_path, index, num_shared, is_deleted):
    """User case 105. A deleted folder's inode is often given to the next one."""
    index.add(first := write_files(tmp_path / "first", FILES))
    before = everything(index)
    shutil.rmtree(first) if is_deleted else first.rename(tmp_path / "away")
    shared = dict(list(FILES.items())[:num_shared])
    report = index.add(write_files(tmp_path / "second", dict.fromkeys(FILES, "Other.") | shared))
    assert everything(index, {"source": [passage.source for passage in before]}) == before
    assert report.counts == {"added": 4} | ({"skipped": 1} if num_shared else {})
