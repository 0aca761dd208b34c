"""What the CPU back end guarantees beyond the common reference."""

import numpy as np
import pytest
import torch

from marc_kernels.cpu import CpuKernels, instruction_sets
from marc_kernels.ops import PAGE, Heads
from tests.kernels.steps import Forest, ints, make_rows, padded, poisoned


def matmul(kernels, x, weight, outputs, operation="linear"):
    out = torch.full((len(x), outputs), torch.nan)
    getattr(kernels, operation)(x, weight, out, ints(kernels, [len(x)]))
    return out


@pytest.mark.parametrize("quantize", [None, "int8", "int4"])
def test_a_rows_matmul_is_the_same_at_every_row_count(cpu_kernels, quantize):
    kernels = CpuKernels(cpu_kernels.dtype, cpu_kernels.name, quantize=quantize)
    torch.manual_seed(0)
    x, (gate, up) = torch.randn(40, 200), torch.randn(2, 70, 200)
    for operation, weight in [("linear", kernels.pack(up)), ("gated_linear", kernels.pack_gated(gate, up))]:
        whole = matmul(kernels, x, weight, 70, operation)
        for rows in range(1, 27):
            assert torch.equal(matmul(kernels, x[-rows:], weight, 70, operation), whole[-rows:])


@pytest.mark.parametrize("quantize", [None, "int8", "int4"])
def test_a_long_matmul_taken_in_slices_equals_one_taken_whole(cpu_kernels, quantize):
    kernels = CpuKernels(cpu_kernels.dtype, cpu_kernels.name, quantize=quantize)
    torch.manual_seed(0)
    x, (gate, up) = torch.randn(27, 13001), torch.randn(2, 70, 13001)
    for operation, weight in [("linear", kernels.pack(up)), ("gated_linear", kernels.pack_gated(gate, up))]:
        alone = torch.cat([matmul(kernels, row[None], weight, 70, operation) for row in x])
        assert torch.equal(matmul(kernels, x, weight, 70, operation), alone)


@pytest.mark.parametrize("name", instruction_sets())
def test_float32_is_the_same_from_weights_kept_in_bfloat16(name):
    kernels, x, weight = CpuKernels(torch.float32, name), torch.randn(9, 96), torch.randn(64, 96).bfloat16()
    narrow, wide = (matmul(kernels, x, kernels.pack(w), 64) for w in (weight, weight.float()))
    assert torch.equal(narrow, wide)


def with_rare_exponents(rare):
    """A matrix whose first block has 16 common high bytes, and `rare` others."""
    weight = (torch.randn(70, 200) * 0.02).bfloat16()
    weight[5], weight[40, 50], weight[41, 70] = 0, torch.inf, 1e-40
    high = torch.cat([0x30 + torch.arange(1024 - rare) % 16, 0x10 + torch.arange(rare)])
    bits = (high[torch.randperm(1024)] << 8 | torch.randint(256, (1024,))).short()
    weight[:32, :32] = bits.view(torch.bfloat16).view(32, 32)
    return weight


@pytest.mark.skipif("avx512_bf16" not in instruction_sets(), reason="only that set keeps weights compact")
@pytest.mark.parametrize(("rare", "fits"), [(0, True), (1, True), (15, True), (16, False)])
def test_compact_weights_lose_no_bit(rare, fits):
    torch.manual_seed(rare)
    weight, x = with_rare_exponents(rare), torch.randn(27, 200)
    compact, plain = (CpuKernels(torch.bfloat16, compact_weights=on) for on in (True, False))
    small, large = compact.pack(weight), plain.pack(weight)
    assert compact.spared_bytes == large.panels.nbytes - small.panels.nbytes
    assert small.panels.nbytes / large.panels.nbytes == (12.5 / 16 if fits else 1)
    for rows in range(1, 28):
        assert torch.equal(matmul(compact, x[:rows], small, 70), matmul(plain, x[:rows], large, 70))
    out, rows = poisoned(compact, 70, 200), make_rows(compact, [0] * 70, range(70), [0] * 70)
    compact.embed(ints(compact, [range(70)]), rows, small, out)
    assert torch.equal(out[:70], weight.float())


