"""A model's shape, read from its config and checked against what the engine runs."""

import json
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from marc_engine.errors import ModelError, first_line
from marc_engine.llm.source import Source
from marc_kernels.ops import Heads

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "smollm3": "SmolLM3ForCausalLM",
}
ROPE_TYPES = ("default", "llama3", "linear", "yarn")  # the others change with a sequence's length


@dataclass(frozen=True)
class ModelConfig:
    layers: int
    width: int
    mlp_width: int
    heads: Heads
    vocabulary: int
    context: int
    norm_eps: float
    qkv_bias: bool
    output_bias: bool
    head_norm: bool
    tied_head: bool
    saved_dtype: torch.dtype | None
    rope_frequencies: tuple[float, ...]
    rope_gain: float
    rotated_layers: tuple[int, ...]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor that a checkpoint must hold, under transformers' names."""
        queries, keys = self.heads.query * self.heads.size, self.heads.kv * self.heads.size
        layer: dict[str, tuple[int, ...]] = {
            "input_layernorm.weight": (self.width,),
            "self_attn.o_proj.weight": (self.width, queries),
            "post_attention_layernorm.weight": (self.width,),
            "mlp.gate_proj.weight": (self.mlp_width, self.width),
            "mlp.up_proj.weight": (self.mlp_width, self.width),
            "mlp.down_proj.weight": (self.width, self.mlp_width),
        }
        for name, outputs in [("q", queries), ("k", keys), ("v", keys)]:
            layer[f"self_attn.{name}_proj.weight"] = (outputs, self.width)
            if self.qkv_bias:
                layer[f"self_attn.{name}_proj.bias"] = (outputs,)
        if self.output_bias:
            layer["self_attn.o_proj.bias"] = (self.width,)
        if self.head_norm:
            layer["self_attn.q_norm.weight"] = layer["self_attn.k_norm.weight"] = (self.heads.size,)
        shapes = {
            f"model.layers.{i}.{name}": size for i in range(self.layers) for name, size in layer.items()
        }
        shapes["model.embed_tokens.weight"] = (self.vocabulary, self.width)
        shapes["model.norm.weight"] = (self.width,)
        if not self.tied_head:
            shapes["lm_head.weight"] = (self.vocabulary, self.width)
        return shapes

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    def kv_bytes_per_token(self, dtype: torch.dtype) -> int:
        return 2 * self.layers * self.heads.kv * self.heads.size * dtype.itemsize

    def rotary(self, positions: int) -> Tensor:
        """[positions, head size]: cosines, then sines."""
        angles = torch.arange(positions, dtype=torch.float32)[:, None] * torch.tensor(self.rope_frequencies)
        return torch.cat([angles.cos(), angles.sin()], dim=1) * self.rope_gain


def read_config(source: Source) -> ModelConfig:
    try:
        saved, _ = PreTrainedConfig.get_config_dict(source.folder)
        _check_architecture(source.name, saved)
        config = AutoConfig.from_pretrained(source.folder)
    except ModelError:
        raise
    except Exception as error:  # transformers' checks raise many types
        raise ModelError(f"cannot read the config of {source.name}: {first_line(error)}") from error
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    _check_features(source, config)
    frequencies, gain = _rope(config, size)
    attention_bias = getattr(config, "attention_bias", False)
    return ModelConfig(
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        mlp_width=config.intermediate_size,
        heads=Heads(config.num_attention_heads, config.num_key_value_heads, size),
        vocabulary=config.vocab_size,
        context=config.max_position_embeddings,
        norm_eps=config.rms_norm_eps,
        qkv_bias=config.model_type == "qwen2" or attention_bias,
        output_bias=config.model_type != "qwen2" and attention_bias,
        head_norm=config.model_type == "qwen3",
        tied_head=config.tie_word_embeddings,
        saved_dtype=config.dtype,
        rope_frequencies=tuple(frequencies.tolist()),
        rope_gain=gain,
        rotated_layers=tuple(getattr(config, "no_rope_layers", [1] * config.num_hidden_layers)),
    )


def read_end_tokens(source: Source) -> frozenset[int]:
    """The tokens at which transformers would stop. Call it once the model's files are here."""
    name = "generation_config.json" if (source.folder / "generation_config.json").exists() else "config.json"
    ids = json.loads((source.folder / name).read_bytes()).get("eos_token_id")
    return frozenset([ids] if isinstance(ids, int) else ids or ())


def _check_architecture(name: str, saved: dict[str, Any]) -> None:
    expected = ARCHITECTURES.get(saved.get("model_type", ""))
    found = (saved.get("architectures") or [expected or saved.get("model_type")])[0]
    if expected is None or found != expected:
        raise ModelError(
            f"{name} has the unsupported architecture {found}: use a Qwen2, Qwen3 or Llama model"
        )


def _check_features(source: Source, config: Any) -> None:
    rope_type = config.rope_parameters["rope_type"]
    rotated = config.rope_parameters.get("partial_rotary_factor", 1)
    unsupported = {
        "quantized weights": getattr(config, "quantization_config", None),
        "sliding-window attention": "sliding_attention" in (getattr(config, "layer_types", None) or ()),
        "biases in its MLP": getattr(config, "mlp_bias", False),
        f"the activation {config.hidden_act}": config.hidden_act != "silu",
        f"{rope_type} RoPE scaling": rope_type not in ROPE_TYPES,
        "RoPE on part of a head": rope_type != "default" and rotated != 1,
        "attention to later tokens": not getattr(config, "is_causal", True),
        "weights under a name of their own": getattr(config, "transformers_weights", None),
        "an adapter that is not merged": any(source.folder.glob("adapter_model.*")),
    }
    for feature, present in unsupported.items():
        if present:
            raise ModelError(f"{source.name} has {feature}, which is unsupported")


def _rope(config: Any, size: int) -> tuple[Tensor, float]:
    rope = config.rope_parameters
    if rope["rope_type"] == "default":
        return 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2, dtype=torch.float32) / size), 1.0
    return ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
