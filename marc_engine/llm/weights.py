"""A model's tensors by name, one at a time, so that loading needs little more than the packed weights."""

from collections.abc import Callable

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from marc_engine.errors import ModelError, first_line
from marc_engine.llm.config import ModelConfig
from marc_engine.llm.source import Source

Weights = Callable[[str], Tensor]


def saved_weights(source: Source, config: ModelConfig) -> Weights:
    files, shapes = {}, {}
    try:
        for path in source.weight_files():
            with safe_open(path, "pt") as file:
                for name in file.offset_keys():
                    files[name], shapes[name] = path, tuple(file.get_slice(name).get_shape())
    except (OSError, SafetensorError, ValueError, KeyError) as error:
        raise ModelError(
            f"cannot read the safetensors weights of {source.name}: {first_line(error)}"
        ) from None
    for name, shape in config.shapes().items():
        if shapes.get(name) != shape:
            found = shapes.get(name, "missing")
            raise ModelError(
                f"the weights of {source.name} do not fit its config: {name} is {found}, not {shape}"
            )

    def read(name: str) -> Tensor:
        with safe_open(files[name], "pt") as file:  # anew each time, or every page read stays resident
            return file.get_tensor(name)

    return read


def seeded_weights(config: ModelConfig) -> Weights:
    """Random weights for benchmarks, cut from one block of noise: drawing billions would take minutes."""
    shapes, generator = config.shapes(), torch.Generator().manual_seed(0)
    noise = (torch.randn(4_194_301, generator=generator) * 0.02).bfloat16()  # a prime, so no row repeats

    def make(name: str) -> Tensor:
        if name.endswith("norm.weight"):
            return torch.ones(shapes[name])
        count = torch.Size(shapes[name]).numel()
        shifted = noise.roll(int(torch.randint(len(noise), (), generator=generator)))
        return shifted.repeat(-(-count // len(noise)))[:count].view(shapes[name])

    return make
