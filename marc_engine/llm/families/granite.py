"""Granite is Llama with four constant factors."""

from marc_engine.llm.families import parts
from marc_engine.llm.families.spec import Family, LayerSpec, ModelScaling
from marc_engine.llm.families.values import ConfigValues


def _layer(config: ConfigValues) -> LayerSpec:
    attention = parts.attention(config, scale=config.attention_multiplier, **parts.biases(config))
    return LayerSpec(attention, parts.mlp(config), branch_gain=config.residual_multiplier)


def _scaling(config: ConfigValues) -> ModelScaling:
    return ModelScaling(embedding_gain=config.embedding_multiplier, logit_gain=1 / config.logits_scaling)


GRANITE = Family("GraniteForCausalLM", _layer, _scaling)
