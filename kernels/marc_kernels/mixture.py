"""What the `experts` operation takes: a mixture's description, its weights and its working memory."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from marc_kernels.quantized import HostMatrix

MAX_EXPERTS = 1024

SWIGLU_LIMIT, SWIGLU_SLOPE = 7.0, 1.702


@dataclass(frozen=True)
class Mixture:
    """A layer's experts. Each is a gated MLP, whose hidden layer has `width` values."""

    experts: int
    chosen: int
    """How many a row goes through."""
    width: int
    activation: Literal["silu", "gelu", "clamped_swiglu"]
    """`clamped_swiglu` is gate * sigmoid(slope * gate) * (up + 1), with gate and |up| cut at the limit."""
    normalized: bool = True
    """Whether the softmax is over the chosen experts alone."""

    @property
    def score_columns(self) -> int:
        """One for each expert and one for a shared expert, padded, since odd widths slow a GPU's matmul."""
        return self.experts // 8 * 8 + 8

    def row_bytes(self, width: int) -> int:
        """What a row takes in `Routes`, with 16-bit activations, in a model of this width."""
        return 4 * (self.score_columns + self.experts + self.chosen) + 2 * self.chosen * (self.width + width)


@dataclass(frozen=True)
class HostExpert:
    """`gate` and `up` are `quantized.alike`. All of a layer's experts have biases, or none has."""

    gate: HostMatrix
    up: HostMatrix
    down: HostMatrix
    gate_up_bias: Tensor | None = None  # the gate's, then up's
    down_bias: Tensor | None = None


@dataclass(frozen=True)
class PackedExperts:
    """The matrices are in the back end's own form."""

    mixture: Mixture
    gate_up: Any
    down: Any
    gains: Tensor | None  # [experts], float32


class Routes:
    """Working memory for up to `rows` rows. Pair p is row p // chosen, with its expert of rank p % chosen."""

    def __init__(
        self, mixture: Mixture, width: int, rows: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        self.scores = zeros(torch.float32, rows, mixture.score_columns)
        self.weights = zeros(torch.float32, rows, mixture.chosen)
        self.counts = zeros(torch.int32, mixture.experts)
        self.pairs = zeros(torch.int32, mixture.experts, rows)  # each expert's, up to its count
        self.hidden = zeros(dtype, rows, mixture.chosen, mixture.width)
        self.results = zeros(dtype, rows, mixture.chosen, width)
