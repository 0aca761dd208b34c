"""Gemma 3 (and so MedGemma) and Gemma 4. Each branch has a norm before it and another after it."""

from dataclasses import replace
from typing import Any

from marc_engine.llm.families import parts
from marc_engine.llm.families.experts import ExpertsSpec, MlpAndExpertsSpec, mixture
from marc_engine.llm.families.spec import Family, LayerSpec, ModelScaling
from marc_engine.llm.families.values import ConfigValues


def _layer(config: ConfigValues, **changes: Any) -> LayerSpec:
    if (bidirectional := config.use_bidirectional_attention) and bidirectional != "vision":
        config.refuse("use_bidirectional_attention", bidirectional, "attention to later tokens")
    attention = parts.attention(
        config,
        window=parts.window(config),
        qk_norm="each head",
        norm_after="post_attention_layernorm",
        **parts.biases(config) | changes,
    )
    norms = {"norm_before": "pre_feedforward_layernorm", "norm_after": "post_feedforward_layernorm"}
    return LayerSpec(attention, parts.mlp(config, "hidden_activation", **norms))


def _gemma3(config: ConfigValues) -> LayerSpec:
    return _layer(config, scale=config.query_pre_attn_scalar**-0.5)


def _gemma4(config: ConfigValues) -> LayerSpec:
    config.refuse_any("hidden_size_per_layer_input", "an embedding for each layer")
    changes: dict[str, Any] = {"scale": 1.0, "value_norm": True}
    if config.attention_k_eq_v and not parts.window(config):
        changes["qkv"] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.k_proj")
    layer = replace(_layer(config, **changes), output_gain="layer_scalar")
    return replace(layer, feed_forward=_sparse(config)) if config.get("enable_moe_block") else layer


def _sparse(config: ConfigValues) -> MlpAndExpertsSpec:
    before, after = "pre_feedforward_layernorm", "post_feedforward_layernorm"
    mlp = parts.mlp(config, "hidden_activation", norm_after=f"{after}_1")
    experts = ExpertsSpec(
        mixture(config, config.moe_intermediate_size, mlp.activation, "top_k_experts"),
        norm_before=f"{before}_2",
        norm_after=f"{after}_2",
        router="router.proj",
        experts="experts",
        gains="router.per_expert_scale",
    )
    return MlpAndExpertsSpec(mlp, experts, "router.scale", before, after)


def _scaling(config: ConfigValues) -> ModelScaling:
    return ModelScaling(embedding_gain=config.hidden_size**0.5, logit_cap=config.final_logit_softcapping)


GEMMA3 = Family("Gemma3ForCausalLM", _gemma3, lambda config: replace(_scaling(config), norm_offset=1.0))
GEMMA4 = Family("Gemma4ForCausalLM", _gemma4, _scaling, ignored=("vocab_size_per_layer_input",))
GEMMA4_UNIFIED = replace(GEMMA4, architecture="Gemma4UnifiedForCausalLM")
