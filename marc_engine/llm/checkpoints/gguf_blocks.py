"""A GGUF tensor as floats or a `Quantized`. A block holds its scales, and then its codes."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES, dequantize
from gguf.quants import Q4_K
from numpy.typing import NDArray
from torch import Tensor

from marc_engine.errors import ModelError
from marc_engine.llm.checkpoints.gguf_file import GgufTensor
from marc_engine.llm.checkpoints.saved import SavedWeight
from marc_kernels.quantized import Coding, HostMatrix, Quantized
from marc_kernels.rounding import quantize

Blocks = NDArray[np.uint8]
Decoded = tuple[NDArray[np.generic], ...]
"""Codes, scales and perhaps offsets."""

FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
CHUNK = 1 << 19
"""Weights that are decoded at once, few enough to stay in the processor's cache."""


def _half(blocks: Blocks, start: int) -> NDArray[np.float32]:
    return blocks[:, start : start + 2].view(np.float16).astype(np.float32)


def _nibbles(packed: Blocks, run: int) -> Blocks:
    """Each `run` bytes hold that many codes in their low halves, and the next in their high halves."""
    words = np.ascontiguousarray(packed).view(np.uint64).reshape(-1, run // 8)
    mask = np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.concatenate([words & mask, (words >> 4) & mask], axis=1).view(np.uint8).reshape(len(packed), -1)


def _five_bits(packed: Blocks) -> NDArray[np.int8]:
    fifth = np.unpackbits(packed[:, :4], axis=1, bitorder="little")
    return (_nibbles(packed[:, 4:], 16) | fifth * 16).view(np.int8)


def _k_scales(blocks: Blocks) -> Decoded:
    scales, lowest = Q4_K.get_scale_min(blocks[:, 4:16])
    return _half(blocks, 0) * scales, -_half(blocks, 2) * lowest


def _q5_k(blocks: Blocks) -> Decoded:
    fifth = (blocks[:, None, 16:48] >> np.arange(8, dtype=np.uint8)[:, None]) & 1
    return (_nibbles(blocks[:, 48:], 32) | fifth.reshape(-1, 256) * 16).view(np.int8), *_k_scales(blocks)


EXACT: dict[str, tuple[Coding, Callable[[Blocks], Decoded]]] = {
    "Q4_0": ("int4", lambda b: (_nibbles(b[:, 2:], 16), _half(b, 0), -8 * _half(b, 0))),
    "Q4_1": ("int4", lambda b: (_nibbles(b[:, 4:], 16), _half(b, 0), _half(b, 2))),
    "Q4_K": ("int4", lambda b: (_nibbles(b[:, 16:], 32), *_k_scales(b))),
    "Q5_0": ("int8", lambda b: (_five_bits(b[:, 2:]) - 16, _half(b, 0))),
    "Q5_1": ("int8", lambda b: (_five_bits(b[:, 4:]), _half(b, 0), _half(b, 2))),
    "Q5_K": ("int8", _q5_k),
    "Q8_0": ("int8", lambda b: (b[:, 2:].view(np.int8), _half(b, 0))),
    "MXFP4": (
        "mxfp4",
        lambda b: (_nibbles(b[:, 1:], 16), np.ldexp(np.float32(1), b[:, :1].astype(np.int32) - 127)),
    ),
}
"""The other types have a scale for every 16 weights, or a table of values. They are rounded to `int8`."""


def saved_weight(tensor: GgufTensor) -> SavedWeight:
    name = tensor.type.name
    if name in FLOATS:
        return SavedWeight(
            tensor.shape, None, lambda: torch.from_numpy(tensor.read()).view(FLOATS[name]).view(tensor.shape)
        )
    if len(tensor.shape) != 2 or GGML_QUANT_SIZES[tensor.type][0] == 1:
        raise ModelError(
            f"{tensor.path} has a tensor of shape {tensor.shape} in {name}, which is unsupported"
        )
    coding = EXACT[name][0] if name in EXACT else "int8"
    return SavedWeight(tensor.shape, coding, partial(_read, tensor, coding))


def _read(tensor: GgufTensor, coding: Coding) -> HostMatrix:
    outputs, inputs = tensor.shape
    step, whole = max(CHUNK // inputs, 1), list[Tensor]()
    for start in range(0, outputs, step):
        parts = _decoded(tensor.part(start, (min(step, outputs - start), inputs)))
        whole = whole or [part.new_empty(outputs, part.shape[1]) for part in parts]
        for target, part in zip(whole, parts, strict=True):
            target[start : start + step] = part
    if not all(each.isfinite().all() for each in whole[1:]):
        raise ModelError(f"{tensor.path} is damaged: it has a scale that is not a finite number")
    return Quantized(coding, *whole)


@np.errstate(all="ignore")
def _decoded(tensor: GgufTensor) -> list[Tensor]:
    if tensor.type.name in EXACT:
        parts = EXACT[tensor.type.name][1](tensor.read().reshape(-1, GGML_QUANT_SIZES[tensor.type][1]))
        return [torch.from_numpy(part.reshape(tensor.rows, -1)) for part in parts]
    try:
        rounded = quantize(torch.from_numpy(dequantize(tensor.read(), tensor.type)), "int8")
    except NotImplementedError:
        raise ModelError(f"{tensor.path} has weights in {tensor.type.name}, which is unsupported") from None
    return [rounded.codes, rounded.scales]
