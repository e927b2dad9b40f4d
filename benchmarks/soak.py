"""Sixteen clients at once, four of whom disconnect, while the folder is synced: answers and memory.

python -m benchmarks.soak [--requests 512] [flags of porag serve]

Needs Linux, and the bench and serve extras.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from porag_integrations import Index

from .common import row

NUM_CLIENTS = 16
_NUM_ASKED_ALONE = 24
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Reply:
    ticket: int
    text: str
    is_own: bool  # Its search and its source are those of its question.


class Soak:
    """Each client asks about a depot of its own, and no two questions are the same."""

    def __init__(self, folder: Path, index: Index) -> None:
        self._folder, self._index = folder.resolve(), index
        self._num_tickets = self.num_syncs = 0
        folder.mkdir()
        for depot in range(NUM_CLIENTS):
            (folder / f"depot{depot}.txt").write_text(
                f"The door code of depot {depot} is {4000 + 37 * depot}."
            )
        index.add(folder)

    def round(self, url: str) -> list[Reply]:
        """The replies of those who stay."""
        tickets = range(self._num_tickets, self._num_tickets + NUM_CLIENTS)
        self._num_tickets += NUM_CLIENTS
        with ThreadPoolExecutor(NUM_CLIENTS) as pool:
            asked = [pool.submit(self.ask if n % 4 else self._leave, url, n) for n in tickets]
            self._sync()
            while wait(asked, timeout=1).not_done:
                self._sync()
        return [reply for future in asked if (reply := future.result())]

    def ask(self, url: str, ticket: int) -> Reply:
        with self._post(url, ticket, max_tokens=12) as response:
            reply = json.load(response)
        names = [source["name"] for source in reply["sources"]]
        is_own = f"visit {ticket}?" in reply["retrievals"][0]["query"]
        is_own &= names == [f"depot{ticket % NUM_CLIENTS}.txt"]
        return Reply(ticket, reply["choices"][0]["message"]["content"], is_own)

    def _leave(self, url: str, ticket: int) -> None:
        """Hangs up on the first words that are drafted."""
        with self._post(url, ticket, stream=True, stream_options={"include_events": True}) as response:
            next(line for line in response if line.strip() and b'"type": "retrieval"' not in line)

    def _post(self, url: str, ticket: int, **fields: Any) -> Any:
        depot = ticket % NUM_CLIENTS
        body = {
            "messages": [
                {"role": "user", "content": f"What is the door code of depot {depot} on visit {ticket}?"}
            ],
            "where": {"source": str(self._folder / f"depot{depot}.txt")},
            **fields,
        }
        headers = {"Content-Type": "application/json"}
        return _DIRECT.open(
            urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers)
        )

    def _sync(self) -> None:
        """A file comes, and the one before it goes."""
        (self._folder / f"news{self.num_syncs}.txt").unlink(missing_ok=True)
        self.num_syncs += 1
        (self._folder / f"news{self.num_syncs}.txt").write_text(f"Notice {self.num_syncs}: depots open late.")
        self._index.add(self._folder)


def _memory_mib(server: psutil.Process) -> tuple[int, int]:
    """Its own, and mapped files: libraries, and the parts of the models' weights that it has read so far."""
    memory = server.memory_info()
    return (memory.rss - memory.shared) >> 20, memory.shared >> 20


def _measure(soak: Soak, url: str, server: psutil.Process, num_rounds: int) -> None:
    replies = []
    row("Requests", "Own memory, MiB", "Mapped files, MiB")
    for done in range(1, num_rounds + 1):
        replies += soak.round(url)
        if done == 1 or done % 4 == 0:
            row(done * NUM_CLIENTS, *_memory_mib(server))
    sample = replies[:: max(len(replies) // _NUM_ASKED_ALONE, 1)]
    num_same = sum(soak.ask(url, reply.ticket) == reply for reply in sample)
    print(
        f"{sum(reply.is_own for reply in replies)} of {len(replies)} replies had their own search and source."
    )
    print(f"{num_same} of {len(sample)} were the same when asked alone. Syncs meanwhile: {soak.num_syncs}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=512)
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as place, Index(Path(place, "kb")) as index:
        soak = Soak(Path(place, "docs"), index)
        serve = [sys.executable, "-m", "porag_integrations", "serve", "--index", f"{place}/kb", "--port", "0"]
        # With no refusals, every request runs the model.
        command = [*serve, "--quiet", "--min-evidence", "0", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr is not None
                if not (line := server.stderr.readline()).startswith("Serving on"):
                    sys.exit(line)
                url = line.split()[-1].removesuffix("/v1")
                _measure(soak, url, psutil.Process(server.pid), math.ceil(arguments.requests / NUM_CLIENTS))
            finally:
                server.terminate()
                print(server.communicate()[1], end="", file=sys.stderr)


if __name__ == "__main__":
    main()
