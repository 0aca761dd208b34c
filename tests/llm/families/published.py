"""The values of published checkpoints' configs, in the form in which they were saved.

Left out are token ids, training settings, image encoders and Devstral's FP8 quantization.
"""

LOCAL, GLOBAL = ["sliding_attention"], ["full_attention"]
PHI_4_MINI_FACTORS = [
    *(1, 1.118320672, 1.250641126, 1.398617824, 1.564103225, 1.74916897, 1.956131817, 2.187582649),
    *(2.446418898, 2.735880826, 3.059592084, 3.421605075, 3.826451687, 4.279200023, 4.785517845, 5.351743533),
    *(5.984965424, 6.693110555, 7.485043894, 8.370679318, 9.36110372, 10.4687158, 11.70738129, 13.09260651),
    *(14.64173252, 16.37415215, 18.31155283, 20.47818807, 22.90118105, 25.61086418, 28.64115884),
    *(32.03, 32.1, 32.13, 32.23, 32.6, 32.61, 32.64, 32.66, 32.7),
    *(32.71, 32.93, 32.97, 33.28, 33.49, 33.5, 44.16, 47.77),
]
GEMMA_4_ROPE = {
    "full_attention": {"partial_rotary_factor": 0.25, "rope_theta": 1e6, "rope_type": "proportional"},
    "sliding_attention": {"rope_theta": 10000.0, "rope_type": "default"},
}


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


def _qwen3_5(layers, **sizes):
    rope = {"rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25}
    return (
        {"num_hidden_layers": layers, "vocab_size": 248320, "max_position_embeddings": 262144, **sizes}
        | {"layer_types": (["linear_attention"] * 3 + GLOBAL) * (layers // 4), "full_attention_interval": 4}
        | {"num_attention_heads": 16, "head_dim": 256, "attention_bias": False, "attn_output_gate": True}
        | {"linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_conv_kernel_dim": 4}
        | {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "mamba_ssm_dtype": "float32"}
        | {"hidden_act": "silu", "rms_norm_eps": 1e-6, "mlp_only_layers": [], "mtp_num_hidden_layers": 1}
        | {"rope_parameters": rope | {"mrope_interleaved": True, "mrope_section": [11, 11, 10]}}
    )


PUBLISHED = {
    "Qwen3.5-4B": {
        "model_type": "qwen3_5",
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "tie_word_embeddings": True,
        "text_config": _qwen3_5(32, hidden_size=2560, intermediate_size=9216, num_key_value_heads=4)
        | {"model_type": "qwen3_5_text", "tie_word_embeddings": True},
    },
    "Qwen3.5-35B-A3B": {
        "model_type": "qwen3_5_moe",
        "architectures": ["Qwen3_5MoeForConditionalGeneration"],
        "tie_word_embeddings": False,
        "text_config": _qwen3_5(40, hidden_size=2048, num_key_value_heads=2, moe_intermediate_size=512)
        | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 512}
        | {"num_experts": 256, "num_experts_per_tok": 8, "router_aux_loss_coef": 0.001},
    },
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
    "Phi-4-mini-instruct": _shape(32, 3072, 8192, 24, 8, 200064, 131072, 1e-5)
    | {"model_type": "phi3", "architectures": ["Phi3ForCausalLM"], "hidden_act": "silu"}
    | {"attention_bias": False, "mlp_bias": False, "lm_head_bias": False, "tie_word_embeddings": True}
    | {"full_attn_mod": 1, "interpolate_factor": 1, "sliding_window": 262144, "rope_theta": 10000.0}
    | {"original_max_position_embeddings": 4096, "partial_rotary_factor": 0.75}
    | {"rope_scaling": {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": PHI_4_MINI_FACTORS}},
    "granite-4.1-3b": _shape(40, 2560, 8192, 40, 8, 100352, 131072, 1e-5)
    | {"model_type": "granite", "architectures": ["GraniteForCausalLM"], "tie_word_embeddings": True}
    | {"attention_multiplier": 0.015625, "embedding_multiplier": 12.0, "residual_multiplier": 0.22}
    | {"logits_scaling": 10.0, "rope_theta": 1e7},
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
        | {"rope_parameters": GEMMA_4_ROPE},
    },
    "gemma-4-26B-A4B-it": {
        "model_type": "gemma4",
        "architectures": ["Gemma4ForConditionalGeneration"],
        "tie_word_embeddings": True,
        "text_config": _shape(30, 2816, 2112, 16, 8, 262144, 262144, 1e-6)
        | {"model_type": "gemma4_text", "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh"}
        | {"global_head_dim": 512, "num_global_key_value_heads": 2, "attention_k_eq_v": True}
        | {"layer_types": (LOCAL * 5 + GLOBAL) * 5, "sliding_window": 1024, "hidden_size_per_layer_input": 0}
        | {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704}
        | {"final_logit_softcapping": 30.0, "rope_parameters": GEMMA_4_ROPE},
    },
    "Qwen3-30B-A3B": _shape(48, 2048, 6144, 32, 4, 151936, 40960, 1e-6)
    | {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"], "hidden_act": "silu"}
    | {"attention_bias": False, "head_dim": 128, "tie_word_embeddings": False}
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True}
    | {"decoder_sparse_step": 1, "mlp_only_layers": [], "rope_scaling": None, "rope_theta": 1e6}
    | {"max_window_layers": 48, "sliding_window": None, "use_sliding_window": False},
    "gpt-oss-20b": _shape(24, 2880, 2880, 64, 8, 201088, 131072, 1e-5)
    | {"model_type": "gpt_oss", "architectures": ["GptOssForCausalLM"], "hidden_act": "silu"}
    | {"attention_bias": True, "head_dim": 64, "tie_word_embeddings": False, "router_aux_loss_coef": 0.9}
    | {"num_local_experts": 32, "num_experts_per_tok": 4, "experts_per_token": 4, "swiglu_limit": 7.0}
    | {"layer_types": (LOCAL + GLOBAL) * 12, "sliding_window": 128, "initial_context_length": 4096}
    | {"quantization_config": {"quant_method": "mxfp4"}, "rope_theta": 150000}
    | {
        "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "truncate": False}
        | {"beta_fast": 32.0, "beta_slow": 1.0, "original_max_position_embeddings": 4096}
    },
    "gemma-4-12B": {
        "model_type": "gemma4_unified",
        "architectures": ["Gemma4UnifiedForConditionalGeneration"],
        "tie_word_embeddings": True,
        "text_config": _shape(48, 3840, 15360, 16, 8, 262144, 131072, 1e-6)
        | {"model_type": "gemma4_unified_text", "head_dim": 256, "tie_word_embeddings": True}
        | {"global_head_dim": 512, "num_global_key_value_heads": 1, "attention_k_eq_v": True}
        | {"layer_types": (LOCAL * 5 + GLOBAL) * 8, "sliding_window": 1024, "attention_bias": False}
        | {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 262144, "num_kv_shared_layers": 0}
        | {"use_double_wide_mlp": False, "final_logit_softcapping": 30.0, "rope_parameters": GEMMA_4_ROPE},
    },
}
