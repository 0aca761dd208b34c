"""Llama, and SmolLM3, which leaves RoPE out of some layers."""

from marc_engine.llm.families import parts
from marc_engine.llm.families.spec import Family, LayerSpec
from marc_engine.llm.families.values import ConfigValues


def _llama(config: ConfigValues) -> LayerSpec:
    if others := set(config.get("layer_types") or ()) - {
        "full_attention"
    }:  # Some tools save them for Llama too.
        config.refuse("layer_types", min(others), "a kind of layer")
    return LayerSpec(parts.attention(config, **parts.biases(config)), parts.mlp(config))


def _smollm3(config: ConfigValues) -> LayerSpec:
    rope = parts.rope(config) if config.no_rope_layers[config.index] else None
    attention = parts.attention(config, rope=rope, window=parts.window(config), **parts.biases(config))
    return LayerSpec(attention, parts.mlp(config))


LLAMA = Family("LlamaForCausalLM", _llama)
SMOLLM3 = Family("SmolLM3ForCausalLM", _smollm3, ignored=("no_rope_layer_interval", "use_sliding_window"))
