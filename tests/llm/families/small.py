"""A small random-weight model of each family, with every feature of its real checkpoints."""

from copy import deepcopy

from tests import tiny_models
from tests.tiny_models import LINEAR_ROPE, LLAMA3_ROPE, YARN_ROPE

WINDOW = 24
LOCAL, GLOBAL = "sliding_attention", "full_attention"
PLAIN_ROPE = {"rope_type": "default", "rope_theta": 100.0}
MIXED = {"sliding_window": WINDOW, "layer_types": [LOCAL, GLOBAL]}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + pair / 10 for pair in range(18)],
    "long_factor": [4.0] * 18,
}
GEMMA3 = MIXED | {
    "head_dim": 32,
    "query_pre_attn_scalar": 21,
    "rope_parameters": {LOCAL: PLAIN_ROPE, GLOBAL: LINEAR_ROPE},
}
GEMMA4 = MIXED | {
    "head_dim": 16,
    "global_head_dim": 32,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "final_logit_softcapping": 5.0,
    "use_bidirectional_attention": "vision",
}
DENSE_GEMMA4 = GEMMA4 | {"hidden_size_per_layer_input": 0}
EXPERTS = {"num_experts": 5, "moe_intermediate_size": 32}
SPARSE_GEMMA4 = DENSE_GEMMA4 | EXPERTS | {"enable_moe_block": True, "top_k_experts": 2}
QWEN3_MOE = EXPERTS | {"num_experts_per_tok": 3, "norm_topk_prob": True, "head_dim": 32}
GPT_OSS = MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64, "head_dim": 16}
GRANITE = {
    "embedding_multiplier": 3,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.4,
    "logits_scaling": 2,
}
MINISTRAL3 = {
    "head_dim": 32,
    "rope_parameters": YARN_ROPE
    | {"original_max_position_embeddings": 16, "factor": 32.0, "llama_4_scaling_beta": 0.3}
    | {"mscale": 1.0, "mscale_all_dim": 1.0},
}
QWEN3_5 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", GLOBAL, "linear_attention"],
    "head_dim": 32,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "rope_parameters": PLAIN_ROPE | {"mrope_interleaved": True, "mrope_section": [2, 1, 1]},
}
QWEN3_5_MOE = QWEN3_5 | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 48,
}

SMALL = {
    "llama": ("llama", {"rope_parameters": LLAMA3_ROPE}),
    "llama with biases": ("llama", {"attention_bias": True, "num_key_value_heads": 4}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen2 with a window": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3_moe": ("qwen3_moe", QWEN3_MOE),
    "qwen3_moe with a dense layer": (
        "qwen3_moe",
        QWEN3_MOE | {"norm_topk_prob": False, "mlp_only_layers": [1]},
    ),
    "gpt_oss": ("gpt_oss", GPT_OSS),
    "qwen3_5_text": ("qwen3_5_text", QWEN3_5 | {"attention_bias": True, "linear_num_key_heads": 2}),
    "qwen3_5_moe_text": ("qwen3_5_moe_text", QWEN3_5_MOE),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "granite": ("granite", GRANITE),
    "mistral": ("mistral", {"sliding_window": WINDOW}),
    "ministral3": ("ministral3", MINISTRAL3),
    "phi3": (
        "phi3",
        {"hidden_size": 192, "sliding_window": WINDOW, "rope_parameters": LONG_ROPE}
        | {"original_max_position_embeddings": 256},
    ),
    "olmo3": ("olmo3", MIXED | {"rope_parameters": {LOCAL: PLAIN_ROPE, GLOBAL: YARN_ROPE}}),
    "gemma3_text": ("gemma3_text", GEMMA3 | {"final_logit_softcapping": 5.0}),
    "gemma4_text": ("gemma4_text", DENSE_GEMMA4),
    "sparse gemma4_text": ("gemma4_text", SPARSE_GEMMA4),
    "gemma4_unified_text": ("gemma4_unified_text", GEMMA4 | {"attention_k_eq_v": False}),
}
"""By name: the model type, and its settings beyond `tiny_models.SHAPE`."""

VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
QWEN_VISION = {"vision_config": {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 1}}
WITH_VISION = {
    "gemma3": ("gemma3_text", GEMMA3, {"vision_config": VISION | {"image_size": 28, "patch_size": 14}}),
    "gemma4": ("gemma4_text", DENSE_GEMMA4, {}),
    "gemma4_unified": ("gemma4_unified_text", GEMMA4, {}),
    "mistral3": ("ministral3", MINISTRAL3, {"vision_config": VISION, "tie_word_embeddings": False}),
    "qwen3_5": ("qwen3_5_text", QWEN3_5, QWEN_VISION | {"tie_word_embeddings": True}),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN3_5_MOE, QWEN_VISION),
}
"""By model type: its text model's type and settings, and its own settings."""


def save(folder, name):
    if name in SMALL:
        return tiny_models.save(folder, SMALL[name][0], **SMALL[name][1])
    from transformers import AutoConfig, AutoModelForImageTextToText

    text_type, text, settings = WITH_VISION[name]
    text_config = tiny_models.SHAPE | deepcopy(text) | {"model_type": text_type, "pad_token_id": 0}
    config = AutoConfig.for_model(name, text_config=text_config, **settings)
    tiny_models.randomized(AutoModelForImageTextToText, config).save_pretrained(folder)
    return folder


def reference(folder, name):
    from transformers import AutoModelForImageTextToText

    if name in SMALL:
        return tiny_models.reference(folder)
    return AutoModelForImageTextToText.from_pretrained(folder).eval()
