"""transformers' config for a GGUF model, from its metadata. What a file leaves out is as llama.cpp has it."""

from collections.abc import Callable
from typing import Any, NoReturn

from gguf import dequantize
from transformers import AutoConfig, PreTrainedConfig

from marc_engine.errors import UnsupportedModelError
from marc_engine.llm.checkpoints.gguf_file import FLOATS, GgufModel

Settings = dict[str, Any]
LOCAL, GLOBAL = "sliding_attention", "full_attention"
NO_EFFECT = {"vocab_size", "rope.scaling.finetuned", "rope.scaling.yarn_attn_factor"}
"""llama.cpp works YaRN's attention factor out for itself."""
ROPE_FACTORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")


class _Metadata:
    """The values under the architecture's name. One that nothing reads is refused."""

    def __init__(self, name: str, model: GgufModel) -> None:
        self._name, self.tensors = name, model.tensors
        self.architecture = model.metadata.get("general.architecture")
        prefix = f"{self.architecture}."
        self._values = {
            key.removeprefix(prefix): value for key, value in model.metadata.items() if key.startswith(prefix)
        }
        self._unread = self._values.keys() - NO_EFFECT

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            self.refuse(key, "missing")
        return value

    def get(self, key: str, default: Any = None) -> Any:
        self._unread.discard(key)
        return self._values.get(key, default)

    def require(self, key: str, value: Any) -> None:
        if (found := self.get(key, value)) != value:
            self.refuse(key, found)

    def refuse_unread(self) -> None:
        self.require("attention.causal", True)
        for key in sorted(self._unread):
            if self._values[key]:
                self.refuse(key, self._values[key])

    def refuse(self, key: str, value: Any) -> NoReturn:
        raise UnsupportedModelError(f"{self._name} has a value with no native support: {key} = {value!r:.80}")

    def factors(self, name: str) -> list[float]:
        tensor = self.tensors[name]
        return dequantize(tensor.read(), tensor.type).flatten().tolist()

    @property
    def head_size(self) -> int:
        return self.get("attention.key_length") or self["embedding_length"] // self["attention.head_count"]


def _rope(file: _Metadata) -> Settings:
    rope = {"rope_type": "default", "rope_theta": file.get("rope.freq_base", 10_000.0)}
    if (turned := file.get("rope.dimension_count", file.head_size)) != file.head_size:
        rope["partial_rotary_factor"] = turned / file.head_size
    factor = file.get("rope.scaling.factor", file.get("rope.scale_linear"))
    kind = file.get("rope.scaling.type", "linear" if factor else "none")
    trained = {
        "original_max_position_embeddings": file.get(
            "rope.scaling.original_context_length", file["context_length"]
        )
    }
    names = [name for name in ROPE_FACTORS if name in file.tensors]
    if names and kind in ("none", "longrope"):
        # Llama 3's scaling is saved as a divisor for each frequency, which is what LongRoPE has.
        factors = {"short_factor": file.factors(names[0]), "long_factor": file.factors(names[-1])}
        gain = {"attention_factor": file.get("rope.scaling.attn_factor", 1.0)}
        stretch = file["context_length"] / trained["original_max_position_embeddings"]
        return rope | trained | factors | gain | {"rope_type": "longrope", "factor": stretch}
    if names or kind not in ("none", "linear", "yarn"):
        file.refuse("rope.scaling.type", kind)
    if kind == "yarn":
        options = {
            name: file.get(f"rope.scaling.yarn_{name}") for name in ("beta_fast", "beta_slow", "truncate")
        }
        if multiplier := file.get("rope.scaling.yarn_log_multiplier"):
            options |= {"mscale": 1.0, "mscale_all_dim": multiplier}
        rope |= trained | {name: value for name, value in options.items() if value is not None}
    return rope if kind == "none" else rope | {"rope_type": kind, "factor": factor}


