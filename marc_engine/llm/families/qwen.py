"""Qwen2 adds biases to Llama's queries, keys and values. Qwen3 norms queries and keys instead."""

from marc_engine.llm.families import parts
from marc_engine.llm.families.experts import TRAINING_KEYS, ExpertsSpec, mixture
from marc_engine.llm.families.spec import Family, LayerSpec
from marc_engine.llm.families.values import ConfigValues

IN_LAYER_TYPES = ("use_sliding_window", "max_window_layers")


def _qwen2(config: ConfigValues) -> LayerSpec:
    return LayerSpec(parts.attention(config, window=parts.window(config), qkv_bias=True), parts.mlp(config))


def _qwen3(config: ConfigValues) -> LayerSpec:
    attention = parts.attention(
        config, window=parts.window(config), qk_norm="each head", **parts.biases(config)
    )
    return LayerSpec(attention, parts.mlp(config))


def _qwen3_moe(config: ConfigValues) -> LayerSpec:
    attention = parts.attention(
        config, window=config.sliding_window, qk_norm="each head", **parts.biases(config)
    )
    mlp = parts.mlp(config)
    experts = mixture(config, config.moe_intermediate_size, mlp.activation, normalized=config.norm_topk_prob)
    dense = [config.index in config.mlp_only_layers, (config.index + 1) % config.decoder_sparse_step]
    return LayerSpec(attention, mlp if any(dense) else ExpertsSpec(experts))


QWEN2 = Family("Qwen2ForCausalLM", _qwen2, ignored=(*IN_LAYER_TYPES, "attention_bias"))
QWEN3 = Family("Qwen3ForCausalLM", _qwen3, ignored=IN_LAYER_TYPES)
QWEN3_MOE = Family(
    "Qwen3MoeForCausalLM", _qwen3_moe, ignored=(*IN_LAYER_TYPES, *TRAINING_KEYS, "num_local_experts")
)
