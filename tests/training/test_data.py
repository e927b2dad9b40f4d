"""Examples, prompts and recipes."""

import json
import random

import pytest
import torch

from porag_integrations import Index, Passage, PoragError
from porag_integrations.text.codec import Codec
from porag_training import Example, PoragConfig, load_examples, train
from porag_training.raft import raft_example
from porag_training.recipe import BUNDLED, load_recipe
from porag_training.results import compare_replies
from tests import tiny
from tests.evaluation.samples import FIRMS, hotpot_record, write_json
from tests.frameworks.handbook import QUESTION, TEXTS
from tests.scripted import hashed_words, scripted, tiny_rag
from tests.training.samples import ROWS, tiny_trainer

PASSAGES = tuple(Passage(str(number), text) for number, text in enumerate(TEXTS[:3]))


@pytest.mark.parametrize("style", ["short", "full"])
def test_training_uses_the_very_prompt_of_inference(style, tmp_path):
    (tmp_path / "qa.csv").write_text(f"Question;Answer\n{QUESTION};Oslo|Christiania\n")
    index = Index(embedder=hashed_words, reranker=None)
    index.add_texts(TEXTS)
    options = {"index": index, "max_passages": 3, "answer_style": style, "instructions": "Be exact."}
    (example,) = load_examples("qa", tmp_path / "qa.csv", **options)
    with scripted("Oslo") as script:
        tiny_rag().ask(QUESTION, retrieval="once", **options)
    assert [example.prompt(Codec(tiny.tokenizer()), 4000)[0].tokens] == script.prompt_tokens
    assert example.answers == ("Oslo", "Christiania")


def test_a_right_sentence_is_a_gain_though_it_lowers_f1():
    examples = [Example("When?", ("May 1902",), PASSAGES, answer_style="full")] * 2
    figures = compare_replies(examples, ["May 1903"] * 2, ["The new bridge was opened in May 1902."] * 2)
    assert figures["right_gain"]["value"] == 1 and figures["f1_gain"]["value"] < 0


def test_a_benchmarks_own_passages_are_ranked_as_in_evaluation(tmp_path):
    file = write_json(tmp_path / "hotpot.json", [hotpot_record(firm) for firm in FIRMS[:2]])
    example, _ = load_examples("hotpotqa", file, max_passages=2)
    assert {p.id for p in example.passages} == {p.id for p in example.gold}
    assert example.answer_style == "short" and example.passages[0].score >= example.passages[1].score > 0


def test_given_passages_stay_whole_and_a_bad_row_is_named_by_its_line(tmp_path):
    file = tmp_path / "qa.csv"
    file.write_text('question,answer,context\nWho?,Ann,"a | b"\n')
    assert [passage.text for passage in load_examples("qa", file)[0].passages] == ["a | b"]
    file.write_text("question,answer,context\nWho?,Ann,text\n\nWhy?,So,\n")
    with pytest.raises(PoragError, match="line 4: there is no passage"):
        load_examples("qa", file)
    file.write_text("question,answer,context\nWho?,Ann,text\n\nWhy?,,text\n")
    assert [example.answers for example in load_examples("qa", file)] == [("Ann",), ()]


def test_a_long_prompt_loses_evidence_and_never_the_question(tmp_path, caplog):
    example, codec = Example(QUESTION, ("Oslo",), PASSAGES, answer_style="full"), Codec(tiny.tokenizer())
    size = len(example.prompt(codec, 4000)[0].tokens)
    encoded, kept = example.prompt(codec, size - 1)
    assert kept == PASSAGES[:2] and QUESTION in encoded.text
    tiny_trainer(tmp_path, [example] * 2, trainer={"max_prompt_tokens": size - 1})
    assert "2 of 2 prompts were too long" in caplog.text
    with pytest.raises(PoragError, match=r"Where was the founder.*max_prompt_tokens"):
        tiny_trainer(tmp_path, [example] * 2, trainer={"max_prompt_tokens": 20})


@pytest.mark.parametrize(
    ("answers", "support"),
    [
        (("Ada Kroll",), 1),
        (("the TESSEL bridge.",), 1),
        (("Yes",), 1),
        (("maybe",), 1),
        (("%",), 0),
        (("Ada Lovelace",), 0.5),
        (("Krol",), 0),
        (("Oslo", "1902"), 1),
    ],
)
def test_support_is_the_share_of_the_best_answers_words_in_the_passages(answers, support):
    passages = (Passage("a", "Ada Kroll built it.", title="Tessel Bridge"), Passage("b", "Born in 1902."))
    assert Example("Who?", answers, passages).support == support


