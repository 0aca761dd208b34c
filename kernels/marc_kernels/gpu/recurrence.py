"""The recurrence of the gated delta rule. A program writes only what no other reads.

A decoding step waits on the states' matrices, so they are read in every step and written in few. A matrix
holds a sequence's first `settled` tokens, a multiple of `DELTA_LAG`. Each later token's update,
matrix = decay * matrix + key x change, is kept beside it and applied again at each read. The last token is
always among those, which is how it can be taken back.

A state is, in float32:

    matrices  [value head, key element, value element]
    updates   [position % DELTA_LAG, each key head's key and each value head's change, size]
    inputs    [position % taps, convolved head, size]
    decays    [position % DELTA_LAG, value head], as logarithms
    settled
"""

import triton
import triton.language as tl

from marc_kernels.gpu.rowwise import _one_plus_decay

CHUNK = tl.constexpr(16)


@triton.jit
def log_decay_of(rate: tl.tensor, time: tl.tensor) -> tl.tensor:
    return -rate * tl.where(time > 20, time, tl.log(_one_plus_decay(-time)))


@triton.jit
def note_sequences(
    listed: tl.tensor, chosen: tl.tensor, row: tl.tensor, slot: tl.tensor, position: tl.tensor,
    settled: tl.tensor,
) -> None:  # fmt: skip
    """Adds the chosen first rows to a list: a count, and from word 4 on, four words for each sequence."""
    before = tl.atomic_add(listed, tl.sum(chosen.to(tl.int32)))
    entry = listed + 4 * (before + tl.cumsum(chosen.to(tl.int32), 0))
    tl.store(entry, row.to(tl.int32), chosen)
    tl.store(entry + 1, slot, chosen)
    tl.store(entry + 2, position, chosen)
    tl.store(entry + 3, settled.to(tl.int32), chosen)


@triton.jit
def _entry(listed: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, ...]:
    entry = listed + 4 * (index + 1)
    return tl.load(entry).to(tl.int64), tl.load(entry + 1), tl.load(entry + 2), tl.load(entry + 3)


@triton.jit
def decode(
    convolved: tl.tensor, gates: tl.tensor, rates: tl.tensor, time_biases: tl.tensor, states: tl.tensor,
    out: tl.tensor, listed: tl.tensor,
    KEYS: tl.constexpr, VALUES: tl.constexpr, SIZE: tl.constexpr, STATE: tl.constexpr,
    LAG: tl.constexpr, UPDATES: tl.constexpr, DECAYS: tl.constexpr,
) -> None:  # fmt: skip
    """Sequences with one row. The kept updates are applied to what is read, which is less work."""
    UPDATE: tl.constexpr = (KEYS + VALUES) * SIZE
    head, token = tl.program_id(0), tl.arange(0, LAG)[:, None]
    down, along = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    key_start, value_start = head // (VALUES // KEYS) * SIZE, (KEYS + head) * SIZE
    for index in range(tl.program_id(1), tl.load(listed), tl.num_programs(1)):
        row, slot, position, settled = _entry(listed, index)
        state, inputs = states + slot.to(tl.int64) * STATE, convolved + row * (UPDATE + KEYS * SIZE)
        query, key = inputs + key_start, inputs + KEYS * SIZE + key_start
        value = inputs + KEYS * SIZE + value_start
        cells, kept = state + head * SIZE * SIZE + (down * SIZE + along), settled + token < position
        old_keys, old_changes = state + UPDATES + key_start, state + UPDATES + value_start
        matrix = tl.load(cells, along < tl.where(settled > 0, SIZE, 0), 0.0)
        keys = tl.load(old_keys + (token * UPDATE + along), kept, 0.0)
        changes = tl.load(old_changes + (token * UPDATE + along), kept, 0.0)
        gate, log_decays = gates + row * (2 * VALUES) + head, state + DECAYS + head
        time = tl.load(gate + VALUES).to(tl.float32) + tl.load(time_biases + head)
        total = log_decay_of(tl.load(rates + head), time)
        since = tl.zeros((LAG, 1), tl.float32) + total
        for each in tl.static_range(LAG):
            log_decay = tl.load(log_decays + each * VALUES, settled + each < position, 0.0)
            total += log_decay
            since += tl.where(token < each, log_decay, 0.0)

        updates = tl.exp(total), keys, changes * tl.exp(since)
        change = tl.load(value + along).to(tl.float32) - _read(matrix, updates, key, down, along)
        change /= _one_plus_decay(tl.load(gate).to(tl.float32))
        overlap = tl.sum(tl.load(query + along).to(tl.float32) * tl.load(key + along).to(tl.float32), 1)
        read = _read(matrix, updates, query, down, along) + overlap[:, None] * change
        tl.store(out + (row * VALUES + head) * SIZE + along, read.to(out.dtype.element_ty))

        if position == settled + LAG:
            matrix = tl.load(cells, along < tl.where(settled > 0, SIZE, 0), 0.0)  # again, to spare registers
            for older in range(LAG):
                matrix *= tl.exp(tl.load(log_decays + older * VALUES))
                old_key = tl.load(old_keys + older * UPDATE + down)
                matrix += old_key * tl.load(old_changes + older * UPDATE + along)
            tl.store(cells, matrix)
        tl.debug_barrier()  # All threads must have read the changes that one of them overwrites.
        tl.store(old_changes + position % LAG * UPDATE + along, change)


