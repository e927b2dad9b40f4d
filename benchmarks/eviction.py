"""What eviction costs in quality: its tables and plot in docs/benchmarks.md.

python -m benchmarks.eviction DATA divergence       # resumable
python -m benchmarks.eviction DATA needle           # resumable
"""

import argparse
import json
import random
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import SMALL, Case, filler, hotpot_cases, row
from porag_integrations import Porag
from porag_integrations.critic import Critic, Random, Retention, SnapKV
from porag_integrations.engine.cache import KVCache
from porag_integrations.engine.drafts import Guesses
from porag_integrations.engine.lookup import Lookup
from porag_integrations.engine.meter import Meter
from porag_integrations.engine.packed_step import run_packed
from porag_integrations.engine.sampling import Sampling
from porag_integrations.engine.sequence import Sequence
from porag_integrations.engine.work import Work
from porag_integrations.evaluation import paired_bootstrap
from porag_integrations.prompts.conversation import Conversation
from porag_integrations.prompts.layout import build_prompt

SHARES = (0.5, 0.25, 0.125)
SCORERS = {"SnapKV": SnapKV(), "CRITIC": Critic(), "random": Random()}
ANSWER_TOKENS = 24
NEEDLE_PROMPT_TOKENS, NEEDLE_BUDGET = 4000, 512


def resumed(file: Path, trials: list[Callable[[], dict[str, Any]]]) -> list[dict[str, Any]]:
    file.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(file.read_text()) if file.exists() else []
    for trial in trials[len(results) :]:
        results.append(trial())
        file.with_suffix(".new").write_text(json.dumps(results))
        file.with_suffix(".new").replace(file)
    return results[: len(trials)]


def divergences(rag: Porag, case: Case) -> dict[str, float]:
    """Mean KL from the full cache over its greedy answer, after one cut at the end of the prompt."""
    engine = rag._backend.engine
    prompt = build_prompt(Conversation(case.question), rag._backend.codec, case.passages)
    tokens = prompt.encoded.tokens
    never = Retention(SnapKV(window=64)).plan(tokens, 10**9, None, [])  # It only keeps the latest queries.
    whole = Sequence(
        tokens, Sampling(), ANSWER_TOKENS, rag._backend.end_tokens, drafting=Lookup().start(), eviction=never
    )
    engine.submit(whole)
    engine.wait(lambda: not whole.running)
    full, answer = whole.cache, whole.output[:-1]
    assert full is not None
    full.truncate(len(tokens) - 1)

    def log_probs(cache: KVCache) -> torch.Tensor:
        cache.resize(cache.num_slots + ANSWER_TOKENS)
        work = Work(
            whole, cache, tokens[-1:], Guesses(answer, list(range(-1, len(answer) - 1))), True, 0, None
        )
        return run_packed(engine.backbone, [work])[0].logits.log_softmax(-1)

    expected, found = log_probs(full), {"megabytes": full.num_bytes / 1e6}
    protected = [prompt.token_range(chars) for chars in (prompt.question_range, prompt.instruction_range)]
    for name, scorer in SCORERS.items():
        for share in SHARES:
            plan = Retention(scorer, min_tokens=64, during_prefill=False).plan(
                tokens, None, 1 - share, protected
            )
            assert plan is not None
            cache = KVCache(full.geometry, Meter())
            cache.copy_prefix(full, len(full.tokens))
            plan.evict(cache, None)
            found[f"{name} {share}"] = float((expected.exp() * (expected - log_probs(cache))).sum(-1).mean())
    engine.release(whole)
    return found


def divergence(rag: Porag, data: Path, out: Path, count: int | None) -> None:
    cases = list(hotpot_cases(data))[: count or 50]
    results = resumed(out / "divergence.json", [partial(divergences, rag, case) for case in cases])
    columns = {key: [result[key] for result in results] for key in results[0]}
    means = {key: statistics.mean(values) for key, values in columns.items()}
    row(f"kept, {len(results)} prompts", "MB", *SCORERS, "CRITIC less SnapKV", "CRITIC lower on")
    for share in SHARES:
        ours, theirs = columns[f"CRITIC {share}"], columns[f"SnapKV {share}"]
        change, wins = paired_bootstrap(ours, theirs), sum(a < b for a, b in zip(ours, theirs, strict=True))
        cells = [f"{means[f'{name} {share}']:.4f}" for name in SCORERS]
        row(
            f"{share:.1%}",
            share * means["megabytes"],
            *cells,
            f"{change.low:+.4f} to {change.high:+.4f}",
            wins,
        )
    plot(means, out / "divergence.png")


def plot(means: dict[str, float], file: Path) -> None:
    from matplotlib.figure import Figure

    axes = (figure := Figure((6, 3.6), layout="tight")).subplots()
    for name in SCORERS:
        points = [(share * means["megabytes"], means[f"{name} {share}"]) for share in SHARES]
        axes.semilogy(*zip(*points, strict=True), marker="o", label=name)
    axes.set(
        xlabel=f"KV cache, MB (whole: {means['megabytes']:.0f})",
        ylabel="KL from the full cache (lower is better)",
    )
    axes.legend()
    figure.savefig(file, dpi=110)


def needle(rag: Porag, data: Path, out: Path, count: int | None) -> None:
    paragraphs, count = filler(data, rag.tokenize, NEEDLE_PROMPT_TOKENS - 60), count or 12

    def trial(number: int) -> dict[str, Any]:
        chance, place = random.Random(number), round(number / max(count - 1, 1) * len(paragraphs))
        vault, code = (
            chance.choice(["Orrin", "Belmar", "Tavish", "Quill"]),
            str(chance.randrange(10_000, 100_000)),
        )
        texts = [*paragraphs[:place], f"The access code of the {vault} vault is {code}.", *paragraphs[place:]]
        question = "\n\n".join([*texts, f"What is the access code of the {vault} vault?"])
        full, bounded = (
            rag.ask(question, max_new_tokens=24, kv_budget=size) for size in (None, NEEDLE_BUDGET)
        )
        return {
            "tokens": full.usage.prompt_tokens,
            "full": code in full.text,
            "bounded": code in bounded.text,
        }

    results = resumed(out / f"needle-{count}.json", [partial(trial, number) for number in range(count)])
    findable = [result for result in results if result["full"]]
    print(
        f"{count} depths in {results[0]['tokens']} tokens. The full cache finds the fact at {len(findable)};"
    )
    print(
        f"a budget of {NEEDLE_BUDGET} finds it at {sum(result['bounded'] for result in findable)} of those."
    )


def main() -> None:
    sections = {"divergence": divergence, "needle": needle}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--count", type=int, help="prompts, or depths")
    arguments = parser.parse_args()
    sections[arguments.section](Porag(arguments.model), arguments.data, arguments.out, arguments.count)


if __name__ == "__main__":
    main()