def test_fetching_pages_during_matmuls_changes_no_result(cpu_kernels):
    def step(readahead):
        torch.manual_seed(0)
        kernels = CpuKernels(cpu_kernels.dtype, cpu_kernels.name, threads=3, readahead=readahead)
        forest = Forest(kernels, Heads(4, 2, 16), [(0, 0, 70), *[(0, 1, 70)] * 29])
        forest.step([(slot, 69, 70) for slot in range(30)])
        x, weight = torch.randn(30, 64), kernels.pack(torch.randn(64, 64))
        query, out = torch.empty(30, 4, 16), torch.empty(30, 64)

        def layers():
            for given in (x, out):
                kernels.linear(given, weight, query.flatten(1), ints(kernels, [30]))
                kernels.attention(query, forest.cache, forest.plan, out)

        kernels.record(layers)()
        return out

    assert torch.equal(step(readahead=True), step(readahead=False))


@pytest.mark.parametrize("quantize", [None, "int8", "int4"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_an_input_that_is_not_finite_spoils_its_own_row_wherever_it_stands(cpu_kernels, quantize, value):
    kernels = CpuKernels(cpu_kernels.dtype, cpu_kernels.name, quantize=quantize)
    x = torch.ones(65, 64).fill_diagonal_(value)
    finite = matmul(kernels, x, kernels.pack(torch.ones(32, 64)), 32).isfinite()
    assert not finite[:64].any() and finite[64].all()


@pytest.mark.parametrize("heads", [Heads(9, 3, 64), Heads(1, 1, 80)])
@pytest.mark.parametrize("window", [None, 37])
def test_attention_is_the_same_in_prefill_in_decode_and_beside_other_rows(cpu_kernels, heads, window):
    torch.manual_seed(0)
    forest = Forest(cpu_kernels, heads, [(0, 0, 90), (0, 2, 75), (0, 1, 50)], spread=2, window=window)
    together = forest.step([(0, 0, 90), (1, 64, 75), (2, 32, 50)])[1]
    alone = [forest.step([(0, p, p + 1)])[1] for p in range(90)]
    alone += [forest.step([span])[1] for span in [(1, 64, 66), (1, 66, 75), (2, 32, 50)]]
    assert torch.equal(torch.cat(alone), together)


@pytest.mark.parametrize(("shared", "reads"), [(True, 10 + 8), (False, 11 * 8)])
def test_a_shared_page_is_read_once_for_the_rows_under_it(shared, reads):
    kernels = CpuKernels(torch.float32, threads=1, shared_attention=shared)
    table = np.array([[*range(10), 10 + slot] for slot in range(8)], np.int32)
    plan = kernels.empty_plan(Heads(4, 4, 16), 8, *table.shape)
    kernels.plan_attention(plan, table, np.arange(8, dtype=np.int32), np.full(8, 10 * PAGE, np.int32))
    assert plan.native.page_reads == reads


def test_rows_whose_windows_start_on_different_pages_still_read_a_shared_page_once():
    kernels = CpuKernels(torch.float32, threads=1)
    table = np.array([[*range(10), 10 + slot] for slot in range(8)], np.int32)
    plan = kernels.empty_plan(Heads(4, 4, 16), 8, *table.shape, window=3 * PAGE + 16)
    position = 10 * PAGE + np.array([31, 0] * 4, np.int32)  # they see pages from 7 on, and from 6 on
    kernels.plan_attention(plan, table, np.arange(8, dtype=np.int32), position)
    assert plan.native.page_reads == 4 + 3 + 8


def test_wrong_shapes_types_and_indices_are_refused():
    kernels = CpuKernels(torch.float32)
    weight, x, one = kernels.pack(torch.ones(32, 64)), torch.ones(2, 64), ints(kernels, [1])
    for given, out in [(x[:, :32], (2, 32)), (x.double(), (2, 32)), (x, (2, 33)), (x, (1, 32))]:
        with pytest.raises(ValueError, match=r"wrong type|does not match"):
            kernels.linear(given, weight, torch.empty(out), one)
    with pytest.raises(IndexError, match="row count"):
        kernels.linear(x, weight, torch.empty(2, 32), ints(kernels, [3]))
    for token, slot, position in [(32, 0, 0), (-1, 0, 0), (0, 1, 0), (0, 0, 1)]:
        rows = make_rows(kernels, [slot], [position], [0])
        with pytest.raises(IndexError):
            kernels.embed(ints(kernels, [[token]]), rows, weight, padded(kernels, x[:1]))
    forest = Forest(kernels, Heads(1, 1, 16), [(0, 0, 5)])
    forest.table[0, 0] = len(forest.cache)
    with pytest.raises(IndexError, match="KV index"):
        forest.step([(0, 0, 5)])
