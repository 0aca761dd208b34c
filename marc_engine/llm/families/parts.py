"""The usual ways in which a config describes a layer's parts. A family changes what differs."""

from dataclasses import replace
from typing import Any

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from marc_engine.llm.families.spec import AttentionSpec, MlpSpec, Rope
from marc_engine.llm.families.values import ConfigValues
from marc_kernels.ops import Activation, Heads

ACTIVATIONS: dict[str, Activation] = {"silu": "silu", "swish": "silu", "gelu_pytorch_tanh": "gelu"}
ROPE_TYPES = ("default", "llama3", "linear", "yarn", "longrope", "proportional")
ROPE_KEYS = (
    *("rope_type", "type", "rope_theta", "factor", "attention_factor", "partial_rotary_factor"),
    *("max_position_embeddings", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"),
    *("beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate", "finetuned"),
    *("short_factor", "long_factor"),
)


def attention(config: ConfigValues, **changes: Any) -> AttentionSpec:
    """Llama's attention, with `changes` to the fields of `AttentionSpec`."""
    heads = Heads(config.num_attention_heads, config.num_key_value_heads, _head_size(config))
    if "rope" not in changes:
        changes["rope"] = rope(config)
    return replace(AttentionSpec(heads, heads.size**-0.5, None), **changes)


def biases(config: ConfigValues) -> dict[str, bool]:
    return {"qkv_bias": config.attention_bias, "output_bias": config.attention_bias}


def activation(config: ConfigValues, key: str = "hidden_act") -> Activation:
    if (name := config.get(key)) not in ACTIVATIONS:
        config.refuse(key, name, f"the activation {name}")
    return ACTIVATIONS[name]


def mlp(config: ConfigValues, activation_key: str = "hidden_act", **changes: Any) -> MlpSpec:
    """Llama's gated MLP, with `changes` to the fields of `MlpSpec`."""
    return MlpSpec(config.intermediate_size, activation(config, activation_key), **changes)


def window(config: ConfigValues) -> int | None:
    """For a family whose `layer_types` say which layers have the window."""
    kind, size = config.layer_types[config.index], config.sliding_window
    if kind not in ("full_attention", "sliding_attention"):
        config.refuse("layer_types", kind, "a kind of layer")
    if kind == "sliding_attention" and not size:
        config.refuse("sliding_window", size, "sliding layers")
    return size if kind == "sliding_attention" else None


def rope(config: ConfigValues, partial: bool = False, more_keys: tuple[str, ...] = ()) -> Rope:
    """The layer's RoPE. `partial` allows `partial_rotary_factor`, and `more_keys` other parameters."""
    parameters, keyed = config.rope_parameters, {}
    if "rope_type" not in parameters:
        keyed = {"layer_type": config.layer_types[config.index]}
        parameters = parameters[keyed["layer_type"]]
    kind, share = parameters["rope_type"], parameters.get("partial_rotary_factor", 1)
    if kind not in ROPE_TYPES:
        config.refuse("rope_type", kind, f"{kind} RoPE scaling")
    if share != 1 and not partial and kind != "proportional":  # which gives the rest an angle of 0
        config.refuse("partial_rotary_factor", share, "RoPE on part of a head")
    for key, value in parameters.items():
        if value and key not in (*ROPE_KEYS, *more_keys):
            config.refuse(key, value, "a RoPE parameter")

    if kind == "default":
        size = int(_head_size(config) * share)
        frequencies, gain = 1.0 / parameters["rope_theta"] ** (torch.arange(0, size, 2).float() / size), 1.0
    else:
        frequencies, gain = ROPE_INIT_FUNCTIONS[kind](config.config, **keyed)
    trained, beta = parameters.get("original_max_position_embeddings"), parameters.get("llama_4_scaling_beta")
    # LongRoPE turns all of a longer sequence's keys by other angles, which cached keys cannot follow.
    reach = trained if kind == "longrope" else None
    return Rope(tuple(frequencies.tolist()), gain, reach, (beta, trained) if beta else None)


def _head_size(config: ConfigValues) -> int:
    return int(config.get("head_dim") or config.hidden_size // config.num_attention_heads)
