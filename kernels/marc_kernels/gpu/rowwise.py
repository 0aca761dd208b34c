"""The kernels in which a program handles one row. Each leaves at once if its row is padding."""

import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.gpu.fp8 import narrowed, store_row
from marc_kernels.gpu.matrix import Matrix, load_weights
from marc_kernels.ops import PAGE, HeadNorm, Join, Rotary, Rows

BLOCK = 2048
"""Columns to a program, where columns are independent."""


def embed(tokens: Tensor, rows: Rows, table: Matrix, out: Tensor) -> None:
    _embed[_grid(out)](
        tokens, rows.slot, rows.position, rows.count, table.source, out, tokens.stride(0),
        WIDTH=out.shape[1], BLOCK=BLOCK,
    )  # fmt: skip


def gather(x: Tensor, index: Tensor, count: Tensor, out: Tensor) -> None:
    _gather[_grid(out)](x, index, count, out, WIDTH=out.shape[1], BLOCK=BLOCK)


def soft_cap(x: Tensor, cap: float, count: Tensor) -> None:
    _soft_cap[_grid(x)](x, count, CAP=cap, WIDTH=x.shape[1], BLOCK=BLOCK)


def sigmoid_gate(x: Tensor, gate: Tensor, count: Tensor) -> None:
    _sigmoid_gate[_grid(x)](x, gate, count, WIDTH=x.shape[1], BLOCK=BLOCK)


