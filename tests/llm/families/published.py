"""The values of published checkpoints' configs, in the form in which they were saved.

Left out are token ids, training settings, image encoders and Devstral's FP8 quantization.
"""

LOCAL, GLOBAL = ["sliding_attention"], ["full_attention"]


def _shape(layers, width, mlp, heads, kv_heads, vocabulary, context, eps):
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": context,
        "rms_norm_eps": eps,
    }


PUBLISHED = {
    "SmolLM3-3B": _shape(36, 2048, 11008, 16, 4, 128256, 65536, 1e-6)
    | {"model_type": "smollm3", "architectures": ["SmolLM3ForCausalLM"], "hidden_act": "silu"}
    | {"attention_bias": False, "mlp_bias": False, "tie_word_embeddings": True, "pretraining_tp": 2}
    | {
        "layer_types": GLOBAL * 36,
        "sliding_window": None,
        "use_sliding_window": False,
        "max_window_layers": 28,
    }
    | {
        "no_rope_layer_interval": 4,
        "no_rope_layers": [1, 1, 1, 0] * 9,
        "rope_scaling": None,
        "rope_theta": 5e6,
    },
    "Mistral-7B-Instruct-v0.3": _shape(32, 4096, 14336, 32, 8, 32768, 32768, 1e-5)
    | {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "hidden_act": "silu"}
    | {"sliding_window": None, "rope_theta": 1e6, "tie_word_embeddings": False},
    "Devstral-Small-2-24B-Instruct": {
        "model_type": "mistral3",
        "architectures": ["Mistral3ForConditionalGeneration"],
        "tie_word_embeddings": False,
        "text_config": _shape(40, 5120, 32768, 32, 8, 131072, 393216, 1e-5)
        | {"model_type": "ministral3", "head_dim": 128, "hidden_act": "silu", "sliding_window": None}
        | {
            "rope_parameters": {"rope_type": "yarn", "type": "yarn", "rope_theta": 1e8, "factor": 48.0}
            | {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0}
            | {"llama_4_scaling_beta": 0.1, "original_max_position_embeddings": 8192}
        },
    },
    "phi-4": _shape(40, 5120, 17920, 40, 10, 100352, 16384, 1e-5)
    | {"model_type": "phi3", "architectures": ["Phi3ForCausalLM"], "hidden_act": "silu"}
    | {"attention_bias": False, "sliding_window": None, "tie_word_embeddings": False}
    | {"original_max_position_embeddings": 16384, "rope_scaling": None, "rope_theta": 250000.0},
    "Olmo-3.1-32B-Instruct": _shape(64, 5120, 27648, 40, 8, 100278, 65536, 1e-6)
    | {"model_type": "olmo3", "architectures": ["Olmo3ForCausalLM"], "hidden_act": "silu"}
    | {"attention_bias": False, "tie_word_embeddings": False, "rope_theta": 500000}
    | {"layer_types": (LOCAL * 3 + GLOBAL) * 16, "sliding_window": 4096}
    | {
        "rope_scaling": {"rope_type": "yarn", "factor": 8.0, "attention_factor": 1.2079441541679836}
        | {"beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 8192}
    },
    "gemma-3-12b-it": {
        "model_type": "gemma3",
        "architectures": ["Gemma3ForConditionalGeneration"],
        "text_config": _shape(48, 3840, 15360, 16, 8, 262208, 131072, 1e-6)
        | {"model_type": "gemma3_text", "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh"}
        | {"attention_bias": False, "attn_logit_softcapping": None, "final_logit_softcapping": None}
        | {"sliding_window": 1024, "sliding_window_pattern": 6, "cache_implementation": "hybrid"}
        | {"query_pre_attn_scalar": 256, "rope_local_base_freq": 10000, "rope_theta": 1000000}
        | {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}},
    },
    "gemma-4-31B-it": {
        "model_type": "gemma4",
        "architectures": ["Gemma4ForConditionalGeneration"],
        "tie_word_embeddings": True,
        "text_config": _shape(60, 5376, 21504, 32, 16, 262144, 262144, 1e-6)
        | {"model_type": "gemma4_text", "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh"}
        | {"global_head_dim": 512, "num_global_key_value_heads": 4, "attention_k_eq_v": True}
        | {"layer_types": (LOCAL * 5 + GLOBAL) * 10, "sliding_window": 1024, "attention_bias": False}
        | {"enable_moe_block": False, "num_experts": None, "top_k_experts": None, "num_kv_shared_layers": 0}
        | {
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 262144,
            "use_double_wide_mlp": False,
        }
        | {"final_logit_softcapping": 30.0, "use_bidirectional_attention": "vision"}
        | {
            "rope_parameters": {
                "full_attention": {
                    "partial_rotary_factor": 0.25,
                    "rope_theta": 1e6,
                    "rope_type": "proportional",
                },
                "sliding_attention": {"rope_theta": 10000.0, "rope_type": "default"},
            }
        },
    },
}
