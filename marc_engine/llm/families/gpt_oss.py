"""gpt-oss has biases everywhere, attention sinks, and experts whose gate is clamped."""

from marc_engine.llm.families import parts
from marc_engine.llm.families.experts import TRAINING_KEYS, ExpertsSpec, mixture
from marc_engine.llm.families.spec import Family, LayerSpec
from marc_engine.llm.families.values import ConfigValues
from marc_kernels.mixture import SWIGLU_LIMIT, SWIGLU_SLOPE


def _layer(config: ConfigValues) -> LayerSpec:
    for key, usual in ("swiglu_limit", SWIGLU_LIMIT), ("swiglu_alpha", SWIGLU_SLOPE):
        if (value := config.get(key, usual)) != usual:
            config.refuse(key, value)
    attention = parts.attention(
        config, window=parts.window(config), sinks="self_attn.sinks", **parts.biases(config)
    )
    experts = mixture(config, config.intermediate_size, "clamped_swiglu")
    return LayerSpec(attention, ExpertsSpec(experts, bias=True, router="mlp.router", interleaved=True))


GPT_OSS = Family("GptOssForCausalLM", _layer, ignored=(*TRAINING_KEYS, "num_local_experts"))
