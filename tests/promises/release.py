"""Makes an index, evaluation runs and a training run with the code of an earlier release.

    PYTHONPATH=RELEASE python release.py RELEASE OUT

conftest.py runs this once. The tests import its constants and functions, and so call today's code exactly as
the script called the release's. It must go on working against that release: use nothing newer here.
"""

import inspect
import json
import re
import shutil
import sys
import zlib
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import torch
from transformers import BertConfig, BertModel
from typer.main import get_command

from porag_integrations import Index, Porag
from porag_integrations.cli.app import app
from porag_integrations.evaluation import evaluate, load_dataset
from porag_integrations.scalers import BestOfN
from tests import tiny

COMMIT = "85b0a7f"

# Every import path that the release's docs and cookbooks name, less those that CHANGELOG.md withdraws.
PUBLIC = {
    "porag_integrations": """Answer BusyError Candidate Event Index Passage Porag PoragError Retrieval Source
        Token ToolCall Usage""",
    "porag_integrations.atlas": """RETRIEVALS Adaptive Always Coverage Flare Lrp MaskedDraft Mlag
        Qfs Rind Signal Span Window""",
    "porag_integrations.critic": "EVICTIONS Critic Latest LayerView Random Retention SnapKV",
    "porag_integrations.engine.lookahead": "Lookahead",
    "porag_integrations.engine.lookup": "Lookup",
    "porag_integrations.evaluation": "build_index compare evaluate load_dataset paired_bootstrap score",
    "porag_integrations.evaluation.calibration": "calibrate",
    "porag_integrations.index": "Index Limits extract_text",
    "porag_integrations.options": "SPECULATIONS",
    "porag_integrations.scale_out": "RayPorag",
    "porag_integrations.scalers": """SCALERS Auto BestOfN Choice CotDecoding EntropyGuided Mcts
        MixtureOfAgents PlanSearch RStar Re2 Reflection Rto SelfConsistency Solver register_scaler""",
    "porag_integrations.server": "ServerLimits create_app",
    "porag_training": "GroupTrainer PoragConfig PoragTrainer RaftTrainer load_examples train",
    "langchain_ext": "ChatPorag PoragLLM PoragRetriever answer_with_sources search_tool",
    "llamaindex_ext": "PoragLLM PoragQueryEngine PoragRetriever",
}
# A policy is handed these, and never builds one. So only their methods are promised.
_HANDED_OVER = ("Span", "LayerView", "Solver")

FILES = {
    "firm.md": "# Zorblax\n\n## Founder\n\nThe founder of Zorblax is Mira Quell.\n",
    "people.txt": "Mira Quell was born in Oslo.",
    "prices.csv": "item,price\nlantern,40\nkite,12\n",
    # The release reads these two. They open, and a later sync drops them and says why.
    "node_modules/bees/readme.md": "Beehives are inspected in spring.",
    "ignored.txt": "Herons nest beside the café.",
    ".gitignore": "ignored.txt\n",
}
SEARCHES = ["founder of Zorblax", "born in Oslo", "lantern price", "herons café", "office closes"]
MODES = ("hybrid", "vector", "keyword")
QUESTIONS = """question,answer,source
Who is the founder of Zorblax?,Mira Quell,firm.md
Where was Mira Quell born?,Oslo,people.txt
What is the price of a kite?,12,prices.csv
When are beehives inspected?,spring,readme.md
"""
NUM_BEFORE_INTERRUPTION = 2
PROMPTS = ["Which letter is number 1?", "Name three rivers."]
STEPS, LEARNING_RATE = 2, 1e-2


def hashed_words(texts):
    """A copy of our own, since the stored vectors must not change with the other tests' embedder."""
    vectors = [[1e-3] + [0.0] * 255 for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode()) % 256] += 1
    return vectors


def open_index(folder):
    return Index(folder, embedder=hashed_words, reranker=None)


