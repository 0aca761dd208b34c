"""A PEFT LoRA adapter, merged into one tensor at a time, as a model's weights are read."""

import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from marc_engine.errors import ModelError, first_line
from marc_engine.llm.source import ADAPTER_WEIGHTS, Source

MERGED = ("peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora")
NO_EFFECT = (
    *("base_model_name_or_path", "revision", "task_type", "auto_mapping", "peft_version", "inference_mode"),
    *("lora_dropout", "eva_config", "megatron_core", "qalora_group_size", "runtime_config", "fan_in_fan_out"),
    *(
        "target_modules",
        "exclude_modules",
        "layers_to_transform",
        "layers_pattern",
        "modules_to_save",
        "bias",
    ),
)
"""These bear on training, or on which tensors were saved, which the file itself shows."""
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
"""The other values of `init_lora_weights` change the base model's weights too."""

_PART = re.compile(r"(.+)\.(lora_(?:embedding_)?[AB]|lora_magnitude_vector)(?:\.weight)?")


def _key(name: str) -> str:
    """A tensor's name, the same wherever a checkpoint, a module or peft keeps it."""
    name = re.sub(r"^(base_model\.|model\.|language_model\.)+", "", name)
    # Files saved by transformers 4, as MedGemma's were, have one more level in the vision tower.
    return name.replace(".base_layer.", ".").replace("vision_tower.vision_model.", "vision_tower.")


def read_settings(source: Source) -> dict[str, Any]:
    """Refuses an adapter that is more than a sum with the weights, and names the value that says so."""
    settings = source.adapter_config()
    for name, value in ({"peft_type": None} | settings).items():
        if name == "peft_type":
            is_known = value == "LORA"
        elif name == "init_lora_weights":
            is_known = value in PLAIN_STARTS
        else:
            is_known = not value or name in MERGED or name in NO_EFFECT
        if not is_known:
            raise ModelError(
                f"the adapter {source.name} has {name} = {value!r:.80}, and only plain LoRA, rsLoRA and DoRA "
                "are merged here: save the result of peft's merge_and_unload(), and give that as the model"
            )
    return settings


class Adapter:
    """Its tensors, by the name of the weight that each changes."""

    def __init__(self, source: Source) -> None:
        self._name, self._settings = source.name, read_settings(source)
        self._parts: dict[str, dict[str, Tensor]] = {}
        self._scales: dict[str, float] = {}
        try:
            for name, tensor in load_file(source.folder / ADAPTER_WEIGHTS).items():
                path, part = match.groups() if (match := _PART.fullmatch(name)) else (name, "whole")
                key = _key(f"{path}.weight" if match else path)
                self._parts.setdefault(key, {})[part] = tensor
                if match:
                    self._scales[key] = self._scale(path.removeprefix("base_model.model."))
        except (OSError, SafetensorError, KeyError, TypeError, ArithmeticError, re.error) as error:
            raise ModelError(f"cannot read the adapter {source.name}: {first_line(error)}") from None
        if not self._parts:
            raise ModelError(f"the adapter {source.name} holds no tensors: save it again")

    def changes(self, name: str) -> bool:
        return _key(name) in self._parts

    def require_fit(self, shapes: Mapping[str, tuple[int, ...]], unused: tuple[str, ...] = ()) -> None:
        """Each of its tensors must have a place in `shapes`, or in `unused`, which is not loaded."""
        placed = {_key(name): shape for name, shape in shapes.items()}
        for key in sorted(self._parts.keys() - set(map(_key, unused))):
            if key not in placed:
                self._refuse(f"the model has no {key}")
            if (whole := self._parts[key].get("whole")) is not None and whole.shape != placed[key]:
                self._refuse(f"{key} is {tuple(whole.shape)}, not {placed[key]}")

    def merged(self, name: str, weight: Tensor, transposed: bool = False) -> Tensor:
        """W + scale * B @ A, in float32. `transposed` says that `weight` is [inputs, outputs]."""
        key = _key(name)
        if not weight.is_floating_point() or weight.itemsize < 2:
            self._refuse("its weights are quantized")
        parts = {part: each.float() for part, each in self._parts[key].items()}
        weight = parts.pop("whole") if "whole" in parts else weight.float()
        if not parts:
            return weight
        kind = "lora_embedding_" if "lora_embedding_A" in parts else "lora_"
        transposed = weight.ndim == 2 and (transposed or kind == "lora_embedding_")
        weight = weight.T if transposed else weight
        wanted = {f"{kind}A", f"{kind}B", *["lora_magnitude_vector"] * bool(self._settings.get("use_dora"))}
        if parts.keys() != wanted:
            self._refuse(f"{key} has {', '.join(sorted(parts))}")
        down, up = parts[f"{kind}A"], parts[f"{kind}B"]
        if (found := (len(up), *down.shape[1:])) != weight.shape:
            self._refuse(f"{key} is {found}, not {tuple(weight.shape)}")
        weight = weight + self._scales[key] * (up.flatten(1) @ down.flatten(1)).view(found)
        if (magnitude := parts.get("lora_magnitude_vector")) is not None:  # DoRA sets each row's length
            rows = weight.flatten(1)
            weight = (rows * (magnitude.flatten() / torch.linalg.norm(rows, dim=1))[:, None]).view(found)
        return weight.T.contiguous() if transposed else weight

    def _scale(self, path: str) -> float:
        def setting(name: str, patterns: str) -> float:
            own = (self._settings.get(patterns) or {}).items()
            matching = (value for pattern, value in own if re.fullmatch(rf"(.*\.)?({pattern})", path))
            return next(matching, self._settings[name])

        rank, alpha = setting("r", "rank_pattern"), setting("lora_alpha", "alpha_pattern")
        return alpha / (math.sqrt(rank) if self._settings.get("use_rslora") else rank)

    def _refuse(self, cause: str) -> NoReturn:
        raise ModelError(
            f"the adapter {self._name} does not fit this model: {cause}. Check its base model, or save the "
            "result of peft's merge_and_unload(), and give that as the model"
        )