def add_norm(
    delta: Tensor | None,
    residual: Tensor,
    scale: Tensor | None,
    eps: float,
    out: Tensor,
    count: Tensor,
    join: Join,
) -> None:
    rows, width = out.shape
    block = triton.next_power_of_2(width)
    _add_norm[(rows,)](
        delta, join.norm, residual, scale, out, count, eps, float(join.residual_gain), float(join.delta_gain),
        OUT_STRIDE=out.stride(0), WIDTH=width, BLOCK=block, num_warps=min(max(block // 512, 1), 16),
    )  # fmt: skip


def rope_store(
    qkv: Tensor, rotary: Rotary | None, norm: HeadNorm | None, rows: Rows, query: Tensor | None, cache: Tensor
) -> None:
    heads, kv_heads, size = 0 if query is None else query.shape[1], cache.shape[1], cache.shape[3] // PAGE
    angles = (rotary.table, rotary.query_gain) if rotary else (None, None)
    scales = (norm.query, norm.key, norm.value) if norm else (None, None, None)
    query_norm, key_norm, value_norm = (0 if scale is None else len(scale) for scale in scales)
    _rope_store[(len(qkv),)](
        qkv, *angles, rows.position, rows.kv_index, rows.count, query, cache,
        *scales, norm.eps if norm else 0.0, QUERY_NORM=query_norm, KEY_NORM=key_norm, VALUE_NORM=value_norm,
        HEADS=heads, KV_HEADS=kv_heads, SIZE=size, ROTATED=rotary.table.shape[1] if rotary else 0, PAGE=PAGE,
        HEAD_BLOCK=triton.next_power_of_2(heads), KV_BLOCK=triton.next_power_of_2(kv_heads),
        PAIRS=triton.next_power_of_2(size // 2), num_warps=4 if heads * size <= 8192 else 8,
    )  # fmt: skip


def _grid(out: Tensor) -> tuple[int, int]:
    return len(out), triton.cdiv(out.shape[1], BLOCK)


@triton.jit
def _embed(
    tokens: tl.tensor, slot: tl.tensor, position: tl.tensor, count: tl.tensor, table: tl.tuple,
    out: tl.tensor, slot_stride: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        token = tl.load(tokens + tl.load(slot + row).to(tl.int64) * slot_stride + tl.load(position + row))
        column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
        values = load_weights(table, token + tl.arange(0, 1), tl.program_id(1) * BLOCK, BLOCK)
        tl.store(out + row * WIDTH + column, values.to(tl.float32), column < WIDTH)


@triton.jit
def _gather(
    x: tl.tensor, index: tl.tensor, count: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + tl.load(index + row).to(tl.int64) * WIDTH + column, column < WIDTH)
        tl.store(out + row * WIDTH + column, values, column < WIDTH)


@triton.jit
def _one_plus_decay(x: tl.tensor) -> tl.tensor:
    """1 + e^-x, kept finite. A NaN stays one."""
    return 1 + tl.exp(tl.where(x < -80, 80.0, -x))


@triton.jit
def _soft_cap(
    x: tl.tensor, count: tl.tensor, CAP: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        twice = tl.load(x + row * WIDTH + column, column < WIDTH, 0.0) * (2 / CAP)
        tl.store(x + row * WIDTH + column, 2 * CAP / _one_plus_decay(twice) - CAP, column < WIDTH)


@triton.jit
def _sigmoid_gate(
    x: tl.tensor, gate: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        at, inside = row * WIDTH + column, column < WIDTH
        divisor = _one_plus_decay(tl.load(gate + at, inside, 0.0).to(tl.float32))
        tl.store(x + at, (tl.load(x + at, inside, 0.0) / divisor).to(x.dtype.element_ty), inside)


@triton.jit
def _add_norm(
    delta: tl.tensor | None, delta_scale: tl.tensor | None, residual: tl.tensor, scale: tl.tensor | None,
    out: tl.tensor, count: tl.tensor, eps: tl.tensor, residual_gain: tl.tensor, delta_gain: tl.tensor,
    OUT_STRIDE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        column = tl.arange(0, BLOCK)
        inside = column < WIDTH
        at = row * WIDTH + column
        x = tl.load(residual + at, inside, 0.0) * residual_gain
        if delta is not None:
            added = tl.load(delta + at, inside, 0.0).to(tl.float32)
            if delta_scale is not None:
                added *= tl.rsqrt(tl.sum(added * added) / WIDTH + eps)
                added *= tl.load(delta_scale + column, inside, 0.0)
            x += added * delta_gain
        tl.debug_barrier()  # Several warps can hold one element, and all must have read the old value.
        tl.store(residual + at, x, inside)
        if scale is not None:
            x = x * tl.rsqrt(tl.sum(x * x) / WIDTH + eps) * tl.load(scale + column, inside, 0.0)
        store_row(out + row * OUT_STRIDE, x, WIDTH, BLOCK)


@triton.jit
def _rope_store(
    qkv: tl.tensor, rotary: tl.tensor | None, query_gain: tl.tensor | None,
    position: tl.tensor, kv_index: tl.tensor, count: tl.tensor, query: tl.tensor | None, cache: tl.tensor,
    query_scale: tl.tensor | None, key_scale: tl.tensor | None, value_scale: tl.tensor | None, eps: tl.tensor,
    QUERY_NORM: tl.constexpr, KEY_NORM: tl.constexpr, VALUE_NORM: tl.constexpr,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, ROTATED: tl.constexpr,
    PAGE: tl.constexpr, HEAD_BLOCK: tl.constexpr, KV_BLOCK: tl.constexpr, PAIRS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        source = qkv + row * ((HEADS + 2 * KV_HEADS) * SIZE)
        at = tl.load(position + row)
        if query is not None:
            _move_heads(
                source, query + row * (HEADS * SIZE), query_scale, eps, rotary, query_gain, at,
                HEADS, HEAD_BLOCK, SIZE, PAIRS, SIZE, QUERY_NORM, ROTATED,
            )  # fmt: skip
        place = tl.load(kv_index + row).to(tl.int64)
        key = cache + (place // PAGE * (KV_HEADS * 2 * PAGE) + place % PAGE) * SIZE
        _move_heads(
            source + HEADS * SIZE, key, key_scale, eps, rotary, None, at,
            KV_HEADS, KV_BLOCK, SIZE, PAIRS, 2 * PAGE * SIZE, KEY_NORM, ROTATED,
        )  # fmt: skip
        _move_heads(
            source + (HEADS + KV_HEADS) * SIZE, key + PAGE * SIZE, value_scale, eps, None, None, at,
            KV_HEADS, KV_BLOCK, SIZE, PAIRS, 2 * PAGE * SIZE, VALUE_NORM, 0,
        )  # fmt: skip


@triton.jit
def _move_heads(
    source: tl.tensor, target: tl.tensor, scale: tl.tensor | None, eps: tl.tensor,
    rotary: tl.tensor | None, gain: tl.tensor | None, position: tl.tensor,
    HEADS: tl.constexpr, BLOCK: tl.constexpr, SIZE: tl.constexpr, PAIRS: tl.constexpr, STRIDE: tl.constexpr,
    NORM: tl.constexpr, ROTATED: tl.constexpr,
) -> None:  # fmt: skip
    """Copies heads to places STRIDE apart. On the way, norms each NORM values and rotates a head's start."""
    head, pair = tl.arange(0, BLOCK)[:, None], tl.arange(0, PAIRS)[None, :]
    inside = (head < HEADS) & (pair < SIZE // 2)
    low, high = pair, pair + SIZE // 2
    if ROTATED % SIZE:  # The elements after the rotated ones pair among themselves, at an angle of 0.
        low = tl.where(pair < ROTATED // 2, pair, pair + ROTATED // 2)
        high = tl.where(pair < ROTATED // 2, pair + ROTATED // 2, high)
    x = tl.load(source + head * SIZE + low, inside, 0.0).to(tl.float32)
    y = tl.load(source + head * SIZE + high, inside, 0.0).to(tl.float32)
    if scale is not None:
        squares = tl.sum(x * x + y * y, 1)[:, None]
        if NORM > SIZE:
            squares = tl.sum(squares)
        factor = tl.rsqrt(squares / NORM + eps)
        x *= factor * tl.load(scale + head * (SIZE * (NORM > SIZE)) + low, inside, 0.0)
        y *= factor * tl.load(scale + head * (SIZE * (NORM > SIZE)) + high, inside, 0.0)
    if rotary is not None:
        cos = tl.load(rotary + position * ROTATED + pair, pair < ROTATED // 2, 1.0)
        sin = tl.load(rotary + position * ROTATED + ROTATED // 2 + pair, pair < ROTATED // 2, 0.0)
        x, y = x * cos - y * sin, y * cos + x * sin
    if gain is not None:
        x, y = x * tl.load(gain + position), y * tl.load(gain + position)
    tl.store(target + head * STRIDE + low, narrowed(x, target), inside)
    tl.store(target + head * STRIDE + high, narrowed(y, target), inside)
