"""A matrix on the card, plain or quantized, and the Triton function that reads a block of any such matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels import rounding
from marc_kernels.quantized import FP8, GROUP, Coding, HostMatrix, Quantized

SCALE_TYPES = {"int4": torch.float16, "mxfp4": torch.bfloat16, "int8": torch.float32, "fp8": torch.float32}
BITS = {"int4": 5, "mxfp4": 4.5, "int8": 9, "fp8": 8.25}
"""What a weight takes with its share of the scales, for the usual groups."""
FP8_BLOCK = 128
"""Inputs that are multiplied in FP8 between two scalings, where a row has several scales."""
PACKED_AT_ONCE = 1 << 24
"""Weights that are on the card unquantized at one time."""


@dataclass(frozen=True)
class Matrix:
    """A gated pair's rows alternate, gate first, so that a block of outputs holds both halves of each."""

    weight: Tensor  # [outputs, inputs] floats or uint8 codes; of two 4-bit codes, the first is the low half
    bias: Tensor | None = None
    gated: bool = False
    coding: Coding | None = None
    scales: Tensor | None = None  # [groups, outputs]
    offsets: Tensor | None = None

    @property
    def inputs(self) -> int:
        return self.weight.shape[1] * (2 if self.coding in ("int4", "mxfp4") else 1)

    @property
    def takes_fp8(self) -> bool:
        """Whether tensor cores can multiply it as it is stored, by FP8 activations."""
        if self.coding != "fp8" or self.scales is None or self.inputs % 16 or len(self.weight) % 16:
            return False
        return len(self.scales) == 1 or self.inputs // len(self.scales) % FP8_BLOCK == 0

    @property
    def source(self) -> tuple[object, ...]:
        """The first argument of `load_weights`, to be passed to a kernel as one."""
        group = self.inputs // (1 if self.scales is None else len(self.scales))
        constants = (self.coding or "plain", len(self.weight), self.inputs, group)
        return self.weight, self.scales, self.offsets, *map(tl.constexpr, constants)

    def dequantized(self, start: int, stop: int) -> Tensor:
        """These outputs' weights in float32, with all of a gate's before its partner's."""
        at = torch.arange(start, stop, device=self.weight.device)
        if self.gated:
            at = at % (len(self.weight) // 2) * 2 + at // (len(self.weight) // 2)
        codes = self.weight[at]
        if self.coding is None or self.scales is None:
            return codes.float()
        if self.coding in ("int4", "mxfp4"):
            codes = torch.stack([codes & 15, codes >> 4], dim=2).flatten(1)
        else:
            codes = codes.view(FP8 if self.coding == "fp8" else torch.int8)
        offsets = None if self.offsets is None else self.offsets[:, at].T.float()
        return Quantized(self.coding, codes, self.scales[:, at].T.float(), offsets).dequantized()


def pack(
    parts: Sequence[HostMatrix],
    bias: Tensor | None,
    device: torch.device,
    dtype: torch.dtype,
    coding: Coding | None,
) -> Matrix:
    """One matrix or a gated pair. Floats are quantized to `coding` on the card, a slice at a time."""
    (outputs, inputs), whole = parts[0].shape, list[Tensor]()
    step = max(PACKED_AT_ONCE // inputs, 1)
    for start in range(0, outputs, step):
        for index, part in enumerate(parts):
            coding_used, *tensors = _stored(part[start : start + step], device, dtype, coding)
            whole = whole or [each.new_empty(outputs * len(parts), each.shape[1]) for each in tensors]
            for target, each in zip(whole, tensors, strict=True):
                target[index :: len(parts)][start : start + step] = each
    bias = None if bias is None else bias.detach().to(device, dtype, copy=True)
    return Matrix(whole[0], bias, len(parts) == 2, coding_used, *(each.T.contiguous() for each in whole[1:]))


def _stored(
    part: HostMatrix, device: torch.device, dtype: torch.dtype, coding: Coding | None
) -> tuple[Coding | None, *tuple[Tensor, ...]]:
    """The coding, then the weights, scales and offsets that it has, each with a row for an output."""
    if isinstance(part, Tensor):
        floats = part.detach().to(device)
        if coding is None:
            return None, floats.to(dtype)
        part = rounding.quantize(floats, coding)
    codes = part.codes.to(device).view(torch.uint8)
    if part.coding in ("int4", "mxfp4"):
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    factors = (each for each in (part.scales, part.offsets) if each is not None)
    tensors = codes, *(each.to(device, SCALE_TYPES[part.coding]) for each in factors)
    return part.coding, *tensors


SUBGROUP = tl.constexpr(GROUP)


@triton.jit
def load_weights(source: tl.tuple, output: tl.tensor, start: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """[outputs, DEPTH]: each `output`'s weights from the input `start` on, and zeros past the last input.

    `start` is a multiple of DEPTH, and DEPTH of 32. Quantized weights come in float32.
    """
    weight, scales, offsets = source[0], source[1], source[2]
    CODING: tl.constexpr = source[3]
    OUTPUTS: tl.constexpr = source[4]
    INPUTS: tl.constexpr = source[5]
    PER_GROUP: tl.constexpr = source[6]
    PER_BYTE: tl.constexpr = 2 if CODING == "int4" or CODING == "mxfp4" else 1
    at = tl.multiple_of(start // PER_BYTE, DEPTH // PER_BYTE) + tl.arange(0, DEPTH // PER_BYTE)[None, :]
    block = _load(
        weight + output[:, None].to(tl.int64) * (INPUTS // PER_BYTE) + at,
        at < INPUTS // PER_BYTE,
        INPUTS % DEPTH,
    )
    if CODING != "plain":
        if PER_BYTE == 2:
            block = tl.interleave(block & 15, block >> 4)
        first = start + tl.arange(0, DEPTH // SUBGROUP)[None, :] * SUBGROUP
        group = (first // PER_GROUP).to(tl.int64) * OUTPUTS + output[:, None]
        block = tl.reshape(_decoded(block, CODING), [output.shape[0], DEPTH // SUBGROUP, SUBGROUP])
        block *= _load(scales + group, first < INPUTS, INPUTS % DEPTH).to(tl.float32)[:, :, None]
        if offsets is not None:
            block += _load(offsets + group, first < INPUTS, INPUTS % DEPTH).to(tl.float32)[:, :, None]
        block = tl.reshape(block, [output.shape[0], DEPTH])
    return block


@triton.jit
def _load(pointer: tl.tensor, inside: tl.tensor, RAGGED: tl.constexpr) -> tl.tensor:
    return tl.load(pointer, inside, 0) if RAGGED else tl.load(pointer)


@triton.jit
def _decoded(code: tl.tensor, CODING: tl.constexpr) -> tl.tensor:
    """A code's bits go into a wider float's, which is quicker than a conversion and works on any card."""
    bits = code.to(tl.int32)
    if CODING == "int4":
        value = (bits | 0x4B000000).to(tl.float32, bitcast=True) - 2.0**23
    elif CODING == "int8":
        value = (bits ^ 0x4B000080).to(tl.float32, bitcast=True) - (2.0**23 + 128)
    elif CODING == "fp8":
        value = ((bits & 128) << 24 | (bits & 127) << 20).to(tl.float32, bitcast=True) * 2.0**120
    else:
        value = ((bits & 8) << 28 | (bits & 7) << 22).to(tl.float32, bitcast=True) * 2.0**126
    return value
