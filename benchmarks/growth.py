"""Time and peak memory as prompts and requests grow, and under a KV budget. Each row has a fresh process.

python -m benchmarks.growth DATA [prompts] [requests] [budget]

It reads memory as Linux reports it.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.common import SMALL, TINY, filler, row
from porag_integrations import Porag

# (model, prompt tokens, requests, kv_budget)
SECTIONS = {
    "prompts": [(SMALL, 300, 1, None), (SMALL, 3000, 1, None)],
    "requests": [(SMALL, 100, 3, None), (SMALL, 100, 30, None)],
    "budget": [(TINY, 8000, 1, None), (TINY, 8000, 1, 1024)],
}
NEW_TOKENS = 32


def peak_megabytes() -> float:
    """The most memory that this process has held since the last call, so that loading hides nothing."""
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    Path("/proc/self/clear_refs").write_text("5")
    return int(kibibytes) * 1024 / 1e6


def measure(data: Path, model: str, num_tokens: int, num_requests: int, kv_budget: int | None) -> list[Any]:
    rag = Porag(model, device="cpu", prefix_cache_bytes=0, speculation="none", max_new_tokens=NEW_TOKENS)
    texts = ["\n\n".join(filler(data, rag.tokenize, num_tokens - 40, skip)) for skip in range(num_requests)]
    questions = [f"{text}\n\nSummarise all of the above at length." for text in texts]
    rag.ask("Warm up.", max_new_tokens=2)
    peak_megabytes()
    loaded, started, pace = peak_megabytes(), time.perf_counter(), ""
    if num_requests > 1:
        answers = rag.ask_many(questions, kv_budget=kv_budget)
    else:
        events = [(time.perf_counter(), event) for event in rag.stream(questions[0], kv_budget=kv_budget)]
        answers = [events[-1][1].answer]
        pace = f"{(answers[0].usage.completion_tokens - 1) / (events[-1][0] - events[0][0]):.1f}"
    seconds = time.perf_counter() - started
    tokens = [sum(getattr(a.usage, name) for a in answers) for name in ("prompt_tokens", "completion_tokens")]
    cache = max(answer.usage.peak_kv_bytes for answer in answers) / 1e6
    return [num_requests, *tokens, kv_budget, seconds, pace, *map(round, (cache, loaded, peak_megabytes()))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    arguments = parser.parse_args()
    memory = ("peak KV of a request, MB", "process once loaded, MB", "process at its peak, MB")
    row("requests", "prompt tokens", "new tokens", "kv_budget", "seconds", "decoding, tokens/s", *memory)
    for name in arguments.sections:
        for settings in SECTIONS[name]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                row(*pool.submit(measure, arguments.data, *settings).result())


if __name__ == "__main__":
    main()
