"""The CPU's matmuls of 4-bit and 8-bit weights, from checkpoints and quantized at load."""

import pytest
import torch

from marc_kernels import packing
from marc_kernels.cpu import CpuKernels, instruction_sets
from marc_kernels.quantized import Quantized
from tests.kernels.steps import ints, make_rows, poisoned
from tests.kernels.test_cpu import matmul

pytestmark = pytest.mark.parametrize("name", instruction_sets())

# A coding, the inputs in all and in a group, and the offsets in units of the scale: any, or this one.
CHECKPOINTS = [
    ("int4", 160, 32, "any"),
    ("int4", 192, 64, -8),
    ("int4", 512, 256, "any"),
    ("int8", 96, 32, None),
    ("int8", 192, 96, "any"),
    ("int8", 203, 203, None),
    ("mxfp4", 96, 32, None),
]


def checkpoint(coding, inputs, group, offset, outputs=70):
    """With scales and offsets that 11 bits hold, at a size that float16 does not."""
    low, high, dtype = (-128, 128, torch.int8) if coding == "int8" else (0, 16, torch.uint8)
    codes = torch.randint(low, high, (outputs, inputs), dtype=dtype)
    codes[0], codes[1], codes[2] = low, high - 1, 7  # the largest sums
    scales, offsets = torch.randint(-60, 60, (2, outputs, inputs // group)) * 2.0**-30
    return Quantized(coding, codes, scales, offsets if offset == "any" else offset and offset * scales)


def whole_inputs(rows, inputs):
    """Rounding to 8 bits leaves these as they are, in groups of any size."""
    x = torch.randint(-127, 128, (rows, inputs)).float()
    x[:, ::32], x[0], x[1] = 127, 127, -127
    return x * 2.0 ** torch.randint(18, 24, (rows, 1))


def embedded(kernels, weight, outputs, inputs):
    out, rows = (
        poisoned(kernels, outputs, inputs),
        make_rows(kernels, [0] * outputs, range(outputs), [0] * outputs),
    )
    kernels.embed(ints(kernels, [range(outputs)]), rows, weight, out)
    return out[:outputs]


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize("kind", CHECKPOINTS, ids=str)
def test_a_checkpoints_weights_are_held_and_multiplied_exactly(name, kind, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK", 1)
    torch.manual_seed(0)
    kernels, gate, up = CpuKernels(torch.bfloat16, name, threads=2), checkpoint(*kind), checkpoint(*kind)
    x, bias = whole_inputs(27, kind[1]), torch.randn(70)
    assert torch.equal(embedded(kernels, kernels.pack_vocabulary(up), *up.shape), up.dequantized())
    gates, ups = (x.double() @ each.dequantized().double().T for each in (gate, up))
    for rows in (1, 2, 3, 5, 27):
        assert error(matmul(kernels, x[:rows], kernels.pack(up, bias), 70), ups[:rows] + bias) < 1e-6
    found = matmul(kernels, x, kernels.pack_gated(gate, up), 70, "gated_linear")
    assert error(found, torch.nn.functional.silu(gates) * ups) < 1e-5


@pytest.mark.parametrize("kind", CHECKPOINTS, ids=str)
def test_a_rows_product_with_a_checkpoint_is_the_same_in_any_batch(name, kind):
    torch.manual_seed(0)
    kernels, x = CpuKernels(torch.bfloat16, name, threads=3), torch.randn(27, kind[1])
    weight = kernels.pack(checkpoint(*kind))
    whole = matmul(kernels, x, weight, 70)
    for rows in range(1, 14):
        assert torch.equal(matmul(kernels, x[-rows:], weight, 70), whole[-rows:])


def test_fp8_weights_lose_far_less_than_fp8_did(name):
    torch.manual_seed(0)
    kernels, x = CpuKernels(torch.bfloat16, name, quantize="int4"), torch.randn(9, 256)
    weight = Quantized("fp8", (torch.randn(70, 256) * 50).to(torch.float8_e4m3fn), torch.rand(70, 2) / 1000)
    assert error(matmul(kernels, x, kernels.pack(weight), 70), x @ weight.dequantized().T) < 0.01


@pytest.mark.parametrize(("coding", "limit"), [("int8", 0.0068), ("int4", 0.073)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("size", [1e-4, 1, 300])
def test_normal_weights_of_any_size_lose_little_at_load(name, coding, limit, dtype, size):
    torch.manual_seed(0)
    kernels, weight = (
        CpuKernels(torch.bfloat16, name, quantize=coding),
        (torch.randn(70, 501) * size).to(dtype),
    )
    weight[3] = 0
    packed, x = kernels.pack(weight), torch.randn(14, 501)
    held = embedded(kernels, packed, 70, 501)
    assert error(held, weight.float()) < limit and held[3].abs().max() < 1e-7
    assert error(matmul(kernels, x, packed, 70), x @ held.T) < 0.008


def test_an_outlier_among_the_inputs_coarsens_its_neighbours_less_than_in_blocks_of_32(name):
    torch.manual_seed(0)
    kernels = CpuKernels(torch.bfloat16, name, quantize="int8")
    x, weight = torch.randn(9, 256), torch.randn(64, 256)
    x[:, 7], weight[:, 7] = 200, 0
    blocks = x.unflatten(1, (-1, 32))
    scales = blocks.abs().amax(-1, keepdim=True) / 127
    by_block, packed = ((blocks / scales).round() * scales).flatten(1), kernels.pack(weight)
    held = embedded(kernels, packed, 64, 256)
    assert error(matmul(kernels, x, packed, 64), x @ held.T) < error(by_block @ held.T, x @ held.T) / 3


@pytest.mark.parametrize("coding", ["int8", "int4"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e9])
def test_a_weight_that_no_scale_can_hold_spoils_its_own_output(name, coding, value):
    kernels, weight = CpuKernels(torch.bfloat16, name, quantize=coding), torch.ones(33, 200)
    weight[:32, 150:182].fill_diagonal_(value)
    finite = matmul(kernels, torch.ones(1, 200), kernels.pack(weight), 33)[0].isfinite()
    assert not finite[:32].any() and finite[32]


@pytest.mark.parametrize("coding", [None, "int8", "int4"])
def test_matrices_are_packed_alike_whatever_their_type_strides_and_alignment(name, coding):
    torch.manual_seed(0)
    kernels, x = CpuKernels(torch.float32, name, quantize=coding), torch.randn(3, 131)
    gate, up = torch.randn(1 + 2 * 17 * 131).bfloat16()[1:].view(2, 17, 131)
    pairs = [(gate.float(), up.float()), (gate, up), (gate, up.double().T.contiguous().T)]
    first, *others = (matmul(kernels, x, kernels.pack_gated(*pair), 17, "gated_linear") for pair in pairs)
    assert all(torch.equal(first, other) for other in others)
