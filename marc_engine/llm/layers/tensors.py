"""One layer's tensors, in the forms that the kernels take."""

from typing import Any

import torch
from torch import Tensor

from marc_engine.llm.config import ModelConfig
from marc_engine.llm.weights import Weights
from marc_kernels.ops import Kernels
from marc_kernels.quantized import HostMatrix, alike, as_floats, stack


def norm_scale(kernels: Kernels[Any, Any], config: ModelConfig, weight: HostMatrix) -> Tensor:
    return as_floats(weight).to(kernels.device, torch.float32) + config.scaling.norm_offset


class LayerTensors:
    """Tensors are named as in a description: within the layer, and less `.weight` unless a name is full."""

    def __init__(self, kernels: Kernels[Any, Any], config: ModelConfig, weights: Weights, index: int) -> None:
        self.kernels, self.config, self.index, self._weights = kernels, config, index, weights

    def saved(self, full_name: str) -> HostMatrix:
        return self._weights(f"model.layers.{self.index}.{full_name}")

    def floats(self, full_name: str) -> Tensor:
        return as_floats(self.saved(full_name))

    def stacked(self, *names: str, part: str = "weight") -> HostMatrix:
        return stack([self.saved(f"{name}.{part}") for name in names])

    def matrix(self, *names: str, bias: bool = False) -> Any:
        """For `linear`: the named matrices' outputs, one after another."""
        biases = as_floats(self.stacked(*names, part="bias")) if bias else None
        return self.pack(names[0], self.stacked(*names), biases)

    def pack(self, name: str, weight: HostMatrix, bias: Tensor | None) -> Any:
        """For `linear`, from outputs that are or include those of the named matrix."""
        is_sensitive = name in self.config.sensitive(self.index)
        return (self.kernels.pack_sensitive if is_sensitive else self.kernels.pack)(weight, bias)

    def gated(self, names: tuple[str, ...], width: int) -> Any:
        """For `gated_linear`, from two matrices or from one that stacks them."""
        gate, up = alike([half for name in names for half in self.stacked(name).split(width)])
        return self.kernels.pack_gated(gate, up)

    def norm(self, name: str) -> Tensor:
        return norm_scale(self.kernels, self.config, self.stacked(name))
