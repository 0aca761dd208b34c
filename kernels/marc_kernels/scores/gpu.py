"""The Triton forms. The package's docstrings state the contracts.

Only integers are added atomically, so results repeat exactly.
"""

import math

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from marc_kernels import interpreter  # noqa: F401
from marc_kernels.scores import layout
from marc_kernels.scores.layout import Sum

BLOCK = 1024
COUNTS_AT_ONCE = 1 << 26  # bounds the bootstrap's scratch memory, at 256 MB

_GAMMA, _MIX_1, _MIX_2 = map(tl.constexpr, (layout.GAMMA, layout.MIX_1, layout.MIX_2))
_ALL_RIGHT, _RIGHT, _WRONG, _CONFIDENCE, _SQUARED_ERROR, _PAIRS, _RISK, _GAPS = (
    tl.constexpr(column.value) for column in Sum
)


def bin_totals(confidence: Tensor, correct: Tensor, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    bounds = confidence.new_tensor(layout.bounds(edges))
    grid = triton.cdiv(len(confidence), BLOCK), len(edges) + 1
    totals = confidence.new_empty(*grid, 3)
    with torch.cuda.device_of(confidence):
        _bin_totals[grid](confidence, correct, bounds, totals, len(confidence), BLOCK)
    return totals.sum(0).cpu().numpy()


@triton.jit
def _bin_totals(
    confidence: tl.tensor,
    correct: tl.tensor,
    bounds: tl.tensor,
    totals: tl.tensor,
    rows: int,
    BLOCK: tl.constexpr,
) -> None:
    block, b = tl.program_id(0), tl.program_id(1)
    row = block * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(confidence + row, row < rows, other=-1.0)
    inside = (value >= tl.load(bounds + b)) & (value < tl.load(bounds + b + 1))
    out = totals + (block * tl.num_programs(1) + b) * 3
    tl.store(out, tl.sum(inside.to(tl.float64)))
    tl.store(out + 1, tl.sum(tl.where(inside, value, 0.0)))
    tl.store(out + 2, tl.sum(tl.load(correct + row, inside, other=0).to(tl.float64)))


def auroc(confidence: Tensor, correct: Tensor) -> float:
    right, wrong = confidence[correct], confidence[~correct].sort().values
    if not len(right) or not len(wrong):
        return math.nan
    halves = right.new_empty(triton.cdiv(len(right), BLOCK), dtype=torch.int64)
    with torch.cuda.device_of(confidence):
        _outranked[halves.shape](right, wrong, halves, len(right), len(wrong), len(wrong).bit_length(), BLOCK)
    return int(halves.sum()) / (2 * len(right) * len(wrong))


@triton.jit(do_not_specialize=["steps"])
def _outranked(
    right: tl.tensor,
    wrong: tl.tensor,
    halves: tl.tensor,
    rights: int,
    wrongs: int,
    steps: int,
    BLOCK: tl.constexpr,
) -> None:
    """Two binary searches for each right row: the wrong rows below it, and those not above it."""
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(right + row, row < rights, other=-1.0)
    below = tl.zeros([BLOCK], tl.int32)
    not_above = tl.zeros([BLOCK], tl.int32)
    for step in range(steps):
        jump = 1 << (steps - 1 - step)
        further = below + jump
        below = tl.where(tl.load(wrong + further - 1, further <= wrongs, other=2.0) < value, further, below)
        further = not_above + jump
        passed = tl.load(wrong + further - 1, further <= wrongs, other=2.0) <= value
        not_above = tl.where(passed, further, not_above)
    tl.store(halves + tl.program_id(0), tl.sum(below.to(tl.int64) + not_above))


def bootstrap(
    confidence: Tensor, correct: Tensor, edges: NDArray[np.float64], draws: int, seed: int
) -> NDArray[np.float64]:
    # A missing confidence becomes the level 2, after every real one.
    rows = len(confidence)
    levels, level = torch.unique(confidence.nan_to_num(2), return_inverse=True)
    stated = int((levels < 2).sum())
    cells = (level + (stated + 1) * correct).int()
    starts = torch.searchsorted(levels[:stated], levels.new_tensor(layout.bounds(edges)), out_int32=True)
    harmonic = levels.new_tensor(layout.harmonic(rows))
    sums = levels.new_empty(draws, Sum.GAPS + len(edges))
    at_once = max(1, min(COUNTS_AT_ONCE // (2 * stated + 2), 1 << 15))
    with torch.cuda.device_of(confidence):
        for first in range(0, draws, at_once):
            out = sums[first : first + at_once]
            counts = cells.new_zeros(len(out), 2, stated + 1)
            _count[triton.cdiv(rows, BLOCK), len(out)](cells, counts, seed, first, rows, stated, BLOCK)
            _level_sums[(len(out),)](counts, levels, harmonic, out, out.stride(0), stated, BLOCK // 4)
            _gaps[len(out), len(edges)](counts, levels, starts, out, stated, starts.stride(0), BLOCK // 4)
    return sums.cpu().numpy()


@triton.jit(do_not_specialize=["seed", "first", "rows"])
def _count(
    cells: tl.tensor,
    counts: tl.tensor,
    seed: tl.tensor,
    first: int,
    rows: tl.tensor,
    stated: int,
    BLOCK: tl.constexpr,
) -> None:
    i, draw = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1).to(tl.int64)
    z = seed.to(tl.uint64) + ((first + draw) * rows + i + 1).to(tl.uint64) * _GAMMA
    z = (z ^ (z >> 30)) * _MIX_1
    z = (z ^ (z >> 27)) * _MIX_2
    z = z ^ (z >> 31)
    cell = tl.load(cells + (((z >> 32) * rows.to(tl.uint64)) >> 32).to(tl.int32))
    tl.atomic_add(counts + draw * (2 * stated + 2) + cell, 1, i < rows, sem="relaxed")


@triton.jit(do_not_specialize=["stated"])
def _level_sums(
    counts: tl.tensor,
    levels: tl.tensor,
    harmonic: tl.tensor,
    sums: tl.tensor,
    columns: int,
    stated: int,
    BLOCK: tl.constexpr,
) -> None:
    wrong = counts + tl.program_id(0) * (2 * stated + 2)
    right = wrong + stated + 1
    seen, seen_wrong = tl.zeros([], tl.int64), tl.zeros([], tl.int64)
    halves = tl.zeros([BLOCK], tl.int64)
    total, squared = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.float64)
    risk = tl.zeros([BLOCK], tl.float64)
    for start in range(0, stated, BLOCK):
        level = stated - 1 - start - tl.arange(0, BLOCK)
        w = tl.load(wrong + level, level >= 0, other=0).to(tl.int64)
        r = tl.load(right + level, level >= 0, other=0).to(tl.int64)
        value = tl.load(levels + level, level >= 0, other=0.0)
        above, wrong_above = seen + tl.cumsum(w + r, 0) - w - r, seen_wrong + tl.cumsum(w, 0) - w
        halves += w * (2 * (above - wrong_above) + r)
        span = tl.load(harmonic + above + w + r) - tl.load(harmonic + above)
        risk += w + (wrong_above - (above * w).to(tl.float64) / tl.maximum(w + r, 1)) * span
        total += (w + r) * value
        squared += w * value * value + r * (1 - value) * (1 - value)
        seen += tl.sum(w + r)
        seen_wrong += tl.sum(w)
    out = sums + tl.program_id(0) * columns
    tl.store(out + _ALL_RIGHT, seen - seen_wrong + tl.load(right + stated))
    tl.store(out + _RIGHT, seen - seen_wrong)
    tl.store(out + _WRONG, seen_wrong)
    tl.store(out + _CONFIDENCE, tl.sum(total))
    tl.store(out + _SQUARED_ERROR, tl.sum(squared))
    tl.store(out + _PAIRS, tl.sum(halves).to(tl.float64) / 2)
    tl.store(out + _RISK, tl.sum(risk))


@triton.jit
def _gaps(
    counts: tl.tensor,
    levels: tl.tensor,
    starts: tl.tensor,
    sums: tl.tensor,
    stated: int,
    bounds: int,
    BLOCK: tl.constexpr,
) -> None:
    draw, binning = tl.program_id(0), tl.program_id(1)
    wrong = counts + draw * (2 * stated + 2)
    gaps = tl.zeros([], tl.float64)
    for b in range(binning * bounds, (binning + 1) * bounds - 1):
        end = tl.load(starts + b + 1)
        gap = tl.zeros([BLOCK], tl.float64)
        for start in range(tl.load(starts + b), end, BLOCK):
            level = start + tl.arange(0, BLOCK)
            w = tl.load(wrong + level, level < end, other=0)
            r = tl.load(wrong + stated + 1 + level, level < end, other=0)
            gap += (w + r) * tl.load(levels + level, level < end, other=0.0) - r
        gaps += tl.abs(tl.sum(gap))
    tl.store(sums + draw * (_GAPS + tl.num_programs(1)) + _GAPS + binning, gaps)


def conflict(embeddings: Tensor) -> Tensor:
    cases, k, width = embeddings.shape
    out = embeddings.new_empty(cases, k, k)
    with torch.cuda.device_of(embeddings):
        _conflict[cases * k, triton.cdiv(k, 4)](embeddings, out, k, width, 4, 256)
    return out


@triton.jit
def _conflict(
    embeddings: tl.tensor, out: tl.tensor, k: int, width: int, OTHERS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """One vector against `OTHERS` of its case."""
    row = tl.program_id(0).to(tl.int64)
    j = tl.program_id(1) * OTHERS + tl.arange(0, OTHERS)
    other = row // k * k + tl.minimum(j, k - 1)
    dot, theirs = tl.zeros([OTHERS, BLOCK], tl.float32), tl.zeros([OTHERS, BLOCK], tl.float32)
    own = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        x = start + tl.arange(0, BLOCK)
        a = tl.load(embeddings + row * width + x, x < width, other=0.0)
        b = tl.load(embeddings + other[:, None] * width + x[None, :], x[None, :] < width, other=0.0)
        own += a * a
        theirs += b * b
        dot += a[None, :] * b
    value = (1 - tl.sum(dot, 1) / (tl.sqrt(tl.sum(own)) * tl.sqrt(tl.sum(theirs, 1)))) / 2
    tl.store(out + row * k + j, tl.clamp(value, 0.0, 1.0, tl.PropagateNan.ALL), j < k)


def jaccard(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
    offsets = first[1]
    out = offsets.new_empty(len(offsets) - 1, 2, dtype=torch.float64)
    with torch.cuda.device_of(offsets):
        _jaccard[(len(out),)](*first, *second, out, 32)
    return out


@triton.jit
def _jaccard(
    ids_a: tl.tensor,
    offsets_a: tl.tensor,
    ids_b: tl.tensor,
    offsets_b: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Answers are short, so comparing every two words beats building a set."""
    pair = tl.program_id(0)
    start_a, end_a = tl.load(offsets_a + pair), tl.load(offsets_a + pair + 1)
    start_b, end_b = tl.load(offsets_b + pair), tl.load(offsets_b + pair + 1)
    column = tl.arange(0, 2)[None, :]  # 0 counts every word, and 1 only the odd ids of content words
    union, shared = tl.zeros([2], tl.int32), tl.zeros([2], tl.int32)
    for start in range(start_a, end_a, BLOCK):
        at = start + tl.arange(0, BLOCK)
        word = tl.load(ids_a + at, at < end_a, other=0)
        new = (at < end_a) & (_first(word, ids_a, start_a, end_a, BLOCK) == at)
        counted = new[:, None] & (word[:, None] & 1 >= column)
        in_b = _first(word, ids_b, start_b, end_b, BLOCK) < end_b
        union += tl.sum((counted & ~in_b[:, None]).to(tl.int32), 0)
        shared += tl.sum((counted & in_b[:, None]).to(tl.int32), 0)
    for start in range(start_b, end_b, BLOCK):
        at = start + tl.arange(0, BLOCK)
        word = tl.load(ids_b + at, at < end_b, other=0)
        new = (at < end_b) & (_first(word, ids_b, start_b, end_b, BLOCK) == at)
        union += tl.sum((new[:, None] & (word[:, None] & 1 >= column)).to(tl.int32), 0)
    tl.store(out + 2 * pair + tl.arange(0, 2), shared.to(tl.float64) / tl.maximum(union, 1))


@triton.jit
def _first(
    word: tl.tensor, ids: tl.tensor, start: tl.tensor, end: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Where each word first stands in `ids[start:end]`, or `end`."""
    first = tl.zeros([BLOCK], tl.int64) + end
    for block in range(start, end, BLOCK):
        at = block + tl.arange(0, BLOCK)[None, :]
        same = word[:, None] == tl.load(ids + at, at < end, other=0)
        first = tl.minimum(first, tl.min(tl.where(same, at, end), 1))
    return first
