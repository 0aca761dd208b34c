"""A quantized matrix on the host: what checkpoint readers give, and what each back end packs."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Coding = Literal["int4", "int8", "fp8", "mxfp4"]

GROUP = 32
"""Weights that share a scale come in multiples of this, along the inputs."""

MXFP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)


@dataclass(frozen=True)
class Quantized:
    """weight = value(code) * scale + offset, with a scale and an offset for each group of a row.

    A code takes one byte here, whatever its bits: `int4` is uint8 from 0 to 15, `int8` is int8, `fp8` is
    float8_e4m3fn, and `mxfp4` is a uint8 index into `MXFP4_VALUES`.
    """

    coding: Coding
    codes: Tensor  # [outputs, inputs]
    scales: Tensor  # [outputs, groups], float32
    offsets: Tensor | None = None  # as `scales`

    def dequantized(self) -> Tensor:
        """The weights in float32."""
        if self.coding == "mxfp4":
            values = torch.tensor(MXFP4_VALUES, device=self.codes.device)[self.codes.int()]
        else:
            values = self.codes.float()
        groups = values.unflatten(1, (self.scales.shape[1], -1)) * self.scales[..., None]
        return (groups if self.offsets is None else groups + self.offsets[..., None]).flatten(1)
