"""Quantizes a float matrix at load, on whichever device holds it."""

import torch
from torch import Tensor

from marc_kernels.quantized import FP8, GROUP, Coding, Quantized

CHUNK = 1 << 22
"""Weights that are worked on at once. They take about 100 MB."""

# Where a group's lowest and highest weights may fall among the codes 0 to 15. Beyond them, they are clipped.
_ENDS = [(low, high) for low in (-0.6, -0.3, 0.0, 0.3) for high in (14.7, 15.0, 15.3, 15.6)]


def quantize(weight: Tensor, coding: Coding) -> Quantized:
    """With a scale for every `GROUP` weights, and for `int4` an offset too. `fp8` has one scale a row."""
    if coding == "fp8":
        scales = weight.abs().amax(1, keepdim=True).float().clamp(min=1e-30) / torch.finfo(FP8).max
        return Quantized(coding, (weight / scales).to(FP8), scales)
    if weight.shape[1] % GROUP:
        raise ValueError(f"{coding} needs a multiple of {GROUP} inputs, and a matrix has {weight.shape[1]}")
    fit = _fit_int4 if coding == "int4" else _fit_int8
    chunks = weight.split(max(CHUNK // weight.shape[1], 1))
    parts = [fit(rows.float().unflatten(1, (-1, GROUP))) for rows in chunks]
    return Quantized(coding, *(torch.cat(each).flatten(1) for each in zip(*parts, strict=True)))


def _fit_int8(groups: Tensor) -> tuple[Tensor, ...]:
    scale = groups.abs().amax(-1, keepdim=True) / 127
    return (groups / scale).nan_to_num_(0).round_().to(torch.int8), scale


def _fit_int4(groups: Tensor) -> tuple[Tensor, ...]:
    """Tries several grids. Each gives codes, and least squares then gives their best scale and offset."""
    lowest, highest = groups.aminmax(dim=-1, keepdim=True)
    span, mean = highest - lowest, groups.mean(-1, keepdim=True)
    unit = ((groups - lowest) / span).nan_to_num_(0)
    centred = unit - unit.mean(-1, keepdim=True)
    best = torch.zeros(3, *span.shape, device=groups.device)
    for low, high in _ENDS:
        codes = (unit * (high - low)).add_(low).round_().clamp_(0, 15)
        mean_code = codes.mean(-1, keepdim=True)
        codes -= mean_code
        covariance = (codes * centred).sum(-1, keepdim=True)
        slope = covariance / codes.square_().sum(-1, keepdim=True)
        explained = slope * covariance  # the more, the less squared error is left
        best = torch.where(explained > best[0], torch.stack([explained, slope, mean_code]), best)
    scale = best[1] * span
    offset = mean - best[2] * scale
    return ((groups - offset) / scale).nan_to_num_(0).round_().clamp_(0, 15).to(torch.uint8), scale, offset
