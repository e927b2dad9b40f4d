import json
from dataclasses import dataclass

import pytest
import torch
from transformers import BertConfig, BertModel

from porag_integrations.cli import main
from tests import tiny
from tests.frameworks.handbook import TEXTS


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def porag(capsys):
    def run(*arguments):
        capsys.readouterr()
        return Result(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny.model().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        BertModel(BertConfig(vocab_size=259, **shape)).save_pretrained(folder)
    tokenizer = tiny.build_tokenizer(None)
    tokenizer.pad_token = "<|endoftext|>"
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def docs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    for name, text in zip("abcde", TEXTS, strict=True):
        (folder / f"{name}.txt").write_text(text)
    return folder


@pytest.fixture(scope="session")
def kb(tmp_path_factory, docs, embedder):
    folder = tmp_path_factory.mktemp("kb")
    assert main(["index", str(docs), "--index", str(folder), "--embedder", str(embedder)]) == 0
    return folder


@pytest.fixture
def local(model, kb):
    """The flags that keep a command to the tiny models."""
    return ["--model", model, "--index", kb, "--reranker", "none"]
