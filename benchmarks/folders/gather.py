"""Build folders of real documents from Debian packages, each with its questions.

    python -m benchmarks.folders.gather TARGET

writes TARGET/<folder>/docs and TARGET/<folder>/questions.json. It needs apt-get and dpkg-deb, and
package lists that are up to date (apt-get update); it installs nothing.

The questions are model-written, and were checked against the documents as Debian 12 ships them: another
release may hold other text. A right reply matches its question's pattern, case ignored, within its
first 60 words. A question without a pattern has no answer in the folder.
"""

import argparse
import gzip
import shutil
import subprocess
import tempfile
from pathlib import Path

DOC = "usr/share/doc"
PYTHON = "usr/lib/python3/dist-packages"

# folder -> (package, path in the package, name to save as)
FOLDERS: dict[str, list[tuple[str, str, str]]] = {
    "admin": [
        ("fai-doc", f"{DOC}/fai-doc/fai-guide.pdf", "fai-guide.pdf"),
        ("apt-cacher-ng", f"{DOC}/apt-cacher-ng/html/maint.html", "apt-cacher-ng-maintenance.html"),
        ("apt-cacher-ng", f"{DOC}/apt-cacher-ng/copyright", "apt-cacher-ng-licence.txt"),
        ("backupninja", f"{DOC}/backupninja/README.md.gz", "backupninja-README.md"),
        ("backupninja", f"{DOC}/backupninja/changelog.gz", "backupninja-CHANGELOG.md"),
        ("backupninja", f"{DOC}/backupninja/examples/example.borg", "backupninja-example-borg.txt"),
        ("needrestart", f"{DOC}/needrestart/README.batch.md", "needrestart-batch.md"),
        ("unattended-upgrades", f"{DOC}/unattended-upgrades/README.md.gz", "unattended-upgrades.md"),
        ("python3-vega-datasets", f"{PYTHON}/vega_datasets/_data/iowa-electricity.csv", "iowa-power.csv"),
    ],
    "unseen": [
        ("phyml", f"{DOC}/phyml/phyml_manual.pdf", "phyml-manual.pdf"),
        ("cd-hit", f"{DOC}/cd-hit/cdhit-user-guide.pdf", "cdhit-user-guide.pdf"),
        ("kraken2", f"{DOC}/kraken2/html/MANUAL.html", "kraken2-manual.html"),
        ("bwa", f"{DOC}/bwa/README.md.gz", "bwa-README.md"),
        ("prodigal", f"{DOC}/prodigal/README.md", "prodigal-README.md"),
        ("prodigal", f"{DOC}/prodigal/changelog.gz", "prodigal-changelog.txt"),
        ("prodigal", f"{DOC}/prodigal/copyright", "prodigal-licence.txt"),
        ("python3-skbio", f"{PYTHON}/skbio/stats/distance/tests/data/moving_pictures_mf.tsv", "samples.tsv"),
    ],
    "german": [
        ("debian-edu-doc-de", f"{DOC}/debian-edu-doc-de/debian-edu-bookworm-manual.pdf", "edu-handbuch.pdf"),
        ("debian-history", f"{DOC}/debian-history/docs/leaders.de.html", "debian-projektleitung.html"),
        ("ding", f"{DOC}/ding/html/hilfe.html", "ding-hilfe.html"),
        ("ding", f"{DOC}/ding/html/version.html", "ding-versionen.html"),
        ("fortunes-de", f"{DOC}/fortunes-de/LIESMICH", "fortunes-liesmich.txt"),
        ("fortunes-de", f"{DOC}/fortunes-de/GPL-Deutsch.gz", "gpl-deutsch.txt"),
        ("homebank-data", "usr/share/homebank/datas/hb-categories-de.csv", "homebank-kategorien.csv"),
    ],
}


def unpack(package: str, scratch: Path) -> Path:
    """The directory that holds the package's files, downloaded on first use."""
    root = scratch / package
    if not root.exists():
        subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
        (archive,) = scratch.glob(f"{package}_*.deb")
        subprocess.run(["dpkg-deb", "-x", archive, root], check=True)
    return root


def gather(folder: str, target: Path, scratch: Path) -> None:
    docs = target / folder / "docs"
    docs.mkdir(parents=True, exist_ok=True)
    for package, path, name in FOLDERS[folder]:
        content = (unpack(package, scratch) / path).read_bytes()
        (docs / name).write_bytes(gzip.decompress(content) if path.endswith(".gz") else content)
    shutil.copyfile(Path(__file__).with_name(f"{folder}.json"), target / folder / "questions.json")


def main() -> None:
    parser = argparse.ArgumentParser(description="Build folders of documents, each with its questions.")
    parser.add_argument("target", type=Path, help="the directory to build them in")
    target = parser.parse_args().target
    with tempfile.TemporaryDirectory() as scratch:
        for folder in FOLDERS:
            gather(folder, target, Path(scratch))
            print(f"{target / folder}: {len(FOLDERS[folder])} documents")


if __name__ == "__main__":
    main()
