import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.promises import release


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """The folder of all that release.py made. A test copies whatever it will write to."""
    code, out = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("made")
    command = ["git", "archive", "--output", code / "release.zip", release.COMMIT]
    try:
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs git and the commit {release.COMMIT}, which a shallow clone or a download lacks")
    with ZipFile(code / "release.zip") as archive:
        archive.extractall(code)
    (code / "training").rename(code / "porag_training")  # As installing it would.
    done = subprocess.run(
        [sys.executable, release.__file__, code, out],
        cwd=out,
        env={**os.environ, "PYTHONPATH": str(code)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return out
