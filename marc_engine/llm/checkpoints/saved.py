"""What every reader gives."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from marc_kernels.quantized import GROUP, Coding, HostMatrix
from marc_kernels.rounding import quantize


class SavedWeight(NamedTuple):
    """A tensor that has not been read yet."""

    shape: tuple[int, ...]
    coding: Coding | None
    read: Callable[[], HostMatrix]

    def changed(self, change: Callable[..., HostMatrix]) -> "SavedWeight":
        return self._replace(read=lambda: change(self.read()))


def in_eight_bits(weight: Tensor) -> HostMatrix:
    """For weights that no coding holds exactly. They are rounded as finely as a CPU rounds activations."""
    return weight if weight.shape[1] % GROUP else quantize(weight, "int8")
