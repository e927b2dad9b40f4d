from porag_integrations import Passage
from porag_training import Example, PoragConfig, PoragTrainer
from tests import tiny
from tests.scripted import hashed_words

ROWS = [
    {"question": f"Which letter is number {n}?", "answer": letter, "passages": [f"Number {n} is {letter}."]}
    for n, letter in enumerate("bcdef")
]
EXAMPLES = [
    Example(row["question"], (row["answer"],), (Passage("p", row["passages"][0]),), answer_style="full")
    for row in ROWS[:4]
]


def tiny_trainer(folder, examples=EXAMPLES, family="llama", trainer=None, **settings):
    defaults = {"max_completion_length": 6, "per_device_train_batch_size": 8, "max_steps": 1, "head_steps": 2}
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_steps": 1, "save_strategy": "no"}
    exact = {"optim": "adamw_torch", "bf16": False}
    args = PoragConfig(str(folder), **{**defaults, **quiet, **exact, **settings})
    lora = {"r": 4, "lora_dropout": 0.0, "init_lora_weights": False, "target_modules": "all-linear"}
    parts = (tiny.build_model(family), args, examples, tiny.build_tokenizer())
    return PoragTrainer(*parts, embedder=hashed_words, lora=lora, **trainer or {})
