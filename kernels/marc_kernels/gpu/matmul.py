"""Matmuls that cuBLAS does not have: with a gate fused in, in FP8, and on quantized weights."""

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from marc_kernels.gpu.matrix import FP8_BLOCK, Matrix, load_weights
from marc_kernels.gpu.rowwise import _one_plus_decay
from marc_kernels.gpu.tiles import Tile, Tiles, row_class
from marc_kernels.mixture import SWIGLU_LIMIT, SWIGLU_SLOPE
from marc_kernels.ops import Activation
from marc_kernels.quantized import FP8

_LARGE = [
    Tile(128, 256, 128, 8, 4),
    Tile(128, 256, 128, 8, 3),
    Tile(128, 128, 128, 8, 4),
    Tile(128, 128, 128, 8, 3),  # the first that fits an RTX 4090 or 5090
    Tile(128, 128, 64, 4, 4),
]
DIRECT_TILES = {
    16: [Tile(16, 32, 512, 2, 4), Tile(16, 64, 256, 4, 4), Tile(64, 128, 128, 4, 4)],
    64: [Tile(64, 32, 256, 4, 6), Tile(64, 128, 128, 4, 4), Tile(64, 64, 128, 4, 4)],
    256: [Tile(64, 128, 128, 4, 6), *_LARGE],
    1024: _LARGE,
    4096: _LARGE,
}
"""By the class of rows. The depth is in bytes."""
_WIDE = [
    Tile(256, 128, 64, 8, 4),
    Tile(128, 128, 32, 4, 4),
    Tile(128, 128, 64, 4, 3),
    Tile(128, 64, 32, 4, 2),
]
DEQUANTIZING_TILES = {
    16: [Tile(16, 32, 256, 2, 3), Tile(16, 64, 128, 4, 4), Tile(16, 16, 256, 1, 3)],
    64: [Tile(64, 64, 128, 4, 3), Tile(64, 32, 128, 4, 3), Tile(64, 64, 64, 4, 3)],
    256: [Tile(128, 64, 64, 4, 4), *_WIDE[1:]],
    1024: _WIDE,
    4096: _WIDE,
}
LIMIT, SLOPE = tl.constexpr(SWIGLU_LIMIT), tl.constexpr(SWIGLU_SLOPE)
BAND = tl.constexpr(16)
"""Tiles of rows that meet all the weights before the next ones start, so that they stay in the cache."""


