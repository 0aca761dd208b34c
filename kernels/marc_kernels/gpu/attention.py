"""Paged attention over the planner's work list, for decode and prefill rows alike.

The last axis of the cache is [PAGE, head size], for keys and values both.
"""

import math
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.gpu.planner import NARROW, WIDE, Integers, Planner, ceil_div
from marc_kernels.gpu.tiles import Tile, Tiles
from marc_kernels.ops import PAGE, Heads
from marc_kernels.transfer import upload

MERGED_VALUES = 32 * 128
"""The most elements of heads that one program merges."""
KEY_TILE_BYTES = 16 << 10
"""Fewer tokens are multiplied at a time where their keys would take more, for the sake of shared memory."""
NARROW_TILES = [(32, 4, 5), (32, 2, 5), (32, 1, 5), (64, 4, 5), (32, 4, 1)]
WIDE_TILES = [(32, 4, 5), (64, 4, 5), (64, 4, 3), (32, 4, 1)]
"""Tokens at a time, warps and pipeline stages. Looking up a page takes half of the stages, so under 5 no page
is fetched while another is multiplied."""


def wide_lanes(size: int) -> int:
    """Larger heads get fewer lanes, so that a tile's sums still fit its registers."""
    return max(min(WIDE * 128 // triton.next_power_of_2(size), WIDE), NARROW)


def stored_kv(cache: Tensor, places: Tensor) -> tuple[Tensor, ...]:
    """Copies of the keys and the values at these places of a layer's pool, each [tokens, kv heads, size]."""
    return cache.unflatten(3, (PAGE, -1))[places // PAGE, :, :, places % PAGE].unbind(2)


class PagedAttention:
    """A work list at fixed addresses, the room for its partial results, and the launches that read it."""

    def __init__(
        self, planner: Planner, heads: Heads, table_size: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.planner = planner
        self.heads = heads
        self._bounds, self._count, self._items, self._rows, self._pages = (
            torch.zeros(shape, dtype=torch.int32, device=device)
            for shape in [(3,), (1,), (planner.max_items, 6), (planner.max_rows, 4), (table_size,)]
        )
        # A piece's result is a weighted mean of values, so it needs no more range than they have.
        self._means = torch.empty(planner.max_pieces, heads.query, heads.size, dtype=dtype, device=device)
        self._log_weights = torch.empty(planner.max_pieces, heads.query, dtype=torch.float32, device=device)

    def plan(self, page_table: Integers, slot: Integers, position: Integers, index: Integers) -> None:
        """Prepares the rows `index` of a step. They must be whole sequences."""
        work = self.planner.plan(page_table, slot[index], position[index])
        work.rows[:, 0] = index[work.rows[:, 0]]
        upload(work.bounds, self._bounds)
        upload(np.array([len(index)]), self._count)
        upload(work.items, self._items)
        upload(work.rows, self._rows)
        upload(work.pages, self._pages)

    def attend(
        self, tiles: Tiles, query: Tensor, cache: Tensor, out: Tensor, scale: float, sinks: Tensor | None
    ) -> None:
        heads, group, window = self.heads, self.planner.group, self.planner.window or 0
        padded = triton.next_power_of_2(heads.size)

        def launch(bounds: Tensor, tile: Tile) -> None:
            # A recording fixes the grid. This is about a usual step's items; programs loop over any more.
            programs = 2 * ceil_div(len(query) * group, tile.rows) + self.planner.enough_items
            _attend[(programs * heads.kv,)](
                query, cache, sinks, out, self._means, self._log_weights,
                bounds, self._items, self._rows, self._pages,
                SCALE=math.log2(math.e) * scale, WINDOW=window,
                KV_HEADS=heads.kv, GROUP=group, SIZE=heads.size, PADDED=padded,
                PAGE=PAGE, TOKENS=tile.columns, LANES=tile.rows, num_warps=tile.warps, num_stages=tile.stages,
            )  # fmt: skip

        most_tokens = max(KEY_TILE_BYTES // (padded * query.itemsize), PAGE // 2)
        least_warps = padded // 64 if padded > 128 else 1
        # Where the two tiles are one size, the planner makes every item narrow.
        for lanes, bounds in {self.planner.wide: self._bounds[:2], NARROW: self._bounds[1:]}.items():
            offered = [
                Tile(lanes, min(tokens, most_tokens), padded, max(warps, least_warps), stages)
                for tokens, warps, stages in (NARROW_TILES if lanes == NARROW else WIDE_TILES)
            ]
            kind = f"attention in {lanes} lanes, {heads}, window {window}, {cache.dtype}"
            tiles.launch(kind, len(query), offered, partial(launch, bounds))
        block = min(triton.next_power_of_2(heads.query), MERGED_VALUES // max(padded, 128))
        _merge[(len(query), ceil_div(heads.query, block))](
            self._means, self._log_weights, out, self._rows, self._count,
            HEADS=heads.query, SIZE=heads.size, PADDED=padded, BLOCK=block,
        )  # fmt: skip


@triton.jit
def _attend(
    query: tl.tensor, cache: tl.tensor, sinks: tl.tensor | None, out: tl.tensor,
    means: tl.tensor, log_weights: tl.tensor, bounds: tl.tensor,
    items: tl.tensor, rows: tl.tensor, pages: tl.tensor,
    SCALE: tl.constexpr, WINDOW: tl.constexpr, KV_HEADS: tl.constexpr, GROUP: tl.constexpr,
    SIZE: tl.constexpr, PADDED: tl.constexpr, PAGE: tl.constexpr, TOKENS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Online softmax in base 2. A row in one piece goes straight to `out`, any other to `means`."""
    kv_head = tl.program_id(0) % KV_HEADS
    first_item = tl.load(bounds) + tl.program_id(0) // KV_HEADS
    offset, element = tl.arange(0, TOKENS), tl.arange(0, PADDED)[None, :]
    for index in range(first_item, tl.load(bounds + 1), tl.num_programs(0) // KV_HEADS):
        item = items + index * 6
        lane = tl.load(item) + tl.arange(0, LANES)
        live = lane < tl.load(item + 1)
        own_pages = pages + tl.load(item + 2)
        end = tl.load(item + 4)

        entry = rows + lane // GROUP * 4
        head = kv_head * GROUP + lane % GROUP
        vector = tl.load(entry, live, 0).to(tl.int64) * (KV_HEADS * GROUP) + head
        position = tl.load(entry + 1, live, 0)
        last = tl.minimum(position, end - 1)
        q = tl.load(query + vector[:, None] * SIZE + element, _within(live[:, None], SIZE, PADDED), 0.0)
        if cache.dtype.element_ty == tl.float8e4nv:
            q = q.to(tl.float16)  # the one type that a card widens FP8 to in one step

        # A finite start keeps a lane that sees none of these tokens free of inf - inf.
        peak = tl.full([LANES], -1e30, tl.float32)
        weight = tl.full([LANES], 0, tl.float32)
        if sinks is not None:  # A sink is a score with no value, which a row's first piece counts.
            first = tl.where(live, tl.load(item + 5), 1) == 0
            peak, weight = tl.load(sinks + head, first, -1e30) * 1.4426950409, first.to(tl.float32)
        total = tl.full([LANES, PADDED], 0, tl.float32)
        for start in range(tl.load(item + 3), end, TOKENS):
            token = start + offset
            page = tl.load(own_pages + start // PAGE).to(tl.int64)
            if TOKENS > PAGE:
                following = tl.load(own_pages + start // PAGE + 1, start + PAGE < end, 0)
                page = tl.where(offset < PAGE, page, following)[:, None]
            within = offset[:, None] % PAGE * SIZE + element
            key = cache + (page * KV_HEADS + kv_head) * (2 * PAGE * SIZE) + within
            if TOKENS < PAGE:
                key += start % PAGE * SIZE
            stored = _within(token[:, None] < end, SIZE, PADDED)
            k = tl.load(key, stored, 0.0).to(q.dtype)
            v = tl.load(key + PAGE * SIZE, stored, 0.0).to(q.dtype)

            visible = token[None, :] <= last[:, None]
            if WINDOW:
                visible &= token[None, :] > position[:, None] - WINDOW
            score = tl.dot(q, tl.trans(k), input_precision="ieee") * SCALE
            score = tl.where(visible, score, -float("inf"))
            new_peak = tl.maximum(peak, tl.max(score, 1))
            decay = tl.exp2(peak - new_peak)
            p = tl.exp2(score - new_peak[:, None])
            weight = weight * decay + tl.sum(p, 1)
            total = tl.dot(p.to(v.dtype), v, total * decay[:, None], input_precision="ieee")
            peak = new_peak

        weight = tl.maximum(weight, 1e-30)
        piece = (tl.load(entry + 2, live, 0) + tl.load(item + 5)).to(tl.int64) * (KV_HEADS * GROUP) + head
        whole = tl.load(entry + 3, live, 0) == 1
        mean = (total * (1 / weight)[:, None]).to(out.dtype.element_ty)
        # Two stores, since a choice between pointers would hide their alignment from the compiler.
        tl.store(out + vector[:, None] * SIZE + element, mean, _within((live & whole)[:, None], SIZE, PADDED))
        tl.store(
            means + piece[:, None] * SIZE + element, mean, _within((live & ~whole)[:, None], SIZE, PADDED)
        )
        tl.store(log_weights + piece, peak + tl.log2(weight), live)


@triton.jit
def _within(mask: tl.tensor, SIZE: tl.constexpr, PADDED: tl.constexpr) -> tl.tensor:
    """A column's mask, narrowed to a head's own elements where its size is no power of two."""
    if SIZE < PADDED:
        mask = mask & (tl.arange(0, PADDED)[None, :] < SIZE)
    return mask


@triton.jit
def _merge(
    means: tl.tensor, log_weights: tl.tensor, out: tl.tensor, rows: tl.tensor, count: tl.tensor,
    HEADS: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    entry = rows + tl.program_id(0) * 4
    pieces = tl.load(entry + 3, tl.program_id(0) < tl.load(count), 0)
    if pieces > 1:
        head = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
        element = tl.arange(0, PADDED)[None, :]
        inside = _within(head < HEADS, SIZE, PADDED)
        first = tl.load(entry + 2).to(tl.int64)
        peak = tl.full([BLOCK, 1], -1e30, tl.float32)
        weight = tl.full([BLOCK, 1], 0, tl.float32)
        total = tl.full([BLOCK, PADDED], 0, tl.float32)
        for piece in range(pieces):
            vector = (first + piece) * HEADS + head
            log_weight = tl.load(log_weights + vector, head < HEADS, 0.0)
            mean = tl.load(means + vector * SIZE + element, inside, 0.0)
            new_peak = tl.maximum(peak, log_weight)
            decay = tl.exp2(peak - new_peak)
            share = tl.exp2(log_weight - new_peak)
            weight = weight * decay + share
            total = total * decay + mean.to(tl.float32) * share
            peak = new_peak
        target = out + (tl.load(entry).to(tl.int64) * HEADS + head) * SIZE + element
        tl.store(target, (total / weight).to(out.dtype.element_ty), inside)
