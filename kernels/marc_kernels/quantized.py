"""A quantized matrix on the host: what checkpoint readers give, and what each back end packs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Coding = Literal["int4", "int8", "fp8", "mxfp4"]

FP8 = torch.float8_e4m3fn

GROUP = 32
"""Weights that share a scale come in multiples of this, along the inputs."""

MXFP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)


@dataclass(frozen=True)
class Quantized:
    """weight = value(code) * scale + offset, with a scale and an offset for each group of a row.

    A code takes one byte here, whatever its bits: `int4` is uint8 from 0 to 15, `int8` is int8, `fp8` is
    float8_e4m3fn, and `mxfp4` is a uint8 index into `MXFP4_VALUES`. A group is a multiple of `GROUP`
    inputs, or the whole row. Only `int4` and `int8` have offsets.
    """

    coding: Coding
    codes: Tensor  # [outputs, inputs]
    scales: Tensor  # [outputs, groups], float32
    offsets: Tensor | None = None  # as `scales`

    @property
    def shape(self) -> torch.Size:
        return self.codes.shape

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, outputs: slice | Tensor) -> "Quantized":
        offsets = None if self.offsets is None else self.offsets[outputs]
        return Quantized(self.coding, self.codes[outputs], self.scales[outputs], offsets)

    def split(self, outputs: int) -> list["Quantized"]:
        return [self[start : start + outputs] for start in range(0, len(self), outputs)]

    def regrouped(self, groups: int) -> "Quantized":
        """The same weights in smaller groups: `groups` to a row, a multiple of what it has."""
        if (times := groups // self.scales.shape[1]) == 1:
            return self
        offsets = None if self.offsets is None else self.offsets.repeat_interleave(times, dim=1)
        return Quantized(self.coding, self.codes, self.scales.repeat_interleave(times, dim=1), offsets)

    def dequantized(self) -> Tensor:
        """The weights in float32."""
        if self.coding == "mxfp4":
            values = torch.tensor(MXFP4_VALUES, device=self.codes.device)[self.codes.int()]
        else:
            values = self.codes.float()
        groups = values.unflatten(1, (self.scales.shape[1], -1)) * self.scales[..., None]
        return (groups if self.offsets is None else groups + self.offsets[..., None]).flatten(1)


HostMatrix = Tensor | Quantized


def as_floats(matrix: HostMatrix) -> Tensor:
    return matrix.dequantized() if isinstance(matrix, Quantized) else matrix


def common_coding(codings: set[Coding | None]) -> Coding | None:
    """The narrowest that holds all of these exactly. None is floats."""
    if codings == {"int4", "int8"}:
        return "int8"
    return next(iter(codings)) if len(codings) == 1 else None


def alike(parts: Sequence[HostMatrix]) -> list[HostMatrix]:
    """The same weights in one coding and one size of group, and with offsets in all parts or in none."""
    coding = common_coding({part.coding if isinstance(part, Quantized) else None for part in parts})
    if coding is None:
        return [as_floats(part) for part in parts]
    quantized = [part for part in parts if isinstance(part, Quantized)]
    groups = math.lcm(*(part.scales.shape[1] for part in quantized))
    has_offsets = any(part.offsets is not None for part in quantized)

    def widened(part: Quantized) -> Quantized:
        codes = part.codes.view(torch.int8) if coding == "int8" else part.codes
        offsets = torch.zeros_like(part.scales) if has_offsets and part.offsets is None else part.offsets
        return Quantized(coding, codes, part.scales, offsets).regrouped(groups)

    return [widened(part) for part in quantized]


def stack(parts: Sequence[HostMatrix]) -> HostMatrix:
    """One matrix with the outputs of all."""
    if len(parts) == 1:
        return parts[0]
    parts = alike(parts)
    if not (quantized := [part for part in parts if isinstance(part, Quantized)]):
        return torch.cat([as_floats(part) for part in parts])
    offsets = [part.offsets for part in quantized if part.offsets is not None]
    return Quantized(
        quantized[0].coding,
        torch.cat([part.codes for part in quantized]),
        torch.cat([part.scales for part in quantized]),
        torch.cat(offsets) if offsets else None,
    )
