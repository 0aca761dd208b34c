"""The kernels in which a program handles one row. Each leaves at once if its row is padding."""

import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.ops import PAGE, HeadNorm, Rows

BLOCK = 2048
"""Columns to a program, where columns are independent."""


def embed(tokens: Tensor, rows: Rows, table: Tensor, out: Tensor) -> None:
    _embed[_grid(out)](
        tokens, rows.slot, rows.position, rows.count, table, out, tokens.stride(0),
        WIDTH=out.shape[1], BLOCK=BLOCK,
    )  # fmt: skip


def gather(x: Tensor, index: Tensor, count: Tensor, out: Tensor) -> None:
    _gather[_grid(out)](x, index, count, out, WIDTH=out.shape[1], BLOCK=BLOCK)


def gate(gate_up: Tensor, out: Tensor, count: Tensor, first_row: int) -> None:
    """out = silu(left half of gate_up) * right half. Both start at the step's row `first_row`."""
    _gate[_grid(out)](gate_up, out, count, first_row, WIDTH=out.shape[1], BLOCK=BLOCK)


def add_norm(
    delta: Tensor | None, residual: Tensor, scale: Tensor, eps: float, out: Tensor, count: Tensor
) -> None:
    rows, width = out.shape
    block = triton.next_power_of_2(width)
    _add_norm[(rows,)](
        delta, residual, scale, out, count, eps,
        WIDTH=width, BLOCK=block, num_warps=min(max(block // 512, 1), 16),
    )  # fmt: skip


def rope_store(
    qkv: Tensor, rotary: Tensor | None, norm: HeadNorm | None, rows: Rows, query: Tensor | None, cache: Tensor
) -> None:
    heads, kv_heads, size = 0 if query is None else query.shape[1], cache.shape[1], cache.shape[3] // PAGE
    scales = (norm.query, norm.key, norm.eps) if norm else (None, None, 0.0)
    _rope_store[(len(qkv),)](
        qkv, rotary, rows.position, rows.kv_index, rows.count, query, cache, *scales,
        HEADS=heads, KV_HEADS=kv_heads, SIZE=size, PAGE=PAGE,
        HEAD_BLOCK=triton.next_power_of_2(heads), KV_BLOCK=triton.next_power_of_2(kv_heads),
    )  # fmt: skip


def _grid(out: Tensor) -> tuple[int, int]:
    return len(out), triton.cdiv(out.shape[1], BLOCK)


@triton.jit
def _embed(
    tokens: tl.tensor, slot: tl.tensor, position: tl.tensor, count: tl.tensor, table: tl.tensor,
    out: tl.tensor, slot_stride: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        token = tl.load(tokens + tl.load(slot + row).to(tl.int64) * slot_stride + tl.load(position + row))
        column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(table + token.to(tl.int64) * WIDTH + column, column < WIDTH)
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
def _gate(
    gate_up: tl.tensor, out: tl.tensor, count: tl.tensor, first_row: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    if first_row + row < tl.load(count):
        column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        left = gate_up + row * (2 * WIDTH) + column
        gate = tl.load(left, column < WIDTH, 0.0).to(tl.float32)
        up = tl.load(left + WIDTH, column < WIDTH, 0.0).to(tl.float32)
        result = gate / (1 + tl.exp(-gate)) * up
        tl.store(out + row * WIDTH + column, result.to(out.dtype.element_ty), column < WIDTH)


@triton.jit
def _add_norm(
    delta: tl.tensor | None, residual: tl.tensor, scale: tl.tensor, out: tl.tensor, count: tl.tensor,
    eps: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        column = tl.arange(0, BLOCK)
        inside = column < WIDTH
        at = row * WIDTH + column
        x = tl.load(residual + at, inside, 0.0)
        if delta is not None:
            x += tl.load(delta + at, inside, 0.0).to(tl.float32)
            tl.debug_barrier()  # Several warps can hold one element, and all must have read the old value.
            tl.store(residual + at, x, inside)
        normed = x * tl.rsqrt(tl.sum(x * x) / WIDTH + eps) * tl.load(scale + column, inside, 0.0)
        tl.store(out + at, normed.to(out.dtype.element_ty), inside)


@triton.jit
def _rope_store(
    qkv: tl.tensor, rotary: tl.tensor | None, position: tl.tensor, kv_index: tl.tensor, count: tl.tensor,
    query: tl.tensor | None, cache: tl.tensor,
    query_scale: tl.tensor | None, key_scale: tl.tensor | None, eps: tl.tensor,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, PAGE: tl.constexpr,
    HEAD_BLOCK: tl.constexpr, KV_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        source = qkv + row * ((HEADS + 2 * KV_HEADS) * SIZE)
        at = tl.load(position + row)
        if query is not None:
            head = tl.arange(0, HEAD_BLOCK)[:, None]
            target = query + (row * HEADS + head) * SIZE
            _rotate(source + head * SIZE, target, head < HEADS, rotary, at, query_scale, eps, SIZE)

        kv_head = tl.arange(0, KV_BLOCK)[:, None]
        inside = kv_head < KV_HEADS
        place = tl.load(kv_index + row).to(tl.int64)
        key = cache + ((place // PAGE * KV_HEADS + kv_head) * (2 * PAGE) + place % PAGE) * SIZE
        _rotate(source + (HEADS + kv_head) * SIZE, key, inside, rotary, at, key_scale, eps, SIZE)

        element = tl.arange(0, SIZE)[None, :]
        value = tl.load(source + (HEADS + KV_HEADS + kv_head) * SIZE + element, inside)
        tl.store(key + PAGE * SIZE + element, value, inside)


@triton.jit
def _rotate(
    source: tl.tensor, target: tl.tensor, inside: tl.tensor, rotary: tl.tensor | None, position: tl.tensor,
    scale: tl.tensor | None, eps: tl.tensor, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """Norms, where there is a scale, and rotates a column of heads from `source` into `target`."""
    low = tl.arange(0, SIZE // 2)[None, :]
    high = low + SIZE // 2
    x = tl.load(source + low, inside, 0.0).to(tl.float32)
    y = tl.load(source + high, inside, 0.0).to(tl.float32)
    if scale is not None:
        factor = tl.rsqrt(tl.sum(x * x + y * y, 1) / SIZE + eps)[:, None]
        x *= factor * tl.load(scale + low)
        y *= factor * tl.load(scale + high)
    if rotary is not None:
        cos = tl.load(rotary + position * SIZE + low)
        sin = tl.load(rotary + position * SIZE + high)
        x, y = x * cos - y * sin, y * cos + x * sin
    tl.store(target + low, x.to(target.dtype.element_ty), inside)
    tl.store(target + high, y.to(target.dtype.element_ty), inside)
