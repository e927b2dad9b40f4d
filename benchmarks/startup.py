"""From the shell to the first word, peak memory, indexing and searching, beside another checkout's.

python -m benchmarks.startup DATA OTHER_CHECKOUT [ask] [search]

Each figure comes from a fresh process, and the checkouts take turns. Linux only.
"""

import argparse
import json
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from .common import row

_HERE = Path(__file__).parents[1]
_QUESTION = "In which town was the designer of the Kestrel tide gauge born?"
_ROUNDS = 3
# It uses only what every release has.
_SEARCH = """
import json, sys, time
from porag_integrations import Index

documents, questions = ([json.loads(line) for line in open(path)] for path in sys.argv[1:])
questions = [question for question in questions if question["evidence"]][:60]
warm = Index()
warm.add_texts(["Warm up."])
warm.search("Warm up.")
index, started = Index(), time.perf_counter()
index.add_texts([d["text"] for d in documents], [{"source": d["id"], "title": d["title"]} for d in documents])
indexed = time.perf_counter()
found = [q["evidence"][0] in [p.source for p in index.search(q["question"], 4)] for q in questions]
print(json.dumps([indexed - started, (time.perf_counter() - indexed) / len(found), sum(found) / len(found)]))
"""


def ask(checkout: Path, data: Path) -> list[float]:
    """Seconds to the first sign of life, the first word and the end; and peak gigabytes. In a terminal."""
    command = [sys.executable, "-m", "porag_integrations", "ask", _QUESTION, "--docs", "cookbooks/handbook"]
    (screen, output), (notes, errors), started = pty.openpty(), pty.openpty(), time.perf_counter()
    process = subprocess.Popen(command, cwd=checkout, stdout=output, stderr=errors)
    os.close(output)  # Now reading fails if the command does, and cannot hang.
    os.close(errors)
    moments = []
    for terminal in (notes, screen):
        os.read(terminal, 1)
        moments.append(time.perf_counter() - started)
    with suppress(OSError):  # Linux raises it at the end. A full terminal would stop the command.
        while os.read(screen, 4096):
            pass
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, os.read(notes, 4096)
    return [*moments, time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9]


def search(checkout: Path, data: Path) -> list[float]:
    files = [str(data.resolve() / "squad2" / name) for name in ("corpus_dev.jsonl", "dev.jsonl")]
    done = subprocess.run(
        [sys.executable, "-c", _SEARCH, *files], cwd=checkout, capture_output=True, check=True
    )
    return json.loads(done.stdout)


SECTIONS = {
    "ask": (ask, ("first sign, s", "first word, s", "end, s", "peak memory, GB")),
    "search": (search, ("indexing, s", "a reranked search, s", "evidence found")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--rounds", type=int, default=_ROUNDS)
    given = parser.parse_args()
    for measure, names in map(SECTIONS.__getitem__, given.sections):
        rounds = [[measure(path, given.data) for path in (_HERE, given.other)] for _ in range(given.rounds)]
        row(f"median of {given.rounds}", "this checkout", "the other", "ratio")
        for place, name in enumerate(names):
            ours, other = (median(both[side][place] for both in rounds) for side in (0, 1))
            row(name, f"{ours:.3f}", f"{other:.3f}", ours / other)


if __name__ == "__main__":
    main()
