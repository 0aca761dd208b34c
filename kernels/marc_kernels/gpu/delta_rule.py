"""The gated delta rule in three kernels: the convolution, the recurrence, and the gated norm.

A decoding step waits on the states' matrices, so they are read in every step and written in few. A matrix
holds a sequence's first `settled` tokens, a multiple of `DELTA_LAG`. Each later token's update,
matrix = decay * matrix + key x change, is kept beside it and applied again at each read. The last token is
always among those, which is how it can be taken back.

A state is, in float32:

    matrices  [value head, value element, key element]
    updates   [position % DELTA_LAG, each key head's key and each value head's change, size]
    inputs    [position % taps, convolved head, size]
    decays    [position % DELTA_LAG, value head], as logarithms
    settled
"""

import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.gpu.rowwise import _one_plus_decay
from marc_kernels.ops import DELTA_LAG, DeltaWeights, Rows

STRIP, WARPS = 32, 2
"""The value elements of a matrix that a program holds in its registers, and its warps."""
CHUNK = 16
"""Tokens that the recurrence takes at once, as matmuls."""
ROWS = 16
"""Rows to a program, in the first kernel and the last."""
MOST_SEQUENCES = 128
"""The programs of the recurrence take further sequences in turn, since an idle one still costs its launch."""


def delta_rule(
    x: Tensor, gates: Tensor, weights: DeltaWeights, rows: Rows, states: Tensor, convolved: Tensor,
    out: Tensor, sequences: Tensor,
) -> None:  # fmt: skip
    """`sequences` is int32 [6, states] and starts as zeros. It is where the step's sequences are listed."""
    heads, found, ends, listed = weights.heads, sequences[0], sequences[1], sequences[2:]
    strip = min(STRIP, heads.size)
    updates = heads.value * heads.size**2
    inputs = updates + DELTA_LAG * (heads.key + heads.value) * heads.size
    decays = inputs + heads.taps * heads.channels
    shape = {"KEYS": heads.key, "VALUES": heads.value, "SIZE": heads.size, "STATE": states.shape[1]}
    lagging = shape | {"LAG": DELTA_LAG, "UPDATES": updates, "DECAYS": decays}
    tiles = triton.cdiv(len(x), ROWS), heads.channels // heads.size
    _convolve[tiles](
        x, weights.convolution, states, convolved, rows.slot, rows.position, rows.count,
        found, listed, ends, **shape, SETTLED=decays + DELTA_LAG * heads.value,
        TAPS=heads.taps, INPUTS=inputs, ROWS=ROWS,
    )  # fmt: skip
    _recur[heads.value * heads.size // strip, min(len(x), len(states), MOST_SEQUENCES)](
        convolved, gates, weights.rate, weights.time_bias, states, out, found, listed, ends,
        **lagging, STRIP=strip, CHUNK=CHUNK, num_warps=WARPS, num_stages=1,
    )  # fmt: skip
    _norm_and_note[tiles](
        x, convolved, gates, weights.rate, weights.time_bias, weights.norm, weights.eps, states, out,
        rows.slot, rows.position, rows.count, found, ends,
        **lagging, TAPS=heads.taps, INPUTS=inputs, ROWS=ROWS,
    )  # fmt: skip