def _windows(file: _Metadata, period: int, local_theta: float) -> Settings:
    """All but one layer in each `period` have the window, and a RoPE with no scaling."""
    window, pattern = (
        file.get("attention.sliding_window"),
        file.get("attention.sliding_window_pattern", period),
    )
    if isinstance(pattern, int):
        pattern = [(layer + 1) % pattern for layer in range(file["block_count"])]
    local = {"rope_type": "default", "rope_theta": file.get("rope.freq_base_swa", local_theta)}
    return {
        "sliding_window": window or None,
        "layer_types": [LOCAL if window and is_local else GLOBAL for is_local in pattern],
        "rope_parameters": {LOCAL: local, GLOBAL: _rope(file)},
    }


def _llama(file: _Metadata) -> Settings:
    return {"model_type": "llama", "attention_bias": any(key.endswith("attn_q.bias") for key in file.tensors)}


def _smollm3(file: _Metadata) -> Settings:
    pattern = file.get("attention.rope_pattern")
    return _llama(file) | {"model_type": "smollm3", "no_rope_layers": pattern and list(map(int, pattern))}


def _granite(file: _Metadata) -> Settings:
    file.require("rope.scaling.finetuned", True)  # For Granite, False means no RoPE.
    return _llama(file) | {
        "model_type": "granite",
        "attention_multiplier": file.get("attention.scale", file.head_size**-0.5),
        "embedding_multiplier": file.get("embedding_scale", 1.0),
        "residual_multiplier": file.get("residual_scale", 1.0),
        "logits_scaling": file["logit_scale"],
    }


def _mistral3(file: _Metadata) -> Settings:
    if not (beta := file.get("attention.temperature_scale")):
        return _llama(file)
    rope = _rope(file) | {"llama_4_scaling_beta": beta}
    return {"model_type": "ministral3", "sliding_window": None, "rope_parameters": rope}


def _phi3(file: _Metadata) -> Settings:
    return {
        "model_type": "phi3",
        "sliding_window": file.get("attention.sliding_window") or None,
        "original_max_position_embeddings": file.get(
            "rope.scaling.original_context_length", file["context_length"]
        ),
    }


def _experts(file: _Metadata) -> Settings:
    return {
        "num_experts": file["expert_count"],
        "num_experts_per_tok": file["expert_used_count"],
        "moe_intermediate_size": file["expert_feed_forward_length"],
    }


def _qwen3_moe(file: _Metadata) -> Settings:
    return _llama(file) | _experts(file) | {"model_type": "qwen3_moe", "norm_topk_prob": True}


def _qwen3_5(file: _Metadata) -> Settings:
    layers, period = (
        file["block_count"] - file.get("nextn_predict_layers", 0),
        file.get("full_attention_interval", 4),
    )
    recurrent = file.get("attention.recurrent_layers", [(layer + 1) % period for layer in range(layers)])
    file.get("rope.dimension_sections")  # for images
    return _llama(file) | {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": layers,
        "layer_types": ["linear_attention" if each else GLOBAL for each in recurrent[:layers]],
        "rope_parameters": {"partial_rotary_factor": 1.0} | _rope(file),
        "linear_conv_kernel_dim": file["ssm.conv_kernel"],
        "linear_num_key_heads": file["ssm.group_count"],
        "linear_num_value_heads": file["ssm.time_step_rank"],
        "linear_key_head_dim": file["ssm.state_size"],
        "linear_value_head_dim": file["ssm.inner_size"] // file["ssm.time_step_rank"],
    }


def _qwen3_5_moe(file: _Metadata) -> Settings:
    shared = {"shared_expert_intermediate_size": file["expert_shared_feed_forward_length"]}
    return _qwen3_5(file) | _experts(file) | shared | {"model_type": "qwen3_5_moe_text"}


def _gpt_oss(file: _Metadata) -> Settings:
    rope = _rope(file)
    return _windows(file, 2, rope["rope_theta"]) | {
        "model_type": "gpt_oss",
        "num_local_experts": file["expert_count"],
        "num_experts_per_tok": file["expert_used_count"],
        "intermediate_size": file["expert_feed_forward_length"],
        "rope_parameters": {"truncate": False} | rope,  # Older files do not say so.
    }


def _gemma3(file: _Metadata) -> Settings:
    # No file holds the scale of attention. Of the published models, only the 27B's is not the head size.
    is_27b = file["block_count"] == 62
    return _windows(file, 6, 10_000.0) | {
        "model_type": "gemma3_text",
        "query_pre_attn_scalar": file["embedding_length"] // file["attention.head_count"]
        if is_27b
        else file.head_size,
        "final_logit_softcapping": file.get("final_logit_softcapping"),
    }


