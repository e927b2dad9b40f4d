"""Tiny random models of today's chat families, by the back end that should run them."""

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests import tiny

_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
_MIXED = {"sliding_window": 10, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_DELTA = {
    "head_dim": 8,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
_PER_LAYER = {"head_dim": 8, "vocab_size_per_layer_input": 259, "hidden_size_per_layer_input": 8, **_MIXED}

NATIVE = {
    "qwen3": {},
    "qwen3_moe": {"num_experts": 4, **_EXPERTS},
    "smollm3": {"no_rope_layer_interval": 2},
    "gemma3": {},
    "phi3": {},
    "phimoe": {"num_local_experts": 4},
    "granite": {},
    "granitemoe": {"num_local_experts": 4},
    "olmo2": {},
    "olmo3": _MIXED,
    "ministral3": {"head_dim": 8},
    "mistral3": {},
    "mixtral": {"num_local_experts": 4},
    "glm4": {"head_dim": 8},
    "glm4_moe": {"n_routed_experts": 4, **_EXPERTS},
    "cohere2": _MIXED,
    "afmoe": {"head_dim": 8, "num_experts": 4, **_EXPERTS, **_MIXED},
}
PLAIN = {
    "qwen3_5_text": _DELTA,
    "qwen3_next": {"num_experts": 4, "shared_expert_intermediate_size": 16, **_EXPERTS, **_DELTA},
    "gemma2": {"head_dim": 8, "sliding_window": 10},
    "gemma3n_text": {"num_kv_shared_layers": 0, "laurel_rank": 4, **_PER_LAYER},
    "gemma4_text": {"global_head_dim": 16, **_PER_LAYER},
    "granitemoehybrid": {"layer_types": ["mamba", "attention", "mamba"], "num_local_experts": 4, **_MAMBA},
    "lfm2": {"layer_types": ["conv", "full_attention", "conv"]},
    "falcon_h1": {"mamba_d_ssm": 64, **_MAMBA},
    "llama4_text": {
        "head_dim": 8,
        "num_local_experts": 4,
        "intermediate_size_mlp": 48,
        "attention_chunk_size": 16,
    },
    "gpt_oss": {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2, **_MIXED},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "kv_lora_rank": 8,
        "q_lora_rank": 8,
        "qk_rope_head_dim": 4,
        "qk_nope_head_dim": 8,
        "v_head_dim": 8,
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        "n_group": 1,
        "topk_group": 1,
        **_EXPERTS,
    },
    "moshi": {"ffn_dim": 48},
    "bloom": {},
    "mamba": {},
}


def build(family, **overrides):
    if family != "mistral3":
        return tiny.build_model(family, **{**(NATIVE | PLAIN)[family], **overrides})
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = tiny.build_model("mistral").config.to_dict()
    config = AutoConfig.for_model(family, text_config=text, vision_config=vision, tie_word_embeddings=False)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return AutoModelForImageTextToText.from_config(config).eval()
