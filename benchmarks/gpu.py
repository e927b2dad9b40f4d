"""Decoding at batch 1 and 8 beside transformers, with random weights in Qwen2.5-3B's shape.

    python -m benchmarks.gpu

It needs only torch and transformers, and no download. Random weights say nothing about speculation, which is
off. `--device cpu --layers 1 --new 4` only checks that the script runs.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from benchmarks.common import row, timed
from porag_integrations.engine.backbone import Backbone
from porag_integrations.engine.engine import Engine
from porag_integrations.engine.loading import pick_flash
from porag_integrations.engine.sampling import Sampling
from porag_integrations.engine.sequence import Sequence

SHAPE = {
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "intermediate_size": 11_008,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    for name, default in (("layers", 36), ("prompt", 500), ("new", 128)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    device, on_gpu = arguments.device, arguments.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    with device:
        config = Qwen2Config(num_hidden_layers=arguments.layers, **SHAPE)
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16 if on_gpu else torch.float32
        ).eval()
    flash = pick_flash("auto", device, model.dtype)
    print(torch.cuda.get_device_name(device) if on_gpu else device, "FlashAttention-2" if flash else "SDPA")

    def theirs(prompts: torch.Tensor) -> None:
        model.generate(prompts.to(device), max_new_tokens=arguments.new, do_sample=False).tolist()

    def ours(engine: Engine, prompts: torch.Tensor) -> None:
        watched = {"observes": True, "pooling": 2.0}  # As under ATLAS.
        sequences = [Sequence(prompt, Sampling(), arguments.new, **watched) for prompt in prompts.tolist()]
        for sequence in sequences:
            engine.submit(sequence)
        engine.wait(lambda: not any(sequence.running for sequence in sequences))
        for sequence in sequences:
            engine.release(sequence)
            assert sequence.error is None, sequence.error

    backbone = Backbone(model, borrowed=False, flash=flash)
    plain, graphs = (Engine(backbone, prefix_cache_bytes=0, cuda_graphs=on) for on in (False, True))
    runners: dict[str, Callable[[torch.Tensor], None]] = {
        "transformers generate": theirs,
        "Porag": partial(ours, plain),
        **({"Porag, CUDA graphs": partial(ours, graphs)} if on_gpu else {}),
    }
    row("", "batch", "tokens/s", "speed-up")
    for size in (1, 8):
        prompts, baseline = torch.randint(SHAPE["vocab_size"], (size, arguments.prompt)), None
        for name, run in runners.items():
            run(prompts)  # Warm up, and capture.
            seconds = statistics.median(timed(partial(run, prompts))[0] for _ in range(3))
            baseline = baseline or seconds
            row(name, size, size * arguments.new / seconds, baseline / seconds)
    if graphs.static is not None and not graphs.static.enabled:
        print("CUDA graphs were switched off by their own check, so their rows are the plain step's.")


if __name__ == "__main__":
    main()
