"""Whatever crosses into C++ is refused, or is used within its bounds. `scripts/sanitize` sees reads too."""

from contextlib import suppress

import numpy as np
import pytest

from marc_kernels import _cpu
from marc_kernels.ops import PAGE, Setting
from marc_kernels.packing import AT_LOAD, PanelLayout

ROWS, WIDTH, HEADS, SIZE, VOCABULARY, SLOTS, CONTEXT = 26, 40, 2, 16, 50, 3, 40
WILD = {
    "i": [-(2**31), -1, 0, 3, 27, 39, 40, 64, 2**31 - 1],
    "f": [np.nan, np.inf, -np.inf, -1, 0, 1e-44, 3e38],
}
GUARD = 4096


def floats(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def ints(*shape, value=0):
    return np.full(shape, value, np.int32)


def plan():
    made = _cpu.Plan(5)
    made.build(ints(SLOTS, 2, value=1), ints(ROWS), np.arange(ROWS, dtype=np.int32), 2, True)
    return made


def rows():
    return [ints(1, value=ROWS), ints(ROWS), np.arange(ROWS, dtype=np.int32), ints(ROWS, value=PAGE)]


LAYOUTS = [
    *map(PanelLayout, ["float32", "bfloat16", "int8", "mxfp4"]),
    PanelLayout("int4", 64, offsets=True),
    *AT_LOAD.values(),
]


def source(layout, inputs=WIDTH):
    """What is packed in this layout."""
    if layout.storage == "float32" or layout.rotated:
        return floats(VOCABULARY, inputs)
    wide = layout.storage in ("bfloat16", "compact")
    return (
        np.full((VOCABULARY, inputs), 0x3F80, np.uint16) if wide else np.ones((VOCABULARY, inputs), np.uint8)
    )


def weights(machine, layout, inputs=WIDTH):
    packed = [np.zeros((2, -(-inputs // layout.group), _cpu.group_bytes(layout)), np.uint8), layout]
    assert machine.pack([source(layout, inputs)], packed)
    return packed


def calls(machine, kinds):
    """Each operation with valid arguments."""
    tokens, count, x = ints(SLOTS, CONTEXT), ints(1, value=ROWS), floats(ROWS, WIDTH)
    query, pages = floats(ROWS, HEADS, SIZE), floats(2, 1, 2, PAGE * SIZE)

    def pack(parts, out):
        machine.pack(parts, out)
        return _cpu.soft_cap(x.copy(), 30, count)

    for kind in kinds:
        yield pack, [[source(kind)], weights(machine, kind)]
        yield pack, [[source(kind)[:20].copy(), source(kind)[:20].copy()], weights(machine, kind)]
        yield _cpu.embed, [tokens, rows(), weights(machine, kind), x]
        matmul = [x, weights(machine, kind), floats(64), floats(ROWS, VOCABULARY), count]
        yield _cpu.linear, [*matmul, "none", False]
    yield _cpu.add_norm, [x, floats(WIDTH), x.copy(), floats(WIDTH), 1e-6, 1, 1, x.copy(), count]
    gate_up, down = (
        [[weights(machine, kind, inputs), floats(64)] for kind in kinds[3:5]] for inputs in (WIDTH, 20)
    )
    routes = [floats(2), x.copy(), floats(ROWS, 2, 20), floats(ROWS, 2, WIDTH), x.copy(), count]
    yield _cpu.experts, [x, floats(ROWS, 3), gate_up, down, *routes, "clamped_swiglu", False, False]
    yield _cpu.soft_cap, [x.copy(), 30, count]
    yield _cpu.patches, [floats(2, 5, 5, 3), 3, 2, floats(18, 27), ints(1, value=2)]
    qkv, rotary = floats(ROWS, (HEADS + 2) * SIZE), floats(CONTEXT, SIZE)
    norms = [floats(HEADS * SIZE), floats(SIZE), floats(SIZE)]
    yield _cpu.rope_store, [qkv, rotary, floats(CONTEXT), *norms, 1e-6, rows(), query, pages]
    yield _cpu.rope_store, [floats(ROWS, 2 * SIZE), *[None] * 5, 0.0, rows(), None, pages]
    yield _cpu.attention, [query, pages, plan(), 4, floats(ROWS, HEADS * SIZE), True, floats(HEADS)]
    yield _cpu.gather, [x, ints(4, value=25), floats(4, WIDTH), ints(1, value=4)]
    sampled = [ints(1, value=4), ints(4, value=25), floats(4, len(Setting)) * 2, ints(SLOTS, 2, value=-1)]
    yield (
        _cpu.sample,
        [floats(4, VOCABULARY), rows(), *sampled, floats(SLOTS, 3, 2), tokens, ints(4), floats(4)],
    )


def replacing(arguments, changes):
    """The arguments with each array in turn replaced by each of its changes, and that replacement."""
    for place, argument in enumerate(arguments):
        if isinstance(argument, list):
            found = replacing(argument, changes)
        else:
            found = ((new, new) for new in changes(argument)) if isinstance(argument, np.ndarray) else ()
        for new, array in found:
            yield [*arguments[:place], new, *arguments[place + 1 :]], array


def wrong_kinds(array):
    yield array.astype(np.float64)
    yield array[None]
    yield array[:0]
    if array.size > 1:
        yield np.repeat(array, 2, axis=-1)[..., ::2]
    yield np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)
    yield np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)  # read-only


def other_sizes_and_values(array):
    rng = np.random.default_rng(array.size)
    for axis, length in enumerate(array.shape):
        for other in {1, length // 2, length - 1, length + 1}:
            yield array.take(np.arange(other) % length, axis)
    for value in WILD.get(array.dtype.kind if array.itemsize == 4 else "", []):
        yield np.full_like(array, value)
        yield np.where(rng.random(array.shape) < 0.2, value, array).astype(array.dtype)
    yield np.frombuffer(bytearray(rng.bytes(array.nbytes)), array.dtype).reshape(array.shape)


def guarded(array):
    memory = np.full(array.nbytes + 2 * GUARD, 0xA5, np.uint8)
    inner = memory[GUARD : GUARD + array.nbytes].view(array.dtype).reshape(array.shape)
    inner[...] = array
    return inner


@pytest.fixture(params=_cpu.instruction_sets())
def machine_and_calls(request):
    machine = _cpu.Machine(request.param, 1)  # threads would race where rows name the same KV index
    kinds = [*LAYOUTS, *[PanelLayout("compact")] * machine.compacts]
    return machine, list(calls(machine, kinds))


def test_an_array_of_the_wrong_type_rank_or_layout_is_refused(machine_and_calls):
    machine, valid = machine_and_calls
    for bind, arguments in valid:
        machine.run(_cpu.Program([bind(*arguments)]))
        for changed, _ in replacing(arguments, wrong_kinds):
            with pytest.raises(ValueError):
                bind(*changed)


def test_an_array_of_any_size_and_values_is_refused_or_kept_within(machine_and_calls):
    machine, valid = machine_and_calls

    def changes(array):  # bare too, since a sanitizer cannot see reads from a guard
        return (made for new in other_sizes_and_values(array) for made in (new.copy(), guarded(new)))

    for bind, arguments in valid:
        ran = 0
        for changed, array in replacing(arguments, changes):
            with suppress(ValueError, IndexError):
                machine.run(_cpu.Program([bind(*changed)]))
                ran += 1
            if array.base is not None:
                assert (array.base[:GUARD] == 0xA5).all() and (array.base[-GUARD:] == 0xA5).all()
        assert ran


def test_a_plan_of_any_tables_is_refused_or_read_within_the_cache(machine_and_calls):
    machine, made = machine_and_calls[0], _cpu.Plan(5)
    out = guarded(floats(ROWS, HEADS * SIZE))
    program = _cpu.Program(
        [_cpu.attention(floats(ROWS, HEADS, SIZE), floats(2, 1, 2, PAGE * SIZE), made, 4, out, True, None)]
    )
    tables, outcomes = [ints(SLOTS, 2, value=1), ints(ROWS), ints(ROWS, value=35)], set()
    for changed, _ in replacing(tables, other_sizes_and_values):
        with suppress(ValueError, IndexError):
            made.build(*changed, 2, True)
        try:
            machine.run(program)  # also after a build that failed half way
            outcomes.add("ran")
        except IndexError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"} and (out.base[-GUARD:] == 0xA5).all()


@pytest.mark.parametrize("threads", [0, -1, 1025])
def test_a_thread_count_out_of_range_is_refused(threads):
    with pytest.raises(ValueError, match="thread count"):
        _cpu.Machine("portable", threads)


def test_compact_weights_are_refused_by_a_set_that_cannot_read_them():
    layout, machine = PanelLayout("compact"), _cpu.Machine("portable", 1)
    weight = np.zeros((2, 2, _cpu.group_bytes(layout)), np.uint8), layout
    matmul = _cpu.linear(floats(1, 64), weight, None, floats(1, 64), ints(1, value=1), "none", False)
    for op in (matmul, _cpu.embed(ints(SLOTS, CONTEXT), rows(), weight, floats(ROWS, WIDTH))):
        with pytest.raises(ValueError, match="no compact weights"):
            machine.run(_cpu.Program([op]))


@pytest.mark.parametrize(
    "layout",
    [
        *(PanelLayout("int8", group) for group in (0, -32, 48, 160)),
        *(
            PanelLayout("int8", 64, rotated=True),
            PanelLayout("int4", 128, rotated=True),
            PanelLayout("nested", 128),
        ),
        *(PanelLayout("bfloat16", 64), PanelLayout("int3")),
    ],
)
def test_a_layout_that_no_loop_reads_is_refused(layout):
    with pytest.raises(ValueError, match=r"layout is wrong|storage is unknown"):
        _cpu.group_bytes(layout)