def write_files(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def save_model(folder):
    """A random model whose greedy tokens are letters and digits, so that equal texts mean equal tokens."""
    model, tokenizer = tiny.build_model(), tiny.build_tokenizer()
    others = [token for token in range(len(tokenizer)) if not tokenizer.decode([token]).isalnum()]
    with torch.no_grad():
        model.lm_head.weight[others] = 0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_embedder(folder):
    """A recipe and the command line take an embedder only by its name."""
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        BertModel(BertConfig(vocab_size=259, **shape)).save_pretrained(folder)
    tokenizer = tiny.build_tokenizer(None)
    tokenizer.pad_token = "<|endoftext|>"
    tokenizer.save_pretrained(folder)


def best_passages(index):
    return [asdict(index.search(query, k=1, mode=mode)[0]) for query in SEARCHES for mode in MODES]


def run_evaluation(out, index, folder, **settings):
    rag = Porag(out / "model", index, device="cpu")
    return evaluate(rag, load_dataset("qa", out / "questions.csv"), folder, max_new_tokens=6, **settings)


def texts(out, adapter):
    """With no index the prompt is the caller's alone, so no better default can change these."""
    rag = Porag(out / "model", adapter=adapter, device="cpu")
    return [rag.ask(prompt, max_new_tokens=24).text for prompt in PROMPTS]


def ratings(out, adapter):
    rag = Porag(out / "model", adapter=adapter, device="cpu")
    answer = rag.ask(PROMPTS[0], scaler=BestOfN(rater="heads"), temperature=0.3, seed=0, max_new_tokens=6)
    return {candidate.text: candidate.score for candidate in answer.candidates}


def surface():
    """What a program may pass: each registry's names, each call's parameters and each command's flags."""
    found = {"names": {}, "positional": {}}

    def note(name, call):
        parameters = inspect.signature(call).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        found["names"][name] = [p.name for p in named]
        found["positional"][name] = [p.name for p in named if p.kind != p.KEYWORD_ONLY]

    for module, names in PUBLIC.items():
        for name in names.split():
            path, value = f"{module}.{name}", getattr(import_module(module), name)
            if isinstance(value, dict):
                found["names"][path] = list(value)
            elif name not in _HANDED_OVER and not name.endswith("Error"):
                note(path, value)
            if name in ("Porag", "Index", "Answer", "RayPorag", *_HANDED_OVER):
                for method, call in inspect.getmembers(value, inspect.isfunction):
                    if not method.startswith("_"):
                        note(f"{path}.{method}", call)
    for name, command in get_command(app).commands.items():
        flags = [flag for p in command.params for flag in (*p.opts, *p.secondary_opts)]
        found["names"][f"porag {name}"] = [flag for flag in flags if flag.startswith("-")]
    return found


def _interrupt(done, total):
    if done == NUM_BEFORE_INTERRUPTION:
        raise KeyboardInterrupt


def _make_index_and_evaluations(out):
    write_files(out / "handbook")
    (out / "questions.csv").write_text(QUESTIONS)
    with open_index(out / "kb") as index:
        index.add(out / "handbook")
        index.add_texts(
            ["The office closes at six."], [{"team": "a", "year": 2024, "tags": ["x"]}], ["hours"]
        )
        run_evaluation(out, index, out / "whole")
        try:
            run_evaluation(out, index, out / "interrupted", progress=_interrupt)
        except KeyboardInterrupt:
            with (out / "interrupted" / "predictions.jsonl").open("a") as file:
                file.write('{"id": "3", "ques')  # As a kill in mid-line leaves it.
        return {"size": len(index), "fingerprint": index.fingerprint, "passages": best_passages(index)}


def _make_training_run(out):
    from porag_training import train

    rows = [
        {
            "question": f"Which letter is number {n}?",
            "answer": letter,
            "passages": [f"Number {n} is {letter}."],
        }
        for n, letter in enumerate("bcdef")
    ]
    (out / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = {
        "model": str(out / "model"),
        "embedder": str(out / "embedder"),
        "out": str(out / "training"),
        "quantization": None,
        "lora": {"r": 4, "lora_dropout": 0.0},
        "data": {"train": str(out / "train.jsonl"), "held_out_share": 0.2},
        "trainer": {
            "max_steps": STEPS,
            "per_device_train_batch_size": 4,
            "max_completion_length": 4,
            "learning_rate": LEARNING_RATE,
            "lr_scheduler_type": "constant",
            "optim": "adamw_torch",
            "head_steps": 2,
            "save_steps": 1,
            "use_cpu": True,
            "bf16": False,
        },
    }
    (out / "recipe.yaml").write_text(json.dumps(recipe))
    train(out / "recipe.yaml")
    adapter = shutil.copytree(out / "training" / "adapter", out / "adapter")
    return {"texts": texts(out, adapter), "base_texts": texts(out, None), "ratings": ratings(out, adapter)}


def main(release, out):
    save_model(out / "model")
    save_embedder(out / "embedder")
    record = _make_index_and_evaluations(out) | _make_training_run(out) | {"surface": surface()}
    # An editable install of today's code can answer an import that the release does not.
    for name, module in list(sys.modules.items()):
        if name.startswith(("porag_", "langchain_ext", "llamaindex_ext", "tests.")):
            assert Path(module.__file__).is_relative_to(release), f"{name} came from {module.__file__}"
    (out / "record.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
