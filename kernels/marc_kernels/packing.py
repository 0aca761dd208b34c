"""The layout of weights for the C++ matmul (see `Matrix` in csrc/ops.h), and the memory that holds them."""

import math
import mmap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from marc_kernels._cpu import PANEL, ROTATION, Machine, group_bytes
from marc_kernels.quantized import HostMatrix, Quantized, as_floats

CHUNK = 1 << 23
"""Weights that are packed in one call, and so the most that are ever converted on the way."""


class PanelLayout(NamedTuple):
    """A `Storage` and a `Grouping` of csrc/ops.h."""

    storage: str
    group: int = PANEL
    offsets: bool = False
    rotated: bool = False
    gain: float = 1.0


AT_LOAD = {
    "int8": PanelLayout("int8", ROTATION, rotated=True, gain=2**-14),
    "int4": PanelLayout("nested", ROTATION, rotated=True, gain=2**-14),
}
"""What floats are quantized to. With this gain, float16 scales serve weights of 1e-5 to 1,000."""


@dataclass(frozen=True)
class Packed:
    panels: Tensor  # [panels, groups, bytes]
    layout: PanelLayout
    bias: Tensor | None = None

    @property
    def native(self) -> tuple[NDArray[Any], PanelLayout]:
        return self.panels.numpy(), self.layout


def as_array(tensor: Tensor) -> NDArray[Any]:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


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
        self._free = self._before = torch.empty(0, dtype=torch.uint8)

    def take(self, *shape: int) -> Tensor:
        size = math.prod(shape)
        if len(self._free) < size:
            self._free = huge_zeros((max(size, self.CHUNK),), torch.uint8)
        self._before, self._free = self._free, self._free[size:]
        return self._before[:size].view(shape)

    def give_back_last(self) -> None:
        self._free = self._before


def by_panel(parts: Sequence[Tensor]) -> Tensor:
    """[panels, PANEL, ...] from a matrix's [outputs, ...], or half a panel each from a gate's and an up's."""
    width = PANEL // len(parts)
    padding = [0, 0] * (parts[0].dim() - 1) + [0, -len(parts[0]) % width]
    return torch.cat([pad(part, padding).unflatten(0, (-1, width)) for part in parts], dim=1)


class Packer:
    """Packs one matrix, or a gate and an up matrix together, from wherever their rows lie."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._arena = machine, Arena()

    def floats(self, parts: Sequence[HostMatrix], layout: PanelLayout) -> Packed:
        """A matrix whose exponents are too scattered for the compact form stays plain."""
        panels = self._room(parts, layout)
        if self._fill(panels, parts, layout):
            return Packed(panels, layout)
        self._arena.give_back_last()
        return self.floats(parts, PanelLayout("bfloat16"))

    def codes(self, parts: Sequence[Quantized]) -> Packed:
        """Keeps a checkpoint's codes as they are, and its scales and offsets in float16."""
        coding, inputs, given = parts[0].coding, parts[0].shape[1], parts[0].scales.shape[1]
        group = math.gcd(inputs // given, ROTATION) if given > 1 else ROTATION
        terms = [_scales_and_offsets(part) for part in parts]
        offsets = any(bool(each[..., 1].any()) for each in terms)
        largest = max(float(each.nan_to_num(0, 0, 0).abs().max()) for each in terms)
        layout = PanelLayout(coding, group, offsets, gain=2.0 ** (math.frexp(largest)[1] - 15))
        panels = self._room(parts, layout)
        self._fill(panels, parts, layout)
        # [panels, given groups, scales then offsets, PANEL]
        halves = by_panel([(each[..., : 1 + offsets] / layout.gain).half() for each in terms]).permute(
            0, 2, 3, 1
        )
        headers = panels.view(torch.float16)[..., : (1 + offsets) * PANEL]
        headers.unflatten(1, (given, -1)).copy_(halves.flatten(2)[:, :, None])
        return Packed(panels, layout)

    def _room(self, parts: Sequence[HostMatrix], layout: PanelLayout) -> Tensor:
        outputs, inputs = parts[0].shape
        panels = -(-outputs * len(parts) // PANEL)
        return self._arena.take(panels, -(-inputs // layout.group), group_bytes(layout))

    def _fill(self, panels: Tensor, parts: Sequence[HostMatrix], layout: PanelLayout) -> bool:
        step, width = max(CHUNK // (PANEL * parts[0].shape[1]), self._machine.threads), PANEL // len(parts)
        dtype = _source_dtype(parts, layout)
        for first in range(0, len(panels), step):
            rows = [_readable(part[first * width : (first + step) * width], dtype) for part in parts]
            if not self._machine.pack(rows, (panels[first : first + step].numpy(), layout)):
                return False
        return True


def _scales_and_offsets(weight: Quantized) -> Tensor:
    """[outputs, groups, 2], as the kernels read the codes: int4's less 8, and MXFP4's values doubled."""
    scales = weight.scales / 2 if weight.coding == "mxfp4" else weight.scales
    offsets = torch.zeros_like(scales) if weight.offsets is None else weight.offsets
    return torch.stack([scales, offsets + 8 * scales if weight.coding == "int4" else offsets], dim=-1)


def all_bfloat16(parts: Sequence[HostMatrix]) -> bool:
    return all(isinstance(part, Tensor) and part.dtype == torch.bfloat16 for part in parts)


def _source_dtype(parts: Sequence[HostMatrix], layout: PanelLayout) -> torch.dtype:
    """What the C++ reads to pack this layout."""
    if layout.rotated:
        return torch.bfloat16 if all_bfloat16(parts) else torch.float32
    floats = {"float32": torch.float32, "bfloat16": torch.bfloat16, "compact": torch.bfloat16}
    return floats.get(layout.storage, torch.uint8)


def _readable(rows: HostMatrix, dtype: torch.dtype) -> NDArray[Any]:
    """Copies only what cannot be read where it lies."""
    if isinstance(rows, Quantized) and dtype == torch.uint8:
        rows = rows.codes.view(dtype)
    values = as_floats(rows).to(dtype).contiguous()
    return as_array(values.clone() if values.data_ptr() % 4 else values)
