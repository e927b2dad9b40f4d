"""Speed on a CPU: its tables in docs/benchmarks.md. Run it on an idle machine.

    python -m benchmarks.speed DATA [SECTION ...]

DATA holds hotpotqa/dev.json.
"""

import argparse
import copy
import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks import rivals
from benchmarks.common import SMALL, Case, hotpot_cases, row, timed
from porag_integrations import Answer, Porag
from porag_integrations.atlas import Adaptive
from porag_integrations.engine.engine import Engine
from porag_integrations.engine.loading import load_model
from porag_integrations.options import SPECULATIONS
from porag_integrations.prompts.conversation import Conversation
from porag_integrations.prompts.layout import build_prompt

PROMPT_TOKENS, NEW_TOKENS = 462, 64
ELABORATE = "Then tell me everything that the facts say about it."
WATCHING = Adaptive().scaled(1000)  # Checks every sentence but cannot hop, so the prompt stays the same.
_LENGTHS = Path("runs/speed-prompts.json")
FREE_TEXT = (
    "Write a story about a lighthouse keeper.",
    "Explain why the sky is blue.",
    "Give advice to someone who is learning to cook.",
    "Describe a city a hundred years from now.",
)


class Bench:
    def __init__(self, data: Path, num_prompts: int) -> None:
        self.rag = Porag(SMALL, device="cpu", max_new_tokens=NEW_TOKENS, max_passages=20, grounding="off")
        self.tokenizer = AutoTokenizer.from_pretrained(SMALL)
        self.num_prompts = num_prompts
        self._unseen, self._cases = hotpot_cases(data, gold_first=True), list[Case]()

    @cached_property
    def reference(self) -> Any:
        return AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)

    def prompt(self, case: Case) -> str:
        return build_prompt(Conversation(case.question), self.rag._backend.codec, case.passages).encoded.text

    def cases(self, count: int) -> list[Case]:
        """The first questions whose prompts are near PROMPT_TOKENS, and whose answers reach the limit."""
        # Finding that out takes a request each, so it is remembered.
        is_long = json.loads(_LENGTHS.read_text()) if _LENGTHS.exists() else {}
        while len(self._cases) < count:
            whole = next(self._unseen)
            parts = (Case(f"{whole.question} {ELABORATE}", whole.passages[:size]) for size in range(2, 8))
            case = next(
                (c for c in parts if abs(len(self.tokenizer.encode(self.prompt(c))) - PROMPT_TOKENS) < 30),
                None,
            )
            if case and case.question not in is_long:
                is_long[case.question] = self.ask(case).finish_reason == "length"
                _LENGTHS.parent.mkdir(exist_ok=True)
                _LENGTHS.write_text(json.dumps(is_long))
            if case and is_long[case.question]:
                self._cases.append(case)
        return self._cases[:count]

    def ask(self, case: Case, watch: bool = True, **options: Any) -> Answer:
        return self.rag.ask(case.question, index=case, retrieval=WATCHING if watch else "once", **options)

    def cold(self, case: Case, **options: Any) -> Answer:
        self.rag._backend.engine.scheduler.prefixes.clear()
        return self.ask(case, **options)

    def decodes(self, cases: Sequence[Case]) -> dict[str, list[Answer]]:
        """Each drafter's answer to each case, with the prompt prefilled beforehand. Drafters take turns."""
        found: dict[str, list[Answer]] = {name: [] for name in SPECULATIONS}
        for case in cases:
            self.ask(case, max_new_tokens=1, min_relevance=0)
            for name, answers in found.items():
                answers.append(self.ask(case, min_relevance=0, speculation=name))
            assert len({answers[-1].text for answers in found.values()}) == 1
        return found


def _total(answers: Sequence[Answer], name: str) -> float:
    return sum(getattr(answer.usage, name) for answer in answers)


def request(bench: Bench) -> None:
    cases = bench.cases(bench.num_prompts)
    prompts = {bench.prompt(case): case for case in cases}
    print("Prompt tokens:", [len(bench.tokenizer.encode(prompt)) for prompt in prompts])
    others = rivals.python_rivals(bench.reference, bench.tokenizer)
    others["transformers generate"]("Warm up.", 4)
    runners = {
        "Porag": lambda prompt, limit: bench.cold(prompts[prompt], max_new_tokens=limit).text,
        **others,
    }
    few = ("Porag", "transformers generate", "LangChain HuggingFacePipeline")
    for limit, names in ((NEW_TOKENS, list(runners)), (32, few)):
        rounds = [
            {name: timed(partial(runners[name], prompt, limit)) for name in names} for prompt in prompts
        ]
        row(f"{limit} new tokens", "seconds", "Porag's speed-up", "same text")
        for name in names:
            seconds, ours = (statistics.mean(r[who][0] for r in rounds) for who in (name, "Porag"))
            row(name, seconds, seconds / ours, sum(r[name][1] == r["Porag"][1] for r in rounds))


def _stepwise(rag: Porag, case: Case, policy: Any) -> Iterator[None]:
    """Prefills at once; then each `next` runs one step of the answer, with all the work that follows it."""
    rag = copy.copy(rag)
    rag._backend = copy.copy(rag._backend)
    rag._backend.engine = engine = Engine(rag._backend.engine.backbone)
    rag._backend.wait, rag._backend.release = engine.wait, engine.release
    options = {"index": case, "retrieval": policy, "speculation": "none"}
    rag.ask(case.question, max_new_tokens=1, **options)

    def steps() -> Iterator[None]:
        for wait in rag._program(case.question, options, streams=False):
            while not wait.ready():
                with engine._turn():
                    engine._step()
                yield

    return steps()