@triton.jit
def _read(
    matrix: tl.tensor, updates: tl.tuple, vector: tl.tensor, down: tl.tensor, along: tl.tensor
) -> tl.tensor:
    """vector @ (decay * matrix + keys.T @ changes)."""
    decay, keys, changes = updates
    overlaps = tl.sum(keys * tl.load(vector + along).to(tl.float32), 1)[:, None]
    direct = tl.sum(matrix * tl.load(vector + down).to(tl.float32), 0)
    return (decay * direct + tl.sum(changes * overlaps, 0))[None, :]


@triton.jit
def prefill(
    convolved: tl.tensor, gates: tl.tensor, rates: tl.tensor, time_biases: tl.tensor, states: tl.tensor,
    out: tl.tensor, listed: tl.tensor, ends: tl.tensor,
    KEYS: tl.constexpr, VALUES: tl.constexpr, SIZE: tl.constexpr, STATE: tl.constexpr,
    LAG: tl.constexpr, UPDATES: tl.constexpr, DECAYS: tl.constexpr, STRIP: tl.constexpr,
) -> None:  # fmt: skip
    """Sequences with several rows, in chunks. A program holds a strip of a matrix, transposed."""
    UPDATE: tl.constexpr = (KEYS + VALUES) * SIZE
    CHANNELS: tl.constexpr = UPDATE + KEYS * SIZE
    dtype = convolved.dtype.element_ty
    head, token = tl.program_id(0) // (SIZE // STRIP), tl.arange(0, CHUNK)
    down, along = tl.arange(0, STRIP)[:, None], tl.arange(0, SIZE)[None, :]
    part, strip = tl.program_id(0) % (SIZE // STRIP), tl.program_id(0) * STRIP
    key_start = head // (VALUES // KEYS) * SIZE
    rate, time_bias = tl.load(rates + head), tl.load(time_biases + head)
    for index in range(tl.program_id(1), tl.load(listed), tl.num_programs(1)):
        row, slot, position, settled = _entry(listed, index)
        state, end = states + slot.to(tl.int64) * STATE, tl.load(ends + slot)
        cells, kept = state + head * SIZE * SIZE + part * STRIP, settled + token < position
        keys, changes = state + UPDATES + key_start, state + UPDATES + KEYS * SIZE + strip
        matrix = _updated(
            tl.load(cells + (along * SIZE + down), down < tl.where(settled > 0, STRIP, 0), 0.0),
            tl.load(changes + (token[None, :] * UPDATE + down), kept[None, :], 0.0),
            tl.load(keys + (token[:, None] * UPDATE + along), kept[:, None], 0.0).to(dtype),
            tl.load(state + DECAYS + head + token * VALUES, kept, 0.0),
        )
        tl.debug_barrier()  # All threads must have read the changes that one of them overwrites.

        settling = (end - 1) // LAG * LAG
        while position < end:
            if position == settling and position > settled:
                tl.store(cells + (along * SIZE + down), matrix)
            count = tl.minimum(CHUNK, tl.where(position < settling, settling, end) - position)
            inputs, live = convolved + row * CHANNELS, token < count
            query = tl.load(inputs + key_start + (token[:, None] * CHANNELS + along), live[:, None], 0.0)
            inputs += KEYS * SIZE
            key = tl.load(inputs + key_start + (token[:, None] * CHANNELS + along), live[:, None], 0.0)
            inputs += KEYS * SIZE
            value = tl.load(inputs + strip + (token[None, :] * CHANNELS + down), live[None, :], 0.0)
            gate = gates + row * (2 * VALUES) + head + token * (2 * VALUES)
            strength = 1 / _one_plus_decay(tl.load(gate, live, 0.0).to(tl.float32))
            time = tl.load(gate + VALUES, live, 0.0).to(tl.float32) + time_bias
            log_decay = tl.where(live, log_decay_of(rate, time), 0.0)
            change, read = _chunk(matrix, query, key, value, strength, log_decay)
            results = out + row * (VALUES * SIZE) + strip
            tl.store(results + (token[None, :] * (VALUES * SIZE) + down), read.to(dtype), live[None, :])
            if position < settling:
                matrix = _updated(matrix, change, key, log_decay)
            else:
                places = changes + (position - settling) * UPDATE
                tl.store(places + (token[None, :] * UPDATE + down), change, live[None, :])
            position += count
            row += count


@triton.jit
def _chunk(
    matrix: tl.tensor, query: tl.tensor, key: tl.tensor, value: tl.tensor, strength: tl.tensor,
    log_decay: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Each token's change and what its query reads, as [strip, token], from the matrix before them all.

    A change depends on the earlier ones whose keys overlap its own, so they solve a triangular system.
    """
    token, total = tl.arange(0, key.shape[0]), tl.cumsum(log_decay, 0)
    earlier, later, since_start = token[:, None], token[None, :], tl.exp(total)[None, :]
    between = tl.exp(tl.where(earlier <= later, total[None, :] - total[:, None], -float("inf")))
    change = strength[None, :] * (value.to(tl.float32) - since_start * _dot(matrix, tl.trans(key)))
    system = _dot(key, tl.trans(key)) * between * strength[None, :]
    # The inverse of its diagonal blocks of 2 tokens, then of 4, 8 and 16. A power series would cancel badly.
    inverse = tl.where(earlier == later, 1.0, tl.where((earlier ^ later) == 1, -system, 0.0))
    PRECISION: tl.constexpr = "ieee" if key.dtype == tl.float32 else "tf32"
    for level in tl.static_range(1, 4):
        corners = tl.where((earlier ^ later) >> level == 1, system, 0.0)
        left = tl.dot(inverse, corners, input_precision=PRECISION)
        inverse -= tl.dot(left, inverse, input_precision=PRECISION)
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
