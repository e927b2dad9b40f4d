"""The demo's question against a real llama.cpp server, if its programs are on the PATH."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks import llama_cpp
from benchmarks.common import SMALL
from langchain_ext import ChatPorag
from llamaindex_ext import PoragQueryEngine
from porag_integrations import Index, Porag
from porag_integrations.cli import main
from porag_integrations.errors import ContextFullError

HANDBOOK = Path(__file__).parents[2] / "cookbooks" / "handbook"
QUESTION = "In which town was the designer of the Kestrel tide gauge born?"


@pytest.fixture(scope="module")
def url():
    if not (shutil.which("llama-server") and shutil.which("llama-quantize")):
        pytest.skip("llama.cpp is not on the PATH")
    pytest.importorskip("gguf")
    with llama_cpp.running(SMALL, "Q8_0", settings="") as url:
        yield url


def test_the_demo_from_python_both_frameworks_and_the_command_line(url, capsys):
    index = Index()
    index.add(HANDBOOK)
    answer = Porag(index=index, base_url=url).ask(QUESTION)
    assert any(search.hop for search in answer.retrievals) and answer.claims and answer.tokens
    assert ChatPorag(index=index, base_url=url).invoke(QUESTION).text == answer.text
    assert str(PoragQueryEngine(index=index, base_url=url).query(QUESTION)) == answer.text
    capsys.readouterr()
    assert main(["ask", QUESTION, "--docs", str(HANDBOOK), "--base-url", url, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == answer.text


def test_it_continues_holds_a_schema_rates_and_refuses_a_long_prompt(url):
    rag = Porag(base_url=url, max_new_tokens=24)
    assert rag._backend._server.continues and rag.context_length == 2048
    schema = {"type": "object", "properties": {"town": {"enum": ["Oslo", "Rome"]}}, "required": ["town"]}
    schema |= {"additionalProperties": False}
    assert json.loads(rag.ask("What is Norway's capital?", json_schema=schema).text) == {"town": "Oslo"}
    paths = rag.ask("Name a fruit.", scaler="cot_decoding", samples=3).candidates
    assert len({path.text for path in paths}) > 1
    with pytest.raises(ContextFullError):
        rag.ask("zqxjkv " * 900)
