"""What people use today. Each is a function from a templated prompt and a token limit to the new text."""

from collections.abc import Callable
from functools import partial
from typing import Any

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
