"""A GGUF model's tensors under transformers' names, with the changes of llama.cpp's converter undone."""

from collections.abc import Callable

import torch
from gguf import MODEL_ARCH_NAMES, get_tensor_name_map

from marc_engine.errors import ModelError
from marc_engine.llm.checkpoints.gguf_blocks import saved_weight
from marc_engine.llm.checkpoints.gguf_config import ROPE_FACTORS
from marc_engine.llm.checkpoints.gguf_file import GgufModel
from marc_engine.llm.checkpoints.saved import SavedWeight
from marc_engine.llm.config import ModelConfig
from marc_engine.llm.families.spec import Shapes
from marc_kernels.quantized import HostMatrix, as_floats

PAIRED_ROWS = ("llama", "granite", "mistral3", "smollm3")
"""These put the two elements that RoPE turns together side by side, in each head of a query or key."""


def gguf_weights(model: GgufModel, config: ModelConfig, shapes: Shapes) -> dict[str, SavedWeight]:
    """Those of `shapes` that it holds. Any other tensor would have changed the model, and is refused."""
    architecture = model.metadata["general.architecture"]
    number = next(number for number, name in MODEL_ARCH_NAMES.items() if name == architecture)
    names = get_tensor_name_map(number, len(config.layers))
    saved, unread = {}, model.tensors.keys() - set(ROPE_FACTORS)
    for name in shapes:
        stem, suffix = name.rsplit(".", 1) if name.endswith((".weight", ".bias")) else (name, "weight")
        if (tensor := model.tensors.get(key := f"{names.get_name(stem)}.{suffix}")) is None:
            continue
        unread.discard(key)
        weight = saved_weight(tensor)
        if architecture in PAIRED_ROWS and stem.endswith(("q_proj", "k_proj")):
            size = config.attention_layers[int(key.split(".")[1])].heads.size
            weight = _changed(weight, lambda rows, size=size: rows[_halves(len(rows), size)])
        elif stem.endswith("norm") and (offset := config.scaling.norm_offset):
            weight = _changed(weight, lambda scale, offset=offset: as_floats(scale) - offset)
        saved[name] = weight
    if unread:
        raise ModelError(f"{model.paths[0]} has a tensor with no native support: {min(unread)}")
    return saved


def _changed(weight: SavedWeight, change: Callable[..., HostMatrix]) -> SavedWeight:
    return weight._replace(read=lambda: change(weight.read()))


def _halves(rows: int, head_size: int) -> torch.Tensor:
    """The order that puts the first of each pair in the first half of its head."""
    return torch.arange(rows).view(-1, head_size // 2, 2).transpose(1, 2).flatten()
