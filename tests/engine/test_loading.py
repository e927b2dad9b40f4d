import subprocess
import sys

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from porag_integrations import Porag, PoragError
from porag_integrations.engine import loading
from porag_integrations.kernels import float16
from tests import tiny
from tests.scripted import tiny_rag

QUESTION = "What is the time?"


def expected_text(model):
    tokenizer = tiny.tokenizer()
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True
    )
    # With its cache, transformers 5.17 is wrong after LongRoPE's switch.
    tokens = tiny.reference(model, prompt.input_ids, 16, use_cache=False)
    return tokenizer.decode(tokens, skip_special_tokens=True)


def text_of(rag):
    return rag.ask(QUESTION, max_new_tokens=16).text


def save(folder, family="llama", dtype=torch.bfloat16):
    model = tiny.build_model(family, hidden_size=64, intermediate_size=64, **_WIDER.get(family, {}))
    with torch.no_grad():  # Fresh norms are all alike, which would hide a wrong one.
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.add_(torch.linspace(-0.5, 0.5, weight.numel()))
    model.to(dtype).save_pretrained(folder)
    tiny.build_tokenizer().save_pretrained(folder)
    return folder


_WIDER = {"phi3-long": {"num_attention_heads": 8}}


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_checkpoint_gives_float32s_output_on_a_cpu(family, tmp_path):
    rag = Porag(save(tmp_path, family), tokenizer=tiny.tokenizer(), device="cpu")
    assert ("float16" in rag.describe()["precision"]) == float16.is_available()
    assert text_of(rag) == expected_text(AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32))


def test_weights_that_float16_would_change_are_not_packed(tmp_path):
    assert Porag(save(tmp_path, dtype=torch.float32), device="cpu").describe()["precision"] == "float32"


def test_an_adapter_gives_pefts_output(tmp_path):
    folder = save(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    plain = expected_text(base)
    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=32, target_modules="all-linear", init_lora_weights=False)
    (tuned := get_peft_model(base, config).eval()).save_pretrained(tmp_path / "adapter")
    assert text_of(Porag(folder, adapter=tmp_path / "adapter", device="cpu")) == expected_text(tuned) != plain

    borrowed = tiny_rag(model=tuned)
    assert text_of(borrowed) == expected_text(tuned)
    with tuned.disable_adapter():
        assert text_of(borrowed) == plain


@pytest.mark.parametrize("quantization", ["nf4", "int8"])
def test_a_quantised_model_gives_transformers_output(quantization, tmp_path, caplog):
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    config = nf4 if quantization == "nf4" else BitsAndBytesConfig(load_in_8bit=True)
    reference = AutoModelForCausalLM.from_pretrained(
        save(tmp_path), quantization_config=config, dtype=torch.float32, device_map="cpu"
    )
    assert text_of(
        Porag(tmp_path, quantization=quantization, device="cpu", speculation="none")
    ) == expected_text(reference)
    assert "will be cast" not in caplog.text


def test_a_borrowed_model_is_left_as_it_was():
    model = tiny.build_model("gpt2").train()
    before = (model.config.to_dict(), model.config._attn_implementation, [type(m) for m in model.modules()])
    text = text_of(tiny_rag(model=model))
    assert all(module.training for module in model.modules())
    assert before == (
        model.config.to_dict(),
        model.config._attn_implementation,
        [*map(type, model.modules())],
    )
    model(torch.tensor([[5, 6]])).logits.sum().backward()
    assert text == expected_text(model.eval())


def test_what_cannot_load_is_named(tmp_path):
    with pytest.raises(PoragError, match=r"Cannot load the model .*missing"):
        Porag(tmp_path / "missing")
    with pytest.raises(PoragError, match="Cannot load the adapter"):
        Porag(save(tmp_path), adapter=tmp_path / "missing")
    (weights := tmp_path / "model.safetensors").write_bytes(weights.read_bytes()[:2000])
    with pytest.raises(PoragError, match="Cannot load the model"):
        Porag(tmp_path)
    with pytest.raises(PoragError, match="dtype cannot apply"):
        tiny_rag(dtype="float16")


def test_a_broken_flash_attn_gives_one_notice_unless_asked_for(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "flash_attn", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "flash_attn.py").write_text("raise ImportError('undefined symbol')")
    with pytest.warns(UserWarning, match="undefined symbol.*using SDPA") as notices:
        assert loading.pick_flash("auto", torch.device("cuda"), torch.bfloat16) is None
    assert len(notices) == 1
    with pytest.raises(PoragError, match="does not import: undefined symbol"):
        tiny_rag(attention="flash_attention_2")


def test_a_missing_flash_attn_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "flash_attn", None)
    with pytest.raises(PoragError, match=r"\[flash\]"):
        tiny_rag(attention="flash_attention_2")


def test_importing_changes_no_global_state_and_the_engine_stands_alone():
    code = """
import logging, os, sys, warnings, torch, transformers
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig
def state():
    return (dict(os.environ), list(warnings.filters), list(logging.root.handlers), torch.get_num_threads(),
            torch.is_grad_enabled(), torch.get_rng_state().tolist(), list(AttentionInterface()))
before = state()
import porag_integrations.engine.engine, porag_integrations.engine.loading
assert not {"chromadb", "sentence_transformers", "Stemmer", "porag_integrations.index"} & set(sys.modules)
from porag_integrations import Index, Porag
assert not {"langchain_core", "llama_index", "trl"} & set(sys.modules)
assert state() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)
