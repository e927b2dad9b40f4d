"""The 8-bit path beside the exact one and llama.cpp. Use an idle machine.

python -m benchmarks.eight_bits DATA [request] [agreement] [--model NAME]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoTokenizer

from porag_integrations import Porag
from porag_integrations.engine.loading import load_model
from porag_integrations.prompts.conversation import Conversation
from porag_integrations.prompts.layout import build_prompt
from porag_integrations.text.codec import Codec

from . import llama_cpp
from .common import LARGE, Case, hotpot_cases, row

PROMPT_TOKENS, NEW_TOKENS = 700, 64
_LLAMA_CPP = ("Q8_0", "Q4_K_M")
_PLACES = 250  # The last of each prompt.
_REQUESTS = {
    "quotes": ("Then tell me everything that the facts say about it.", NEW_TOKENS),
    "one word": ("Answer in one word.", 3),
}
# From a case and a number of new tokens, to the seconds before the first of them and after it.
Contender = Callable[[Case, int], tuple[float, float]]


class Prompts:
    def __init__(self, data: Path, model: str) -> None:
        self._data, self._codec = data, Codec(AutoTokenizer.from_pretrained(model))

    def tokens(self, case: Case) -> list[int]:
        return build_prompt(Conversation(case.question), self._codec, case.passages).encoded.tokens

    def cases(self, request: str = "") -> Iterator[Case]:
        """HotpotQA's questions, each with as many of its paragraphs as come near PROMPT_TOKENS."""
        for whole in hotpot_cases(self._data, gold_first=True):
            parts = (Case(f"{whole.question} {request}", whole.passages[:size]) for size in range(2, 11))
            near = (case for case in parts if abs(len(self.tokens(case)) - PROMPT_TOKENS) < 30)
            yield from islice(near, 1)


def ours(rag: Porag, case: Case, length: int) -> tuple[float, float]:
    """Like llama.cpp, it may not end early."""
    rag._backend.engine.scheduler.prefixes.clear()
    started = time.perf_counter()
    events = rag.stream(case.question, index=case, max_new_tokens=length)
    times = [time.perf_counter() for event in events if event.type in ("text", "done")]
    return times[0] - started, times[-1] - times[0]


def never_ending(rag: Porag) -> Porag:
    """What llama.cpp's `ignore_eos` does: the end token is never chosen."""
    head, ends = rag._backend.engine.backbone.model.lm_head, torch.tensor(list(rag._backend.end_tokens))
    rag._backend.engine.backbone.model.lm_head = _Without(head, ends)
    return rag


class _Without(torch.nn.Module):
    def __init__(self, head: torch.nn.Module, tokens: torch.Tensor) -> None:
        super().__init__()
        self.head, self.tokens = head, tokens

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.head(states).index_fill_(-1, self.tokens, -1e9)


def theirs(url: str, prompts: Prompts, case: Case, length: int) -> tuple[float, float]:
    timings = llama_cpp.complete(url, prompts.tokens(case), length)["timings"]
    return timings["prompt_ms"] / 1e3, timings["predicted_ms"] / 1e3


def fastest_settings(prompts: Prompts, model: str) -> str:
    def seconds(settings: str) -> float:
        with llama_cpp.running(model, "Q4_K_M", settings) as url:
            return sum(theirs(url, prompts, next(prompts.cases(_REQUESTS["quotes"][0])), NEW_TOKENS))

    return min(llama_cpp.SETTINGS, key=seconds)


def request(prompts: Prompts, model: str, count: int) -> None:
    """The language model's part of a request: no contender searches or checks."""
    options = {"retrieval": "once", "max_passages": 10, "grounding": "off"}
    contenders: dict[str, Contender] = {
        name: partial(ours, never_ending(Porag(model, device="cpu", quantization=bits, **options)))
        for name, bits in (("w8a8", "w8a8"), ("exact", None))
    }
    print("llama.cpp runs with", settings := fastest_settings(prompts, model))
    with ExitStack() as servers:
        for kind in _LLAMA_CPP:
            url = servers.enter_context(llama_cpp.running(model, kind, settings))
            contenders[f"llama.cpp {kind}"] = partial(theirs, url, prompts)
        for contender in contenders.values():
            contender(Case("Warm up.", next(prompts.cases()).passages[:1]), 4)
        for kind, (text, length) in _REQUESTS.items():
            cases = list(islice(prompts.cases(text), count))
            rounds = [{name: run(case, length) for name, run in contenders.items()} for case in cases]
            row(f"{kind}, {count} prompts", "prefill", "decoding", "whole", "w8a8's speed-up")
            for name in contenders:
                prefill, decoding = (fmean(r[name][part] for r in rounds) for part in (0, 1))
                speed_up = (prefill + decoding) / fmean(sum(r["w8a8"]) for r in rounds)
                row(name, prefill, decoding, prefill + decoding, speed_up)


def agreement(prompts: Prompts, model: str, count: int) -> None:
    """How often the likeliest next token is float32's."""
    texts = [prompts.tokens(case) for case in islice(prompts.cases(), count)]

    @torch.inference_mode()
    def likeliest(quantization: str | None) -> list[int]:
        loaded = load_model(model, device="cpu", quantization=quantization).backbone.model
        rows = [loaded(torch.tensor([text]), logits_to_keep=_PLACES).logits[0] for text in texts]
        return torch.cat(rows).argmax(-1).tolist()

    def report(name: str, found: list[int]) -> None:
        row(name, f"{fmean(a == b for a, b in zip(found, expected, strict=True)):.1%} of {len(found)}")

    expected = likeliest(None)
    report("w8a8", likeliest("w8a8"))
    starts = [text[:end] for text in texts for end in range(len(text) - _PLACES + 1, len(text) + 1)]
    for kind in _LLAMA_CPP:
        with llama_cpp.running(model, kind) as url:
            replies = [llama_cpp.complete(url, start, 1, cached=True) for start in starts]
        report(f"llama.cpp {kind}", [reply["tokens"][0] for reply in replies])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", default=["request", "agreement"])
    parser.add_argument("--model", default=LARGE)
    parser.add_argument("--prompts", type=int, default=4)
    given = parser.parse_args()
    for name in given.sections:
        section = {"request": request, "agreement": agreement}[name]
        section(Prompts(given.data, given.model), given.model, given.prompts)


if __name__ == "__main__":
    main()
