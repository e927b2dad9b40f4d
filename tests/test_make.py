"""The Makefile's and CI's own rules."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("docs", "paths"), [("a b", ["a", "b"]), ("my docs", ["my docs"]), ("a 'my docs'", ["a", "my docs"])]
)
def test_make_serve_takes_several_folders_or_one_with_a_space(tmp_path, docs, paths):
    for folder in ("a", "b", "my docs", ".venv/bin"):
        (tmp_path / folder).mkdir(parents=True)
    (porag := tmp_path / ".venv/bin/porag").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    porag.chmod(0o755)
    command = ["make", "-s", "-f", ROOT / "Makefile", "--old-file=.venv/.serve", "serve", f"DOCS={docs}"]
    printed = subprocess.check_output(command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, text=True)
    assert printed.splitlines() == ["serve", *(word for path in paths for word in ("--docs", path)), "--open"]


SKIPPING = """
import pytest
def test_skips(): pytest.skip("no program")
@pytest.mark.gpu
def test_for_a_gpu(): pytest.skip("no GPU")
@pytest.mark.xfail
def test_known(): raise ValueError
"""


@pytest.mark.parametrize(
    ("ci", "counts"), [("true", "1 failed, 1 skipped, 1 xfailed"), ("", "3 skipped, 1 xfailed")]
)
def test_in_ci_only_a_gpus_test_may_skip(tmp_path, ci, counts):
    shutil.copy(ROOT / "tests" / "no_skips.py", tmp_path / "conftest.py")
    (tmp_path / "test_some.py").write_text(SKIPPING)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('not_installed')\n")
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors"]
    settings = {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    summary = done.stdout.splitlines()[-1]
    assert counts in summary and ("1 error" in summary) == bool(ci)
