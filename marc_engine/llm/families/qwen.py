"""Qwen2 adds biases to Llama's queries, keys and values. Qwen3 norms queries and keys instead."""

from marc_engine.llm.families import parts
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


QWEN2 = Family("Qwen2ForCausalLM", _qwen2, ignored=(*IN_LAYER_TYPES, "attention_bias"))
QWEN3 = Family("Qwen3ForCausalLM", _qwen3, ignored=IN_LAYER_TYPES)
