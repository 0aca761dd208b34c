"""A mixture of experts: routing, two grouped matmuls and a sum, on grids that the routing does not change.

Routing lists each expert's pairs. Their order in a list is left to chance and changes no result, since a
pair is a row of its own in both matmuls, and a row sums its pairs from the best expert down.
"""

from collections.abc import Iterable

import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.gpu.matmul import gated
from marc_kernels.gpu.matrix import Matrix, load_weights
from marc_kernels.gpu.rowwise import _one_plus_decay
from marc_kernels.gpu.tiles import Tile, Tiles, row_class
from marc_kernels.mixture import HostExpert, PackedExperts, Routes
from marc_kernels.quantized import HostMatrix, stack

ROWS, BLOCK = 8, 256
"""The rows of a program that routes or sums, and the columns of one that sums."""
EXPERT_TILES = {
    4: [Tile(16, 64, 128, 4, 4), Tile(16, 128, 64, 4, 4), Tile(16, 32, 256, 2, 3)],
    16: [Tile(32, 64, 128, 4, 4), Tile(32, 128, 64, 4, 4), Tile(32, 64, 64, 4, 3)],
    64: [Tile(64, 128, 64, 4, 3), Tile(128, 128, 64, 8, 3), Tile(64, 64, 64, 4, 3)],
    2**31: [
        Tile(128, 128, 64, 8, 3),
        Tile(128, 128, 64, 4, 3),
        Tile(128, 256, 64, 8, 4),
        Tile(128, 64, 32, 4, 2),
    ],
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

    def part(matrix: Matrix, outputs: int) -> tuple[Tensor, Tensor | None]:
        start, end = number * outputs, (number + 1) * outputs
        return matrix.dequantized(start, end), None if matrix.bias is None else matrix.bias[start:end]

    (gate_up, bias), (down, down_bias) = (
        part(weights.gate_up, 2 * weights.mixture.width),
        part(weights.down, width),
    )
    bias = None if bias is None else torch.cat([bias[::2], bias[1::2]])
    return HostExpert(gate_up[::2], gate_up[1::2], down, bias, down_bias)


def run_experts(
    tiles: Tiles,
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
    mean = row_class(rows) * mixture.chosen / mixture.experts
    offered = next(each for most, each in EXPERT_TILES.items() if mean <= most)

    def multiply(inputs: Tensor, matrix: Matrix, outputs: Tensor, activation: str | None) -> None:
        columns = len(matrix.weight) // mixture.experts

        def launch(tile: Tile) -> None:
            high = pairs // tile.rows + min(pairs, mixture.experts)  # each expert may end in a short tile
            _multiply_by_expert[(high * triton.cdiv(columns, tile.columns),)](
                inputs, matrix.source, matrix.bias, outputs, *lists, **sizes, ACTIVATION=activation,
                PAIRS_TO_INPUT=mixture.chosen if activation else 1, INPUTS=matrix.inputs, OUTPUTS=columns,
                ROWS=tile.rows, COLUMNS=tile.columns, DEPTH=tile.depth,
                num_warps=tile.warps, num_stages=tile.stages,
            )  # fmt: skip

        kind = f"{matrix.inputs} to {columns}, {matrix.coding or 'plain'} weights, {x.dtype}"
        tiles.launch(f"{mixture.chosen} of {mixture.experts} experts, {kind}", rows, offered, launch)

    routes.counts.zero_()
    _route[(triton.cdiv(rows, ROWS),)](
        scores, weights.gains, routes.weights, count, *lists, **sizes, SCORES=scores.shape[1],
        CHOSEN=mixture.chosen, NORMALIZED=mixture.normalized, ROWS=ROWS, num_warps=ROWS,
    )  # fmt: skip
    multiply(x, weights.gate_up, routes.hidden, mixture.activation)
    multiply(routes.hidden, weights.down, routes.results, None)
    _sum_experts[triton.cdiv(rows, ROWS), triton.cdiv(width, BLOCK)](
        routes.results, routes.weights, shared, scores, out, count, EXPERTS=mixture.experts,
        SCORES=scores.shape[1], CHOSEN=mixture.chosen, WIDTH=width, ROWS=ROWS, BLOCK=BLOCK,
    )  # fmt: skip


@triton.jit
def _route(
    scores: tl.tensor, gains: tl.tensor, weights: tl.tensor, count: tl.tensor,
    counts: tl.tensor, pairs: tl.tensor, list_stride: tl.tensor, EXPERTS: tl.constexpr, SPAN: tl.constexpr,
    SCORES: tl.constexpr, CHOSEN: tl.constexpr, NORMALIZED: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row, expert = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, SPAN)[None, :]
    live = row < tl.load(count)
    score = tl.load(scores + row * SCORES + expert, live & (expert < EXPERTS), 0.0)
    score = tl.where(expert < EXPERTS, score, float("-inf"))
    # A NaN ranks first, so that the row still has its experts, and it spoils their weights.
    ranked = tl.where(score == score, score, float("inf"))
    rank = tl.full((ROWS, SPAN), CHOSEN, tl.int32)
    for place in tl.static_range(CHOSEN):
        free = rank == CHOSEN
        best = tl.max(tl.where(free, ranked, float("-inf")), 1, keep_dims=True)
        first = tl.min(tl.where(free & (ranked == best), expert, SPAN), 1, keep_dims=True)
        rank = tl.where(expert == first, place, rank)
    weight = tl.exp(score - tl.max(ranked, 1, keep_dims=True))
    weight /= tl.sum(tl.where(rank < CHOSEN, weight, 0.0) if NORMALIZED else weight, 1, keep_dims=True)
    if gains is not None:
        weight *= tl.load(gains + expert, expert < EXPERTS, 0.0)
    pair, chosen = row * CHOSEN + rank, live & (rank < CHOSEN)
    tl.store(weights + pair, weight, chosen)
    listed = tl.atomic_add(counts + tl.broadcast_to(expert, (ROWS, SPAN)), 1, chosen, sem="relaxed")
    tl.store(pairs + expert * list_stride + listed, pair, chosen)


@triton.jit
def _multiply_by_expert(
    x: tl.tensor, source: tl.tuple, bias: tl.tensor, out: tl.tensor,
    counts: tl.tensor, pairs: tl.tensor, list_stride: tl.tensor, EXPERTS: tl.constexpr, SPAN: tl.constexpr,
    ACTIVATION: tl.constexpr, PAIRS_TO_INPUT: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Programs go expert by expert, so that an expert's later tiles find its weights in the cache.

    The weights are the left side, which a tensor core can take from registers, and which it needs tall.
    """
    wide: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    tile, left = tl.program_id(0) // wide, tl.program_id(0) % wide * COLUMNS
    every = tl.arange(0, SPAN)
    tiles = (tl.load(counts + every, every < EXPERTS, 0) + ROWS - 1) // ROWS
    before = tl.cumsum(tiles, 0) <= tile
    expert = tl.sum(before.to(tl.int32))
    if expert < EXPERTS:
        listed = (tile - tl.sum(tl.where(before, tiles, 0))) * ROWS + tl.arange(0, ROWS)
        live = listed < tl.load(counts + expert)
        pair = tl.load(pairs + expert * list_stride + listed, live, 0).to(tl.int64)
        output = left + tl.arange(0, COLUMNS)
        if OUTPUTS % COLUMNS:
            output = tl.minimum(output, OUTPUTS - 1)
        output += expert * OUTPUTS
        rows = x + (pair // PAIRS_TO_INPUT)[None, :] * INPUTS
        turned = tl.zeros((COLUMNS, ROWS), tl.float32)
        for start in range(0, INPUTS, DEPTH):
            at = start + tl.arange(0, DEPTH)[:, None]
            a = tl.load(rows + at, live[None, :] & (at < INPUTS), 0.0)
            turned = tl.dot(load_weights(source, output, start, DEPTH).to(a.dtype), a, turned, "ieee")
        sums = turned.T
        if bias is not None:
            sums += tl.load(bias + output).to(tl.float32)[None, :]
        HALVES: tl.constexpr = 1 if ACTIVATION is None else 2
        if ACTIVATION is not None:
            sums = gated(sums, ACTIVATION)
        column = left // HALVES + tl.arange(0, COLUMNS // HALVES)[None, :]
        inside = live[:, None] & (column < OUTPUTS // HALVES)
        tl.store(out + pair[:, None] * (OUTPUTS // HALVES) + column, sums.to(out.dtype.element_ty), inside)


@triton.jit
def _sum_experts(
    results: tl.tensor, weights: tl.tensor, shared: tl.tensor, scores: tl.tensor, out: tl.tensor,
    count: tl.tensor, EXPERTS: tl.constexpr, SCORES: tl.constexpr, CHOSEN: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    column, live = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :], row < tl.load(count)
    inside, total = live & (column < WIDTH), tl.zeros((ROWS, BLOCK), tl.float32)
    for rank in tl.static_range(CHOSEN):
        pair = row * CHOSEN + rank
        total += tl.load(weights + pair, live, 0.0) * tl.load(results + pair * WIDTH + column, inside, 0.0)
    if shared is not None:
        score = tl.load(scores + row * SCORES + EXPERTS, live, 0.0)
        total += tl.load(shared + row * WIDTH + column, inside, 0.0).to(tl.float32) / _one_plus_decay(score)
    tl.store(out + row * WIDTH + column, total.to(out.dtype.element_ty), inside)
