"""What people use today. Each is a function from a templated prompt and a token limit to the new text."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

Rival = Callable[[str, int], str]


def generate(model: Any, tokenizer: Any, prompt: str, limit: int, **options: Any) -> str:
    inputs = tokenizer(prompt, return_tensors="pt")
    output = model.generate(**inputs, max_new_tokens=limit, **{"do_sample": False, **options})
    return tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


def python_rivals(model: Any, tokenizer: Any) -> dict[str, Rival]:
    """All run the given model. In float32 they are faster on a CPU than as they load by default."""
    from langchain_huggingface import HuggingFacePipeline
    from llama_index.llms.huggingface import HuggingFaceLLM
    from transformers import pipeline

    def langchain(prompt: str, limit: int) -> str:
        options = {"max_new_tokens": limit, "do_sample": False, "return_full_text": False}
        return HuggingFacePipeline(pipeline=pipe).invoke(prompt, pipeline_kwargs=options)

    def llamaindex(prompt: str, limit: int) -> str:
        llm.max_new_tokens = limit
        return llm.complete(prompt, formatted=True).text

    pipe = pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")
    llm = HuggingFaceLLM(model=model, tokenizer=tokenizer, generate_kwargs={"do_sample": False})
    return {
        "transformers generate": partial(generate, model, tokenizer),
        "transformers prompt lookup": partial(generate, model, tokenizer, prompt_lookup_num_tokens=10),
        "LangChain HuggingFacePipeline": langchain,
        "LlamaIndex HuggingFaceLLM": llamaindex,
    }


@contextmanager
def llama_cpp(program: str, model: Any, tokenizer: Any) -> Iterator[Rival]:
    """llama.cpp's server on loopback, with the model at Q8_0 and as many threads as torch has."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(prompt: str, limit: int) -> str:
        # Its rounding changes the text, so it is held to the same length.
        body = {"prompt": tokenizer.encode(prompt), "n_predict": limit, "ignore_eos": True}
        body |= {"temperature": 0, "cache_prompt": False}
        with direct.open(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()) as response:
            return json.load(response)["content"]

    with tempfile.TemporaryDirectory() as folder:
        _write_gguf(model, tokenizer, file := Path(folder) / "model.gguf")
        flags = f"--host 127.0.0.1 --port {port} -c 2048 -np 1 -t {torch.get_num_threads()} --log-disable"
        with subprocess.Popen([program, "-m", file, *flags.split()]) as server:
            try:
                while True:
                    try:
                        complete("Hello", 1)
                        break
                    except OSError:
                        if server.poll() is not None:
                            raise
                        time.sleep(0.5)
                yield complete
            finally:
                server.terminate()


def _write_gguf(model: Any, tokenizer: Any, file: Path) -> None:
    """SmolLM2 only."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(file, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    names, q8 = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers),
        gguf.GGMLQuantizationType.Q8_0,
    )
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring rows, not a head's halves.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        target, values = names.get_name(name, try_suffixes=(".weight",)), weight.detach().numpy()
        if values.ndim == 1:
            writer.add_tensor(target, values)
        else:
            writer.add_tensor(target, gguf.quantize(values, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
