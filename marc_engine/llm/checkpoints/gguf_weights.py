"""A GGUF model's tensors under transformers' names, with the changes of llama.cpp's converter undone."""

import math
import re
from itertools import product

import torch
from gguf import MODEL_ARCH_NAMES, TensorNameMap, get_tensor_name_map

from marc_engine.errors import ModelError
from marc_engine.llm.checkpoints.gguf_blocks import saved_weight
from marc_engine.llm.checkpoints.gguf_config import ROPE_FACTORS
from marc_engine.llm.checkpoints.gguf_delta_rule import take_delta_rule
from marc_engine.llm.checkpoints.gguf_file import GgufModel, GgufTensor
from marc_engine.llm.checkpoints.saved import SavedWeight
from marc_engine.llm.config import ModelConfig
from marc_engine.llm.families.delta_rule import DeltaRuleSpec
from marc_engine.llm.families.spec import Shapes
from marc_kernels.quantized import as_floats

PAIRED_ROWS = ("llama", "granite", "mistral3", "smollm3")
"""These put the two elements that RoPE turns together side by side, in each head of a query or key."""
OWN_NAMES = {"router.scale": "ffn_gate_inp.scale", "router.per_expert_scale": "ffn_down_exps.scale"}
"""Gemma 4's, which gguf's table lacks."""


def gguf_weights(model: GgufModel, config: ModelConfig, shapes: Shapes) -> dict[str, SavedWeight]:
    """Those of `shapes` that it holds. Any other tensor would have changed the model, and is refused."""
    architecture = model.metadata["general.architecture"]
    number = next(number for number, name in MODEL_ARCH_NAMES.items() if name == architecture)
    names = get_tensor_name_map(number, len(config.layers))
    tensors = _by_expert(model.tensors)
    saved: dict[str, SavedWeight] = {}
    for index, layer in enumerate(config.layers):
        if isinstance(layer.mixer, DeltaRuleSpec):
            saved |= take_delta_rule(tensors, index, layer.mixer)
    # The blocks after the last layer only guess further tokens.
    guessing = tuple(
        f"blk.{index}." for index in range(len(config.layers), model.metadata[f"{architecture}.block_count"])
    )
    unread = {key for key in tensors if key not in ROPE_FACTORS and not key.startswith(guessing)}
    for name in shapes:
        if (tensor := tensors.get(key := _gguf_name(name, names))) is None:
            continue
        unread.discard(key)
        if len(shapes[name]) == 2 and len(tensor.shape) == 1:  # llama-quantize drops an axis of 1
            tensor = tensor.part(0, (1, *tensor.shape))
        weight = saved_weight(tensor)
        if architecture in PAIRED_ROWS and re.search(r"\.attn_[qk]\.", key):
            size = config.attention_layers[int(key.split(".")[1])].heads.size
            weight = weight.changed(lambda rows, size=size: rows[_halves(len(rows), size)])
        elif name.endswith("norm.weight") and (offset := config.scaling.norm_offset):
            weight = weight.changed(lambda scale, offset=offset: as_floats(scale) - offset)
        saved[name] = weight
    if unread:
        raise ModelError(f"{model.paths[0]} has a tensor with no native support: {min(unread)}")
    return saved


def _gguf_name(name: str, names: TensorNameMap) -> str:
    if match := re.fullmatch(r"model\.layers\.(\d+)\.(?:mlp\.)?experts\.(\d+)\.(\w+)_proj\.(\w+)", name):
        layer, expert, matrix, part = match.groups()
        return f"blk.{layer}.ffn_{matrix}_exps.{part}.{expert}"
    if (match := re.fullmatch(r"model\.layers\.(\d+)\.(.+)", name)) and match[2] in OWN_NAMES:
        return f"blk.{match[1]}.{OWN_NAMES[match[2]]}"
    stem, part = name.rsplit(".", 1) if name.endswith((".weight", ".bias")) else (name, "weight")
    return f"{names.get_name(stem)}.{part}"


def _by_expert(tensors: dict[str, GgufTensor]) -> dict[str, GgufTensor]:
    """A tensor that holds all of a layer's experts becomes one for each, with its number after the name."""
    parts = {}
    for key, tensor in tensors.items():
        if len(tensor.shape) < 2 or not key.endswith(("_exps.weight", "_exps.bias")):
            parts[key] = tensor
            continue
        keys = [key.replace("gate_up", half) for half in ("gate", "up")] if "gate_up" in key else [key]
        shape = (tensor.shape[1] // len(keys), *tensor.shape[2:])
        for index, (expert, each) in enumerate(product(range(tensor.shape[0]), keys)):
            parts[f"{each}.{expert}"] = tensor.part(index * math.prod(shape[:-1]), shape)
    return parts


def _halves(rows: int, head_size: int) -> torch.Tensor:
    """The order that puts the first of each pair in the first half of its head."""
    return torch.arange(rows).view(-1, head_size // 2, 2).transpose(1, 2).flatten()