def watching(bench: Bench) -> None:
    """The two answers take turns step by step, since a machine's speed drifts by more than the effect."""
    totals = {"off": 0.0, "on": 0.0}
    for case in bench.cases(bench.num_prompts):
        runs = {"off": _stepwise(bench.rag, case, "once"), "on": _stepwise(bench.rag, case, WATCHING)}
        while runs:
            for name, run in list(runs.items()):
                seconds, ended = timed(partial(next, run, True))
                totals[name] += seconds
                if ended:
                    del runs[name]
    off, on = totals.values()
    print(f"Decoding takes {off:.2f} s, and {on:.2f} s with ATLAS watching: {on / off - 1:+.1%}")


def speculation(bench: Bench) -> None:
    free = [Case(text, ()) for text in FREE_TEXT]
    for kind, cases in (("grounded", bench.cases(2 * bench.num_prompts)), ("free text", free)):
        found = bench.decodes(cases)
        row(f"{kind}, {len(cases)} prompts", "tokens/s", "speed-up", "tokens per step")
        for name, answers in found.items():
            tokens, seconds = _total(answers, "completion_tokens"), _total(answers, "seconds")
            row(
                name,
                tokens / seconds,
                _total(found["none"], "seconds") / seconds,
                tokens / _total(answers, "forward_passes"),
            )


def batching(bench: Bench) -> None:
    cases, rates = bench.cases(8), dict[int, list[float]]()

    def run(size: int, limit: int) -> tuple[float, float]:
        options = [{"index": case, "retrieval": "once", "speculation": "none"} for case in cases[:size]]
        questions = [case.question for case in cases[:size]]
        seconds, answers = timed(
            lambda: bench.rag.ask_many(questions, overrides=options, max_new_tokens=limit)
        )
        return seconds, _total(answers, "completion_tokens")

    run(8, 1)
    for size in (1, 8) * 3:  # A request for one token measures the setting-up, which is not decoding.
        (setup, first), (seconds, tokens) = run(size, 1), run(size, NEW_TOKENS)
        rates.setdefault(size, []).append((tokens - first) / (seconds - setup))
    one, eight = map(statistics.median, rates.values())
    print(f"One request decodes {one:.1f} tokens/s, and eight {eight:.1f}: {eight / one:.2f}x")


def floor(bench: Bench) -> None:
    memory, steps, reads = torch.ones(1 << 28), list[float](), list[float]()
    for case in bench.cases(bench.num_prompts):
        events = bench.rag.stream(case.question, index=case, retrieval="once", speculation="none")
        times = [time.perf_counter() for event in events if event.type == "text"]
        steps += [after - before for before, after in pairwise(times)]
        reads += [timed(memory.sum)[0] for _ in range(9)]
    step, bandwidth = statistics.median(steps), memory.nbytes / statistics.median(reads)
    least = 2 * bench.reference.num_parameters() / bandwidth
    print(f"The median of {len(steps)} steps takes {step * 1e3:.1f} ms: {step / least:.2f} times the floor,")
    print(f"which is {least * 1e3:.1f} ms at {bandwidth / 1e9:.1f} GB/s")


def samples(bench: Bench) -> None:
    """Whole requests, prefill included. The contenders take turns, and each gets its median."""
    cases, sampling = bench.cases(2), {"temperature": 0.7, "top_k": 50}

    def ours(count: int, speculation: str, case: Case) -> None:
        options = {"scaler": "self_consistency", "samples": count, "speculation": speculation, "seed": 0}
        bench.cold(case, watch=False, **options, **sampling)

    def theirs(case: Case) -> None:
        options = {"do_sample": True, "num_return_sequences": 8, **sampling}
        rivals.generate(reference, bench.tokenizer, bench.prompt(case), NEW_TOKENS, **options)

    torch.manual_seed(0)
    reference = bench.reference
    contenders = {
        f"Porag, {n}, {how}": partial(ours, n, how) for n, how in ((1, "auto"), (8, "auto"), (1, "none"))
    }
    seconds: dict[str, list[float]] = {name: [] for name in (*contenders, "transformers, 8")}
    for turn in range(3):
        slow = {"transformers, 8": theirs} if turn == 1 else {}  # One round of it takes longer than all ours.
        for name, answer in (contenders | slow).items():
            seconds[name].append(statistics.mean(timed(partial(answer, case))[0] for case in cases))
    row("samples and speculation", "seconds", "rounds")
    for name, rounds in seconds.items():
        row(name, statistics.median(rounds), ", ".join(f"{value:.2f}" for value in rounds))


def precision(bench: Bench) -> None:
    """How often the likeliest next token is float32's, at the last places of a prompt."""
    tokens = bench.tokenizer.encode(bench.prompt(bench.cases(1)[0]))[-200:]
    with torch.no_grad():
        expected = bench.reference(torch.tensor([tokens])).logits[0].argmax(-1)
        for settings in ({}, {"dtype": "bfloat16"}, {"quantization": "int8"}, {"quantization": "nf4"}):
            model = load_model(SMALL, device="cpu", **settings).backbone.model
            found = model(torch.tensor([tokens])).logits[0].argmax(-1)
            row(settings or "default", f"{(found == expected).float().mean():.1%} of {len(tokens)}")


SECTIONS: dict[str, Callable[[Bench], None]] = {
    section.__name__: section
    for section in (request, watching, speculation, batching, floor, samples, precision)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--prompts", type=int, default=3)
    arguments = parser.parse_args()
    sections = [SECTIONS[name] for name in arguments.sections]
    bench = Bench(arguments.data, arguments.prompts)
    for section in sections:
        print(f"\n## {section.__name__}")
        section(bench)


if __name__ == "__main__":
    main()
