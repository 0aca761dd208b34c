"""Small specialists with random weights, and inputs for them."""

from dataclasses import replace

import numpy as np
import torch

from marc_engine.specialists.network import Network
from marc_engine.specialists.shapes import ARCHITECTURES

WORDS = 24


def tiny_shape(modality, **changes):
    sizes = {"layers": 1, "width": 16, "inner": 24, "heads": 1, "head_size": 16, "max_length": 12}
    sizes |= {"session": 8} if modality == "echo" else {"channels": (4, 4, 8, 8)}
    return replace(ARCHITECTURES[modality, "small"], **sizes | changes)


def lively(shape, seed=0):
    """Random weights under which the tokens depend on the input, and no norm is the identity."""
    torch.manual_seed(seed)
    network = Network(shape, WORDS, WORDS * (not shape.views)).eval()
    for name, tensor in network.state_dict().items():
        if name.endswith(("norm.weight", "running_var")):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith(("norm.bias", "running_mean")):
            tensor.normal_(0, 0.2)
        elif "table" not in name and "body" not in name and tensor.ndim > 1:
            tensor *= 2.5
    return network


def random_inputs(shape, count, longest=40):
    rng = np.random.default_rng(count)
    if not shape.views:
        return [rng.integers(1, WORDS, rng.integers(1, longest)).tolist() for _ in range(count)]
    coarse = rng.integers(0, 256, (count, shape.views, 8, 8)) * rng.random((count, 1, 1, 1))
    return list((coarse.repeat(28, 2).repeat(28, 3) * rng.uniform(0.7, 1, (224, 224))).astype(np.uint8))
