"""A model's tensors by name, one at a time, so that loading needs little more than the packed weights."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from marc_engine.errors import ModelError, UnsupportedModelError, first_line
from marc_engine.llm.adapter import Adapter
from marc_engine.llm.config import EMBEDDING, HEAD, ModelConfig
from marc_engine.llm.source import Source
from marc_kernels.quantized import HostMatrix

Weights = Callable[[str], HostMatrix]

TEXT_MODEL = {"language_model.": "", "model.language_model.": "model."}
"""Where a multimodal checkpoint keeps its text model, and the same place in a checkpoint of text alone."""
FLOATS = ("BF16", "F16", "F32", "F64")
LFS_POINTER = b"version https://git-lfs"


class _Saved(NamedTuple):
    file: Path
    key: str
    shape: tuple[int, ...]
    dtype: str


def saved_weights(source: Source, config: ModelConfig) -> tuple[ModelConfig, Weights]:
    """With the config that fits them: as in transformers, a head unlike the embedding is not tied."""
    saved = saved_tensors(source)
    if config.tied_head and HEAD in saved:
        saved.setdefault(EMBEDDING, saved[HEAD])
    for name, shape in config.shapes().items():
        if (found := saved[name].shape if name in saved else "missing") != shape:
            raise ModelError(
                f"the weights of {source.name} do not fit its config: {name} is {found}, not {shape}"
            )
        if saved[name].dtype not in FLOATS:
            raise UnsupportedModelError(
                f"{source.name} has quantized weights ({saved[name].dtype}), which is unsupported"
            )

    def read(name: str) -> Tensor:
        with safe_open(saved[name].file, "pt") as file:  # anew each time, or every page read stays resident
            return file.get_tensor(saved[name].key)

    if config.tied_head and HEAD in saved and not torch.equal(read(HEAD), read(EMBEDDING)):
        return saved_weights(source, replace(config, tied_head=False))
    if source.adapter is None:
        return config, read

    adapter, tied = Adapter(source.adapter), config.tied_head
    shapes = replace(config, tied_head=False).shapes()
    adapter.require_fit(shapes, unused=tuple(saved.keys() - shapes.keys()))

    def merged(name: str) -> Tensor:
        weight = read(EMBEDDING if tied and name == HEAD else name)
        return adapter.merged(name, weight) if adapter.changes(name) else weight

    return replace(config, tied_head=tied and not any(map(adapter.changes, (HEAD, EMBEDDING)))), merged


def text_name(key: str) -> str:
    """A tensor's name as `ModelConfig.shapes` has it."""
    for prefix, plain in TEXT_MODEL.items():
        if key.startswith(prefix):
            return plain + key.removeprefix(prefix)
    return key


def saved_tensors(source: Source, file_name: str | None = None) -> dict[str, _Saved]:
    """Where each tensor is, in the usual files or in the one that the config names."""
    saved = {}
    try:
        paths = [source.folder / file_name] if file_name else source.weight_files()
        if not paths[1:] and not paths[0].exists():
            raise source.refusal(paths[0].name)
        for path in paths:
            with path.open("rb") as start:
                if start.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise ModelError(
                        f"{path} is a Git LFS pointer, not the weights: run `git lfs pull` there"
                    )
            with safe_open(path, "pt") as file:
                for key in file.offset_keys():
                    tensor = file.get_slice(key)
                    saved[text_name(key)] = _Saved(path, key, tuple(tensor.get_shape()), tensor.get_dtype())
    except (OSError, SafetensorError, ValueError, LookupError) as error:
        raise ModelError(
            f"cannot read the safetensors weights of {source.name}: {first_line(error)}"
        ) from None
    return saved


def seeded_weights(config: ModelConfig) -> Weights:
    """Random weights for benchmarks, cut from one block of noise: drawing billions would take minutes."""
    shapes, generator = config.shapes(), torch.Generator().manual_seed(0)
    noise = (torch.randn(4_194_301, generator=generator) * 0.02).bfloat16()  # a prime, so no row repeats

    def make(name: str) -> Tensor:
        if len(shapes[name]) == 1 and not name.endswith("bias"):
            return torch.ones(shapes[name])
        count = torch.Size(shapes[name]).numel()
        shifted = noise.roll(int(torch.randint(len(noise), (), generator=generator)))
        return shifted.repeat(-(-count // len(noise)))[:count].view(shapes[name])

    return make
