"""The gated delta rule: the convolution, the recurrence, and then the gated norm."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.gpu.recurrence import decode, log_decay_of, note_sequences, prefill
from marc_kernels.gpu.rowwise import _one_plus_decay
from marc_kernels.ops import DELTA_LAG, DeltaWeights, Rows

DECODE = {"num_warps": 8, "maxnreg": 128}
"""With more threads than a head has elements, Triton loads each vector in the matrix's own layout."""
PREFILL = {"STRIP": 32, "num_warps": 2}
MOST_SHORT, MOST_LONG = 128, 32
"""The sequences that run side by side. Programs take others in turn, since an idle one costs its launch."""
ROWS = 16
"""Rows to a program, in the first kernel and the last."""


def empty_lists(states: Tensor) -> Tensor:
    """Where a step lists its sequences: those with one row, those with more, and each slot's end."""
    return states.new_zeros(3, 4 * (len(states) + 1), dtype=torch.int32)


def delta_rule(
    x: Tensor, gates: Tensor, weights: DeltaWeights, rows: Rows, states: Tensor, convolved: Tensor,
    out: Tensor, lists: Tensor,
) -> None:  # fmt: skip
    heads, (short, long, ends) = weights.heads, lists
    updates = heads.value * heads.size**2
    inputs = updates + DELTA_LAG * (heads.key + heads.value) * heads.size
    decays = inputs + heads.taps * heads.channels
    shape = {"KEYS": heads.key, "VALUES": heads.value, "SIZE": heads.size, "STATE": states.shape[1]}
    lagging = shape | {"LAG": DELTA_LAG, "UPDATES": updates, "DECAYS": decays}
    tiled = {"SETTLED": decays + DELTA_LAG * heads.value, "TAPS": heads.taps, "INPUTS": inputs, "ROWS": ROWS}
    tiles, step = (
        (triton.cdiv(len(x), ROWS), heads.channels // heads.size),
        (rows.slot, rows.position, rows.count),
    )
    gating = convolved, gates, weights.rate, weights.time_bias, states, out

    most, strips = min(len(x), len(states)), heads.value * heads.size // PREFILL["STRIP"]
    _convolve[tiles](x, weights.convolution, states, convolved, *step, short, long, ends, **shape, **tiled)
    decode[heads.value, min(most, MOST_SHORT)](*gating, short, **lagging, **DECODE, num_stages=1)
    prefill[strips, min(most, MOST_LONG)](*gating, long, ends, **lagging, **PREFILL, num_stages=1)
    _norm_and_note[tiles](x, *gating, weights.norm, weights.eps, *step, short, long, ends, **lagging, **tiled)


@triton.jit
def _convolve(
    x: tl.tensor, weight: tl.tensor, states: tl.tensor, convolved: tl.tensor,
    slots: tl.tensor, positions: tl.tensor, count: tl.tensor,
    short: tl.tensor, long: tl.tensor, ends: tl.tensor,
    KEYS: tl.constexpr, VALUES: tl.constexpr, SIZE: tl.constexpr, STATE: tl.constexpr,
    SETTLED: tl.constexpr, TAPS: tl.constexpr, INPUTS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one head of some rows. Those of the first head also list the step's sequences."""
    CHANNELS: tl.constexpr = (2 * KEYS + VALUES) * SIZE
    head, live_rows = tl.program_id(1), tl.load(count)
    if tl.program_id(0) * ROWS < live_rows:
        row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
        live, column = row < live_rows, head * SIZE + tl.arange(0, SIZE)[None, :]
        slot, position = tl.load(slots + row, live, 0), tl.load(positions + row, live, 0)
        state = states + slot.to(tl.int64) * STATE
        noted = state + INPUTS + column
        total = tl.zeros((ROWS, SIZE), tl.float32)
        for back in tl.static_range(TAPS):
            in_step = tl.load(slots + row - back, live & (row >= back), -1) == slot
            new = tl.load(x + (row - back) * (CHANNELS + VALUES * SIZE) + column, in_step, 0.0)
            old = tl.load(
                noted + (position - back) % TAPS * CHANNELS, live & ~in_step & (position >= back), 0.0
            )
            total += (new.to(tl.float32) + old) * tl.load(weight + (TAPS - 1 - back) * CHANNELS + column)
        total /= _one_plus_decay(total)
        if head < 2 * KEYS:
            length = tl.where(head < KEYS, SIZE**-0.5, 1.0)
            total *= length * tl.rsqrt(tl.sum(total * total, 1) + 1e-6)[:, None]
        tl.store(convolved + row * CHANNELS + column, total.to(convolved.dtype.element_ty), live)

        if head == 0:
            first = live & (tl.load(slots + row - 1, live & (row > 0), -1) != slot)
            last = live & (tl.load(slots + row + 1, row + 1 < live_rows, -1) != slot)
            settled = tl.load(state + SETTLED, first & (position > 0), 0.0)
            note_sequences(short, first & last, row, slot, position, settled)
            note_sequences(long, first & ~last, row, slot, position, settled)
            tl.store(ends + slot, position + 1, last)


@triton.jit
def _norm_and_note(
    x: tl.tensor, convolved: tl.tensor, gates: tl.tensor, rates: tl.tensor, time_biases: tl.tensor,
    states: tl.tensor, out: tl.tensor, scale: tl.tensor, eps: tl.tensor,
    slots: tl.tensor, positions: tl.tensor, count: tl.tensor,
    short: tl.tensor, long: tl.tensor, ends: tl.tensor,
    KEYS: tl.constexpr, VALUES: tl.constexpr, SIZE: tl.constexpr, STATE: tl.constexpr,
    LAG: tl.constexpr, UPDATES: tl.constexpr, DECAYS: tl.constexpr,
    SETTLED: tl.constexpr, TAPS: tl.constexpr, INPUTS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Norms and gates the result, and writes the parts of a state that many programs have just read."""
    CHANNELS: tl.constexpr = (2 * KEYS + VALUES) * SIZE
    head, live_rows = tl.program_id(1), tl.load(count)
    if tl.program_id(0) * ROWS < live_rows:
        row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
        live, within = row < live_rows, tl.arange(0, SIZE)[None, :]
        slot, position = tl.load(slots + row, live, 0), tl.load(positions + row, live, 0)
        state, end = states + slot.to(tl.int64) * STATE, tl.load(ends + slot, live, 0)
        column, source = head * SIZE + within, x + row * (CHANNELS + VALUES * SIZE)
        recent, settled = live & (position >= end - TAPS), (end - 1) // LAG * LAG
        newest = tl.load(source + column, recent).to(tl.float32)
        tl.store(state + INPUTS + position % TAPS * CHANNELS + column, newest, recent)
        kept = live & (position >= settled)

        if head == 0:
            tl.store(state + SETTLED, settled.to(tl.float32), live & (position == end - 1))
            tl.store(short, 0, tl.program_id(0) == 0)
            tl.store(long, 0, tl.program_id(0) == 0)
        if head >= 2 * KEYS:
            member = head - 2 * KEYS
            time = tl.load(gates + row * (2 * VALUES) + VALUES + member, kept, 0.0).to(tl.float32)
            decay = log_decay_of(tl.load(rates + member), time + tl.load(time_biases + member))
            tl.store(state + DECAYS + position % LAG * VALUES + member, decay, kept)
            at = out + (row * VALUES + member) * SIZE + within
            read = tl.load(at, live, 0.0).to(tl.float32)
            gate = tl.load(source + VALUES * SIZE + column, live, 0.0).to(tl.float32)
            read *= tl.rsqrt(tl.sum(read * read, 1) / SIZE + eps)[:, None] * tl.load(scale + within)
            tl.debug_barrier()  # Several warps can hold one element, and all must have read the old value.
            tl.store(at, (read * gate / _one_plus_decay(gate)).to(out.dtype.element_ty), live)
        elif head >= KEYS:
            key = tl.load(convolved + row * CHANNELS + column, kept).to(tl.float32)
            update = state + UPDATES + position % LAG * ((KEYS + VALUES) * SIZE)
            tl.store(update + column - KEYS * SIZE, key, kept)