def matmul(
    tiles: Tiles,
    processors: int,
    x: Tensor,
    weight: Matrix,
    out: Tensor,
    count: Tensor,
    activation: Activation | None,
) -> None:
    """With an `activation`, `weight` is a gated pair."""
    rows, (outputs, inputs) = len(x), (len(weight.weight), weight.inputs)
    kind = f"{inputs} to {outputs}, {weight.coding or 'plain'} weights, {x.dtype} to {out.dtype}"

    def direct(tile: Tile) -> None:
        depth = tile.depth // x.itemsize
        groups = 1 if weight.scales is None else len(weight.scales)
        if groups > 1:  # A second accumulator takes half of the registers.
            tile, depth = tile._replace(columns=min(tile.columns, 128)), min(depth, FP8_BLOCK)
        blocks = (
            (x, tile.rows, depth),
            (weight.weight.view(x.dtype), tile.columns, depth),
            (out, tile.rows, tile.columns // 2),
        )
        programs = min(triton.cdiv(rows, tile.rows) * triton.cdiv(outputs, tile.columns), processors)
        _direct_matmul[(programs,)](
            *(TensorDescriptor.from_tensor(tensor, shape) for tensor, *shape in blocks),
            x if weight.coding else None, x.stride(0), weight.scales, weight.bias, count, outputs, inputs,
            PER_GROUP=inputs // groups if groups > 1 else 0, ACTIVATION=activation,
            ROWS=tile.rows, COLUMNS=tile.columns, DEPTH=depth, num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip

    def dequantizing(tile: Tile) -> None:
        _dequantizing_matmul[triton.cdiv(rows, tile.rows), triton.cdiv(outputs, tile.columns)](
            x, weight.source, weight.bias, out, count, OUTPUTS=outputs, INPUTS=inputs, ACTIVATION=activation,
            ROWS=tile.rows, COLUMNS=tile.columns, DEPTH=tile.depth,
            num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip

    aligned = all(each.stride(0) * each.itemsize % 16 == 0 for each in (x, out))
    if x.dtype == FP8 or (aligned and weight.coding is None and x.itemsize == 2):
        tiles.launch(kind, rows, DIRECT_TILES[row_class(rows)], direct)
    else:
        tiles.launch(kind, rows, DEQUANTIZING_TILES[row_class(rows)], dequantizing)


@triton.jit
def _direct_matmul(
    x: tl.tensor_descriptor, weight: tl.tensor_descriptor, out: tl.tensor_descriptor,
    codes: tl.tensor | None, stride: tl.tensor, scales: tl.tensor | None, bias: tl.tensor | None,
    count: tl.tensor, outputs: tl.tensor, inputs: tl.tensor, PER_GROUP: tl.constexpr,
    ACTIVATION: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Tensor cores read both sides as they are stored. Each program takes tile after tile."""
    rows = tl.load(count)
    high, wide = tl.cdiv(rows, ROWS), tl.cdiv(outputs, COLUMNS)
    for tile in tl.range(tl.program_id(0), high * wide, tl.num_programs(0), flatten=True):
        band = tile // (wide * BAND) * BAND
        # Never 0, since the pipeline may work out a tile past the last one.
        within, height = tile - band * wide, tl.maximum(tl.minimum(high - band, BAND), 1)
        top, left = (band + within % height) * ROWS, within // height * COLUMNS
        sums = tl.zeros([ROWS, COLUMNS], tl.float32)
        for start in range(0, inputs, DEPTH):
            a, b = x.load([top, start]), weight.load([left, start]).T
            if PER_GROUP:
                sums += tl.dot(a, b) * _span(scales + start // PER_GROUP * outputs, left, outputs, COLUMNS)
            else:
                sums = tl.dot(a, b, sums)
        if codes is not None:
            row = top + tl.arange(0, ROWS)
            after = (codes + row.to(tl.int64) * stride + inputs).to(tl.pointer_type(tl.float32))
            sums *= tl.load(after, row < rows, 0.0)[:, None]
            if not PER_GROUP:
                sums *= _span(scales, left, outputs, COLUMNS)
        if bias is not None:
            sums += _span(bias, left, outputs, COLUMNS)
        if ACTIVATION is not None:
            out.store([top, left // 2], gated(sums, ACTIVATION).to(out.dtype))
        else:  # Half at a time, for the sake of shared memory.
            first, second = tl.split(tl.permute(tl.reshape(sums, [ROWS, 2, COLUMNS // 2]), [0, 2, 1]))
            out.store([top, left], first.to(out.dtype))
            out.store([top, left + COLUMNS // 2], second.to(out.dtype))


@triton.jit
def _dequantizing_matmul(
    x: tl.tensor, source: tl.tuple, bias: tl.tensor | None, out: tl.tensor, count: tl.tensor,
    OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """The weights are the left side, which a tensor core can take from registers."""
    top, left, rows = tl.program_id(0) * ROWS, tl.program_id(1) * COLUMNS, tl.load(count)
    if top < rows:
        row = (top + tl.arange(0, ROWS)).to(tl.int64)
        output = left + tl.arange(0, COLUMNS)
        if OUTPUTS % COLUMNS:
            output = tl.minimum(output, OUTPUTS - 1)
        turned = tl.zeros([COLUMNS, ROWS], tl.float32)
        for start in range(0, INPUTS, DEPTH):
            at = start + tl.arange(0, DEPTH)[:, None]
            a = tl.load(x + row[None, :] * INPUTS + at, (row[None, :] < rows) & (at < INPUTS), 0.0)
            turned = tl.dot(load_weights(source, output, start, DEPTH).to(a.dtype), a, turned, "ieee")
        sums = turned.T
        if bias is not None:
            sums += _span(bias, left, OUTPUTS, COLUMNS)
        PAIR: tl.constexpr = 1 if ACTIVATION is None else 2
        if ACTIVATION is not None:
            sums = gated(sums, ACTIVATION)
        column = left // PAIR + tl.arange(0, COLUMNS // PAIR)[None, :]
        inside = (row[:, None] < rows) & (column < OUTPUTS // PAIR)
        tl.store(out + row[:, None] * (OUTPUTS // PAIR) + column, sums.to(out.dtype.element_ty), inside)


@triton.jit
def _span(vector: tl.tensor, left: tl.tensor, outputs: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """A tile's part of a vector that has a value for each output."""
    column = left + tl.arange(0, COLUMNS)
    return tl.load(vector + column, column < outputs, 0.0).to(tl.float32)[None, :]


@triton.jit
def gated(sums: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """The columns of `sums` alternate between gate and up."""
    gate, up = tl.split(tl.reshape(sums, [sums.shape[0], sums.shape[1] // 2, 2]))
    logit = gate
    if ACTIVATION == "gelu":  # In the tanh form, (1 + tanh(u)) / 2 is the logistic function of 2u.
        logit = 1.5957691216 * (gate + 0.044715 * gate * gate * gate)
    elif ACTIVATION == "clamped_swiglu":  # by `where`, which hands on a NaN
        gate = tl.where(gate > LIMIT, LIMIT, gate)
        up = 1 + tl.where(up > LIMIT, LIMIT, tl.where(up < -LIMIT, -LIMIT, up))
        logit = SLOPE * gate
    return gate / _one_plus_decay(logit) * up
