"""Qwen3.5 mixes tokens by the gated delta rule in most layers, and by gated attention in the rest."""

from dataclasses import replace

from marc_engine.llm.families import parts
from marc_engine.llm.families.delta_rule import delta_rule
from marc_engine.llm.families.experts import TRAINING_KEYS, ExpertsSpec, mixture
from marc_engine.llm.families.spec import Family, LayerSpec, MlpSpec, ModelScaling, PartSpec
from marc_engine.llm.families.values import ConfigValues

IMAGE_ROPE = ("mrope_section", "mrope_interleaved")
"""They share the frequencies among an image's three axes. A text token has one position on all three."""


def _mixer(config: ConfigValues) -> PartSpec:
    if set(kinds := config.layer_types) != {"linear_attention", "full_attention"}:
        config.refuse("layer_types", sorted(set(kinds)), "a mix of layers")
    if config.get("attn_output_gate") is False:
        config.refuse("attn_output_gate", False, "attention with no gate")
    if (gate := config.get("output_gate_type")) not in (None, "silu", "swish"):
        config.refuse("output_gate_type", gate, "a gate")
    if kinds[config.index] == "linear_attention":
        return delta_rule(config)
    rope = parts.rope(config, partial=True, more_keys=IMAGE_ROPE)
    return parts.attention(config, rope=rope, qk_norm="each head", gated=True, **parts.biases(config))


def _sparse(config: ConfigValues) -> LayerSpec:
    gate, up, down = (f"mlp.shared_expert.{name}_proj" for name in ("gate", "up", "down"))
    shared = MlpSpec(config.shared_expert_intermediate_size, "silu", gate_up=(gate, up), down=down)
    experts = ExpertsSpec(mixture(config, config.moe_intermediate_size, "silu"), shared=shared)
    return LayerSpec(_mixer(config), experts)


QWEN3_5 = Family(
    "Qwen3_5ForCausalLM",
    lambda config: LayerSpec(_mixer(config), parts.mlp(config)),
    lambda _: ModelScaling(norm_offset=1.0),
)
QWEN3_5_MOE = replace(QWEN3_5, architecture="Qwen3_5MoeForCausalLM", layer=_sparse, ignored=TRAINING_KEYS)