def _gemma4(file: _Metadata) -> Settings:
    settings = _windows(file, 6, 10_000.0)
    first_local, first_global = map(settings["layer_types"].index, (LOCAL, GLOBAL))
    kv_heads = file["attention.head_count_kv"]
    kv_heads = kv_heads if isinstance(kv_heads, list) else [kv_heads] * file["block_count"]
    for key in ("attention.value_length_swa", "rope.dimension_count_swa"):
        file.require(key, file["attention.key_length_swa"])
    if experts := file.get("expert_count"):
        settings |= {
            "enable_moe_block": True,
            "num_experts": experts,
            "top_k_experts": file["expert_used_count"],
        }
        settings["moe_intermediate_size"] = file["expert_feed_forward_length"]
    divisors = file.factors("rope_freqs.weight")  # 1 for a pair that turns, and vast for the others
    share = divisors.count(1.0) / len(divisors)
    rope = {"rope_type": "proportional", "rope_theta": file["rope.freq_base"], "partial_rotary_factor": share}
    return settings | {
        "model_type": "gemma4_text",
        "rope_parameters": settings["rope_parameters"] | {GLOBAL: rope},
        "head_dim": file["attention.key_length_swa"],
        "global_head_dim": file.head_size,
        "num_key_value_heads": kv_heads[first_local],
        "num_global_key_value_heads": kv_heads[first_global],
        "attention_k_eq_v": f"blk.{first_global}.attn_v.weight" not in file.tensors,
        "final_logit_softcapping": file.get("final_logit_softcapping"),
        "hidden_size_per_layer_input": 0,
    }


ARCHITECTURES: dict[str, Callable[[_Metadata], Settings]] = {
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "gpt-oss": _gpt_oss,
    "granite": _granite,
    "llama": _llama,
    "mistral3": _mistral3,
    "olmo2": lambda file: _windows(file, 4, file["rope.freq_base"]) | {"model_type": "olmo3"},
    "phi3": _phi3,
    "qwen2": lambda _: {"model_type": "qwen2"},
    "qwen3": lambda file: _llama(file) | {"model_type": "qwen3"},
    "qwen35": _qwen3_5,
    "qwen35moe": _qwen3_5_moe,
    "qwen3moe": _qwen3_moe,
    "smollm3": _smollm3,
}
"""By llama.cpp's name, the settings beyond those that all have."""


def gguf_config(name: str, model: GgufModel) -> PreTrainedConfig:
    file = _Metadata(name, model)
    if (kind := model.metadata.get("general.type", "model")) != "model":
        file.refuse("general.type", kind)
    if file.architecture not in ARCHITECTURES:
        file.refuse("general.architecture", file.architecture)
    if (embedding := model.tensors.get("token_embd.weight")) is None:
        file.refuse("token_embd.weight", "missing")
    if file["block_count"] > len(model.tensors):
        file.refuse("block_count", file["block_count"])
    file.require("attention.value_length", file.head_size)
    largest = max(
        model.tensors.values(), key=lambda each: each.rows * each.shape[-1] * (each.type.name in FLOATS)
    )
    settings = {
        "num_hidden_layers": file["block_count"],
        "max_position_embeddings": file["context_length"],
        "hidden_size": file["embedding_length"],
        "intermediate_size": file.get("feed_forward_length") or file["expert_feed_forward_length"],
        "num_attention_heads": file["attention.head_count"],
        "num_key_value_heads": file.get("attention.head_count_kv", file["attention.head_count"]),
        "head_dim": file.head_size,
        "rms_norm_eps": file["attention.layer_norm_rms_epsilon"],
        "rope_parameters": _rope(file),
        "vocab_size": embedding.shape[0],
        "tie_word_embeddings": "output.weight" not in model.tensors,
        "dtype": "bfloat16" if largest.type.name == "BF16" else None,
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"]),
    } | ARCHITECTURES[file.architecture](file)
    file.refuse_unread()
    return AutoConfig.for_model(**settings)
