"""Mistral has one window for all layers, or none. Ministral 3's queries grow with their position."""

from marc_engine.llm.families import parts
from marc_engine.llm.families.spec import Family, LayerSpec
from marc_engine.llm.families.values import ConfigValues


def _mistral(config: ConfigValues) -> LayerSpec:
    return LayerSpec(parts.attention(config, window=config.sliding_window), parts.mlp(config))


def _ministral3(config: ConfigValues) -> LayerSpec:
    rope = parts.rope(config, more_keys=("llama_4_scaling_beta",))
    return LayerSpec(parts.attention(config, rope=rope, window=config.sliding_window), parts.mlp(config))


MISTRAL = Family("MistralForCausalLM", _mistral)
MINISTRAL3 = Family("Ministral3ForCausalLM", _ministral3)
