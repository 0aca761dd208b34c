"""The layout of weights for the C++ matmul (see `Matrix` in csrc/ops.h), and the memory that holds them."""

import math
import mmap
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn.functional import pad

from marc_kernels._cpu import PANEL


def huge_zeros(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Zeros that take memory only once they are touched, in huge pages where the system has them."""
    memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


class Arena:
    """Keeps tensors one after another, so that small ones share huge pages and a step reads in order."""

    CHUNK = 256 << 20

    def __init__(self) -> None:
        self._free = torch.empty(0, dtype=torch.uint8)

    def copy(self, tensor: Tensor) -> Tensor:
        if len(self._free) < tensor.nbytes:
            self._free = huge_zeros((max(tensor.nbytes, self.CHUNK),), torch.uint8)
        room, self._free = self._free[: tensor.nbytes], self._free[tensor.nbytes :]
        return room.view(tensor.dtype).view(tensor.shape).copy_(tensor)


def padded_to(matrix: Tensor, outputs: int, inputs: int = 1) -> Tensor:
    """Adds zeros until each axis is a multiple of the given size."""
    more_outputs, more_inputs = -matrix.shape[0] % outputs, -matrix.shape[1] % inputs
    return pad(matrix, (0, more_inputs, 0, more_outputs)) if more_outputs or more_inputs else matrix


def interleave_gated(gate: Tensor, up: Tensor) -> Tensor:
    """One matrix whose every panel holds half a panel of `gate` and the same outputs of `up`."""
    halves = [padded_to(matrix, PANEL // 2).unflatten(0, (-1, PANEL // 2)) for matrix in (gate, up)]
    return torch.stack(halves, dim=1).flatten(0, 2)


def float_panels(matrix: Tensor) -> Tensor:
    """[panel, input / depth, PANEL, depth], where `depth` values fill four bytes."""
    words = padded_to(matrix, PANEL, PANEL).contiguous().view(torch.int32)
    return words.unflatten(0, (-1, PANEL)).transpose(1, 2).contiguous().unsqueeze(-1).view(matrix.dtype)


def int8_panels(matrix: Tensor) -> Tensor:
    """[panel, input / PANEL, bytes]: each block's values, then a scale for each of its outputs."""
    parts = []
    for part in padded_to(matrix, PANEL, PANEL).split(64 * PANEL):  # bounds the float32 copy
        blocks = part.float().unflatten(1, (-1, PANEL)).unflatten(0, (-1, PANEL)).transpose(1, 2)
        scales = blocks.abs().amax(dim=-1, keepdim=True) / 127
        values = (blocks / scales).nan_to_num(0).round().to(torch.int8)
        values = values.unflatten(-1, (-1, 4)).transpose(2, 3).flatten(2)
        parts.append(torch.cat([values, scales.flatten(2).contiguous().view(torch.int8)], dim=-1))
    return torch.cat(parts)