def test_questions_whose_passages_lack_the_answer_are_left_out_of_training_only(recipe, caplog):
    rows = [row | {"answer": "zebra"} for row in ROWS]
    held_out, training = recipe.parent / "held.jsonl", recipe.parent / "qa.jsonl"
    held_out.write_text(json.dumps(rows[4]))
    training.write_text("\n".join(map(json.dumps, rows[:4])))
    overrides = [
        f"data.held_out={held_out}",
        "data.min_support=1",
        "trainer.max_steps=1",
        "quantization=null",
    ]
    with pytest.raises(PoragError, match="No training question has its answer"):
        train(recipe, overrides)
    training.write_text("\n".join(map(json.dumps, [*ROWS[:3], rows[3]])))
    report = train(recipe, overrides)
    assert (report["questions"], report["held_out"]["questions"]) == (3, 1)
    assert "1 of 4 training questions are left out" in caplog.text


@pytest.mark.parametrize("name", ["cpu.yaml", "cpu-grpo.yaml", "cpu-raft.yaml"])
@pytest.mark.parametrize("is_native", [True, False])
def test_a_cpu_trains_in_bfloat16_only_if_it_has_the_instructions(name, is_native, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": is_native})
    overrides = ["data.train=qa.csv", f"out={tmp_path}", "trainer.use_cpu=true"]
    assert load_recipe(name, overrides).arguments().bf16 is is_native
    assert not load_recipe(name, [*overrides, "trainer.bf16=false"]).arguments().bf16


def test_the_cpu_baselines_share_the_recipes_model_adapter_and_data():
    recipes = [load_recipe(f"cpu{kind}.yaml", ["data.train=qa.csv"]) for kind in ("", "-grpo", "-raft")]
    porag, grpo, raft = (r.model_dump(include={"model", "quantization", "lora", "data"}) for r in recipes)
    assert porag == grpo == raft
    assert recipes[1].trainer.items() <= recipes[0].trainer.items()


def test_raft_mixes_gold_and_distractors():
    gold, rng = Passage("gold", "Born in Oslo."), random.Random(0)
    drawn = [
        raft_example(Example(QUESTION, ("Oslo",), PASSAGES, (gold,)), 0.8, rng).passages for _ in range(200)
    ]
    assert {len(passages) for passages in drawn} == {3} and 140 < sum(gold in p for p in drawn) < 180
    assert {passages.index(gold) for passages in drawn if gold in passages} == {0, 1, 2}


@pytest.mark.parametrize("name", sorted(file.name for file in BUNDLED.glob("*.yaml")))
def test_bundled_recipes_load_and_take_overrides(name, tmp_path):
    source = "docs" if name == "docs.yaml" else "train"
    overrides = [
        f"data.{source}=2024",
        "data.instructions=Say: #1",
        "trainer.learning_rate=1e-4",
        "trainer.save_strategy=no",
    ]
    recipe = load_recipe(name, [*overrides, f"out={tmp_path}", "data.limit=5"])
    args = recipe.arguments()
    assert (getattr(recipe.data, source), recipe.data.instructions, recipe.data.limit) == (
        "2024",
        "Say: #1",
        5,
    )
    assert args.learning_rate == 1e-4 and args.save_strategy == "no"


def test_the_defaults_are_the_papers(tmp_path):
    args = PoragConfig(str(tmp_path))
    assert (args.beta, args.epsilon, args.max_grad_norm, args.num_generations) == (0.001, 0.2, 1, 4)
    assert "8bit" in args.optim or "bnb" in args.optim


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("modle=x", "modle"),
        ("data.train", "An override reads"),
        ("data.train=missing.csv", "missing.csv"),
        ("trainer.lerning_rate=1", "lerning_rate"),
        ("trainer.learning_rate=fast", "learning_rate"),
        ("trainer.beta=0.5", "kl_weight"),
        ("trainer.temperature=0", "temperature"),
        ("trainer.num_generations=3", "divisible"),
        ("trainer.num_iterations=2", "save_steps"),
        ("trainer.generation_kwargs={a: 1}", "cannot apply"),
        ("trainer.per_device_train_batch_size=64", "only 4"),
        ("lora.rank=3", "rank"),
        ("lora.r='16'", "lora.r must be a whole number"),
        ("data.min_support=2", "min_support"),
        ("method=raft", "embedder applies"),
    ],
)
def test_a_bad_recipe_is_refused_in_one_line(override, message, recipe, porag):
    result = porag("train", recipe, override, "--quiet")
    assert result.status == 2 and message in result.err and len(result.err.splitlines()) == 1
