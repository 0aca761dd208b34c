"""OLMo 3 norms each branch's result and not its input, and norms all query or key heads together."""

from marc_engine.llm.families import parts
from marc_engine.llm.families.spec import Family, LayerSpec
from marc_engine.llm.families.values import ConfigValues


def _olmo3(config: ConfigValues) -> LayerSpec:
    attention = parts.attention(
        config,
        window=parts.window(config),
        qk_norm="all heads",
        norm_before=None,
        norm_after="post_attention_layernorm",
        **parts.biases(config),
    )
    return LayerSpec(attention, parts.mlp(config, norm_before=None, norm_after="post_feedforward_layernorm"))


OLMO3 = Family("Olmo3ForCausalLM", _olmo3)