@triton.jit
def _convolve(
    x: tl.tensor, weight: tl.tensor, states: tl.tensor, convolved: tl.tensor,
    slots: tl.tensor, positions: tl.tensor, count: tl.tensor,
    found: tl.tensor, listed: tl.tensor, ends: tl.tensor,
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
            total *= tl.rsqrt(tl.sum(total * total, 1) + 1e-6)[:, None] * tl.where(
                head < KEYS, SIZE**-0.5, 1.0
            )
        tl.store(convolved + row * CHANNELS + column, total.to(convolved.dtype.element_ty), live)

        if head == 0:
            first = live & (tl.load(slots + row - 1, live & (row > 0), -1) != slot)
            last = live & (tl.load(slots + row + 1, row + 1 < live_rows, -1) != slot)
            before = tl.atomic_add(found, tl.sum(first.to(tl.int32)))
            entry = listed + 4 * (before + tl.cumsum(first.to(tl.int32), 0) - 1)
            tl.store(entry, row.to(tl.int32), first)
            tl.store(entry + 1, slot, first)
            tl.store(entry + 2, position, first)
            tl.store(entry + 3, tl.load(state + SETTLED, first & (position > 0), 0.0).to(tl.int32), first)
            tl.store(ends + slot, position + 1, last)


@triton.jit
def _log_decay(rate: tl.tensor, time: tl.tensor) -> tl.tensor:
    return -rate * tl.where(time > 20, time, tl.log(_one_plus_decay(-time)))


@triton.jit
def _recur(
    convolved: tl.tensor, gates: tl.tensor, rates: tl.tensor, time_biases: tl.tensor, states: tl.tensor,
    out: tl.tensor, found: tl.tensor, listed: tl.tensor, ends: tl.tensor,
    KEYS: tl.constexpr, VALUES: tl.constexpr, SIZE: tl.constexpr, STATE: tl.constexpr,
    LAG: tl.constexpr, UPDATES: tl.constexpr, DECAYS: tl.constexpr, STRIP: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one strip of one matrix through a sequence's rows. It writes only what is its own."""
    UPDATE: tl.constexpr = (KEYS + VALUES) * SIZE
    dtype = convolved.dtype.element_ty
    sequences, head = tl.load(found), tl.program_id(0) // (SIZE // STRIP)
    token, within = tl.arange(0, CHUNK), tl.arange(0, SIZE)[None, :]
    key_column = head // (VALUES // KEYS) * SIZE + within
    value_column = tl.program_id(0) * STRIP + tl.arange(0, STRIP)[:, None]
    rate, time_bias = tl.load(rates + head), tl.load(time_biases + head)
    for index in range(tl.program_id(1), sequences, tl.num_programs(1)):
        entry = listed + 4 * (sequences - 1 - index)  # prompts come last, and take longest
        first_row, slot, start, settled = (
            tl.load(entry),
            tl.load(entry + 1),
            tl.load(entry + 2),
            tl.load(entry + 3),
        )
        state, end = states + slot.to(tl.int64) * STATE, tl.load(ends + slot)
        cells, changes = state + value_column * SIZE + within, state + UPDATES + KEYS * SIZE + value_column
        matrix, kept = tl.load(cells, within < tl.where(settled > 0, SIZE, 0), 0.0), settled + token < start
        key = tl.load(state + UPDATES + token[:, None] * UPDATE + key_column, kept[:, None], 0.0)
        change = tl.load(changes + token[None, :] * UPDATE, kept[None, :], 0.0)
        log_decay = tl.load(state + DECAYS + token * VALUES + head, kept, 0.0)
        matrix = _updated(matrix, change, key.to(dtype), log_decay)
        tl.debug_barrier()  # All threads must have read the changes that one of them overwrites.

        position, settling = start, (end - 1) // LAG * LAG
        while position < end:
            if position == settling and position > settled:
                tl.store(cells, matrix)
            stop = tl.minimum(position + CHUNK, tl.where(position < settling, settling, end))
            row, live = (first_row + position - start).to(tl.int64) + token, position + token < stop
            inputs, gate = convolved + row * (UPDATE + KEYS * SIZE), gates + row * (2 * VALUES) + head
            query = tl.load(inputs[:, None] + key_column, live[:, None], 0.0)
            keys = tl.load(inputs[:, None] + KEYS * SIZE + key_column, live[:, None], 0.0)
            value = tl.load(inputs[None, :] + 2 * KEYS * SIZE + value_column, live[None, :], 0.0)
            strength = 1 / _one_plus_decay(tl.load(gate, live, 0.0).to(tl.float32))
            time = tl.load(gate + VALUES, live, 0.0).to(tl.float32) + time_bias
            log_decay = tl.where(live, _log_decay(rate, time), 0.0)
            change, read = _chunk(matrix, query, keys, value, strength, log_decay, stop - position > 1)
            tl.store(out + row[None, :] * (VALUES * SIZE) + value_column, read.to(dtype), live[None, :])
            if position < settling:
                matrix = _updated(matrix, change, keys, log_decay)
            else:
                tl.store(changes + (position - settling + token)[None, :] * UPDATE, change, live[None, :])
            position = stop


@triton.jit
def _chunk(
    matrix: tl.tensor, query: tl.tensor, key: tl.tensor, value: tl.tensor, strength: tl.tensor,
    log_decay: tl.tensor, several: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Each token's change and what its query reads, as [strip, token], from the matrix before them all.

    A change depends on the earlier ones whose keys overlap its own, so they solve a triangular system.
    """
    token, total = tl.arange(0, key.shape[0]), tl.cumsum(log_decay, 0)
    earlier, later, since_start = token[:, None], token[None, :], tl.exp(total)[None, :]
    between = tl.exp(tl.where(earlier <= later, total[None, :] - total[:, None], -float("inf")))
    change = strength[None, :] * (value.to(tl.float32) - since_start * _dot(matrix, tl.trans(key)))
    if several:
        system = _dot(key, tl.trans(key)) * between * strength[None, :]
        # The inverse of the diagonal blocks of 2 tokens, then of 4, 8 and 16.
        inverse = tl.where(earlier == later, 1.0, tl.where((earlier ^ later) == 1, -system, 0.0))
        PRECISION: tl.constexpr = "ieee" if key.dtype == tl.float32 else "tf32"
        for level in tl.static_range(1, 4):
            corners = tl.where((earlier ^ later) >> level == 1, system, 0.0)
            inverse -= tl.dot(
                tl.dot(inverse, corners, input_precision=PRECISION), inverse, input_precision=PRECISION
            )
        change = _dot(change, inverse.to(key.dtype))
    overlap = (_dot(key, tl.trans(query)) * between).to(key.dtype)
    return change, since_start * _dot(matrix, tl.trans(query)) + _dot(change, overlap)


@triton.jit
def _updated(matrix: tl.tensor, change: tl.tensor, key: tl.tensor, log_decay: tl.tensor) -> tl.tensor:
    total = tl.sum(log_decay)
    faded = change * tl.exp(tl.minimum(total - tl.cumsum(log_decay, 0), 0.0))[None, :]
    return matrix * tl.exp(total) + _dot(faded, key)


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """In the precision of `right`, with float32 sums."""
    return tl.dot(left.to(right.dtype), right, input_precision="ieee")


@triton.jit
def _norm_and_note(
    x: tl.tensor, convolved: tl.tensor, gates: tl.tensor, rates: tl.tensor, time_biases: tl.tensor,
    scale: tl.tensor, eps: tl.tensor, states: tl.tensor, out: tl.tensor,
    slots: tl.tensor, positions: tl.tensor, count: tl.tensor, found: tl.tensor, ends: tl.tensor,
    KEYS: tl.constexpr, VALUES: tl.constexpr, SIZE: tl.constexpr, STATE: tl.constexpr,
    LAG: tl.constexpr, UPDATES: tl.constexpr, DECAYS: tl.constexpr,
    TAPS: tl.constexpr, INPUTS: tl.constexpr, ROWS: tl.constexpr,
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
            tl.store(state + DECAYS + LAG * VALUES, settled.to(tl.float32), live & (position == end - 1))
            tl.store(found, 0, tl.program_id(0) == 0)
        if head >= 2 * KEYS:
            member = head - 2 * KEYS
            time = tl.load(gates + row * (2 * VALUES) + VALUES + member, kept, 0.0).to(tl.float32)
            decay = _log_decay(tl.load(rates + member), time + tl.load(time_biases + member))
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
