"""A mixture of experts: routing, two grouped matmuls and a sum, on grids that the routing does not change.

Routing lists each expert's pairs. Their order in a list is left to chance and changes no result, since a
pair is a row of its own in both matmuls, and a row sums its pairs from the best expert down.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.gpu.matmul import gated
from marc_kernels.gpu.matrix import load_weights
from marc_kernels.gpu.rowwise import BLOCK, _one_plus_decay
from marc_kernels.mixture import HostExpert, PackedExperts, Routes
from marc_kernels.quantized import HostMatrix, stack


class ExpertTile(NamedTuple):
    rows: int
    columns: int
    """Of the matrix: a gated tile has half as many outputs."""
    depth: int
    warps: int
    stages: int


TILES = {
    8: ExpertTile(16, 64, 128, 4, 4),
    24: ExpertTile(32, 128, 64, 4, 4),
    96: ExpertTile(64, 128, 64, 4, 3),
    2**31: ExpertTile(128, 128, 64, 8, 3),
}
"""Up to each mean count of rows for an expert."""


def stack_experts(experts: Iterable[HostExpert]) -> list[tuple[HostMatrix, Tensor | None]]:
    """A matrix and a bias for every gate and up, whose outputs alternate, and another for every down."""
    gate_up, down, gate_up_bias, down_bias = [], [], [], []
    for expert in experts:
        alternating = torch.arange(2 * len(expert.gate)).view(2, -1).T.flatten()
        gate_up.append(stack([expert.gate, expert.up])[alternating])
        down.append(expert.down)
        if expert.gate_up_bias is not None and expert.down_bias is not None:
            gate_up_bias.append(expert.gate_up_bias[alternating])
            down_bias.append(expert.down_bias)
    parts = (gate_up, gate_up_bias), (down, down_bias)
    return [(stack(matrices), torch.cat(biases) if biases else None) for matrices, biases in parts]


def unstack_expert(weights: PackedExperts, width: int, number: int) -> HostExpert:
    """One expert of a model of this width, as float32 on the device."""

    def part(matrix: Any, outputs: int) -> tuple[Tensor, Tensor | None]:
        start, end = number * outputs, (number + 1) * outputs
        return matrix.dequantized(start, end), None if matrix.bias is None else matrix.bias[start:end]

    (gate_up, bias), (down, down_bias) = (
        part(weights.gate_up, 2 * weights.mixture.width),
        part(weights.down, width),
    )
    bias = None if bias is None else torch.cat([bias[::2], bias[1::2]])
    return HostExpert(gate_up[::2], gate_up[1::2], down, bias, down_bias)


def run_experts(
    x: Tensor,
    scores: Tensor,
    weights: PackedExperts,
    routes: Routes,
    out: Tensor,
    count: Tensor,
    shared: Tensor | None,
) -> None:
    mixture, (rows, width), pairs = weights.mixture, x.shape, len(x) * weights.mixture.chosen
    sizes = {"EXPERTS": mixture.experts, "SPAN": triton.next_power_of_2(mixture.experts)}
    lists = routes.counts, routes.pairs, routes.pairs.stride(0)
    tile = next(tile for most, tile in TILES.items() if pairs <= most * mixture.experts)
    # Each expert that has a row may end in a short tile.
    most_tiles = pairs // tile.rows + min(pairs, mixture.experts)

    def multiply(inputs: Tensor, matrix: Any, outputs: Tensor, activation: str | None) -> None:
        columns = outputs.shape[-1] * (2 if activation else 1)
        _multiply_by_expert[(most_tiles * triton.cdiv(columns, tile.columns),)](
            inputs, matrix.source, matrix.bias, outputs, *lists, **sizes,
            PAIRS_TO_INPUT=mixture.chosen if activation else 1, ACTIVATION=activation,
            INPUTS=inputs.shape[-1], COLUMNS=columns,
            TILE_ROWS=tile.rows, TILE_COLUMNS=tile.columns, DEPTH=tile.depth * 2 // x.itemsize,
            num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip

    routes.counts.zero_()
    _route[(rows,)](
        scores, weights.gains, routes.weights, count, *lists, **sizes, SCORES=scores.shape[1],
        CHOSEN=mixture.chosen, NORMALIZED=mixture.normalized, num_warps=1,
    )  # fmt: skip
    multiply(x, weights.gate_up, routes.hidden, mixture.activation)
    multiply(routes.hidden, weights.down, routes.results, None)
    _sum_experts[rows, triton.cdiv(width, BLOCK)](
        routes.results, routes.weights, shared, scores, out, count,
        EXPERTS=mixture.experts, SCORES=scores.shape[1], CHOSEN=mixture.chosen, WIDTH=width, BLOCK=BLOCK,
    )  # fmt: skip


@triton.jit
def _route(
    scores: tl.tensor, gains: tl.tensor, weights: tl.tensor, count: tl.tensor,
    counts: tl.tensor, pairs: tl.tensor, list_stride: tl.tensor, EXPERTS: tl.constexpr, SPAN: tl.constexpr,
    SCORES: tl.constexpr, CHOSEN: tl.constexpr, NORMALIZED: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0)
    if row < tl.load(count):
        expert = tl.arange(0, SPAN)
        score = tl.load(scores + row * SCORES + expert, expert < EXPERTS, float("-inf"))
        # A NaN ranks first, so that the row still has its experts, and it spoils their weights.
        ranked = tl.where(score == score, score, float("inf"))
        rank = tl.full((SPAN,), CHOSEN, tl.int32)
        for place in tl.static_range(CHOSEN):
            free = rank == CHOSEN
            best = tl.max(tl.where(free, ranked, float("-inf")))
            rank = tl.where(expert == tl.min(tl.where(free & (ranked == best), expert, SPAN)), place, rank)
        chosen = rank < CHOSEN
        weight = tl.exp(score - tl.max(ranked))
        weight /= tl.sum(tl.where(chosen, weight, 0.0) if NORMALIZED else weight)
        if gains is not None:
            weight *= tl.load(gains + expert, chosen, 0.0)
        pair = row * CHOSEN + rank
        tl.store(weights + pair, weight, chosen)
        listed = tl.atomic_add(counts + expert, 1, chosen, sem="relaxed")
        tl.store(pairs + expert * list_stride + listed, pair, chosen)


@triton.jit
def _multiply_by_expert(
    x: tl.tensor, source: tl.tuple, bias: tl.tensor, out: tl.tensor,
    counts: tl.tensor, pairs: tl.tensor, list_stride: tl.tensor, EXPERTS: tl.constexpr, SPAN: tl.constexpr,
    PAIRS_TO_INPUT: tl.constexpr, ACTIVATION: tl.constexpr, INPUTS: tl.constexpr, COLUMNS: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Programs go expert by expert, so that an expert's later tiles find its weights in the cache."""
    across: tl.constexpr = (COLUMNS + TILE_COLUMNS - 1) // TILE_COLUMNS
    tile, column_tile = tl.program_id(0) // across, tl.program_id(0) % across
    every = tl.arange(0, SPAN)
    tiles = (tl.load(counts + every, every < EXPERTS, 0) + TILE_ROWS - 1) // TILE_ROWS
    before = tl.cumsum(tiles, 0) <= tile
    expert = tl.sum(before.to(tl.int32))
    if expert < EXPERTS:
        listed = (tile - tl.sum(tl.where(before, tiles, 0))) * TILE_ROWS + tl.arange(0, TILE_ROWS)
        live = listed < tl.load(counts + expert)
        pair = tl.load(pairs + expert * list_stride + listed, live, 0).to(tl.int64)
        column = column_tile * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
        line = expert.to(tl.int64) * COLUMNS + tl.minimum(column, COLUMNS - 1)
        k = tl.arange(0, DEPTH)
        left = x + (pair // PAIRS_TO_INPUT)[:, None] * INPUTS + k[None, :]
        sums = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
        for start in range(0, INPUTS, DEPTH):
            inside = (k < INPUTS - start) | (INPUTS % DEPTH == 0)
            a = tl.load(left + start, live[:, None] & inside[None, :], 0.0)
            sums = tl.dot(a, load_weights(source, line, start, DEPTH).to(a.dtype).T, sums, "ieee")
        if bias is not None:
            sums += tl.load(bias + line).to(tl.float32)[None, :]
        if ACTIVATION is None:
            _store_pairs(out, sums, pair, live, column_tile, COLUMNS)
        else:
            _store_pairs(out, gated(sums, ACTIVATION), pair, live, column_tile, COLUMNS // 2)


@triton.jit
def _store_pairs(
    out: tl.tensor, values: tl.tensor, pair: tl.tensor, live: tl.tensor, column_tile: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    column = (column_tile * values.shape[1] + tl.arange(0, values.shape[1]))[None, :]
    tl.store(
        out + pair[:, None] * WIDTH + column,
        values.to(out.dtype.element_ty),
        live[:, None] & (column < WIDTH),
    )


@triton.jit
def _sum_experts(
    results: tl.tensor, weights: tl.tensor, shared: tl.tensor, scores: tl.tensor, out: tl.tensor,
    count: tl.tensor, EXPERTS: tl.constexpr, SCORES: tl.constexpr, CHOSEN: tl.constexpr,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        total = tl.zeros((BLOCK,), tl.float32)
        for rank in tl.static_range(CHOSEN):
            pair = row * CHOSEN + rank
            total += tl.load(weights + pair) * tl.load(results + pair * WIDTH + column, column < WIDTH, 0.0)
        if shared is not None:
            result = tl.load(shared + row * WIDTH + column, column < WIDTH, 0.0)
            total += result.to(tl.float32) / _one_plus_decay(tl.load(scores + row * SCORES + EXPERTS))
        tl.store(out + row * WIDTH + column, total.to(out.dtype.element_ty), column < WIDTH)
