"""Our own matmuls, for every coding and tile. Sizes are real on a GPU, and small elsewhere."""

import pytest
import torch

from marc_kernels import reference, rounding
from marc_kernels.ops import PAGE, Heads
from marc_kernels.quantized import FP8, Quantized
from tests.devices import ON_GPU, TRITON_DEVICE
from tests.kernels.steps import Forest, ints, make_rows, padded, poisoned, rounded
from tests.kernels.test_ops import NESTED, assert_rows_match

pytest.importorskip("triton")

from marc_kernels.gpu import TritonKernels, fp8, matmul

DTYPE = torch.bfloat16 if ON_GPU else torch.float16
pytestmark = pytest.mark.gpu_or_interpreter
needs_fp8 = pytest.mark.skipif(
    ON_GPU and torch.cuda.get_device_capability() < (8, 9), reason="this card has no FP8"
)


@pytest.fixture
def kernels():
    torch.manual_seed(0)
    return TritonKernels(torch.device(TRITON_DEVICE), DTYPE)


def random_quantized(coding, outputs, inputs, groups, offsets=False):
    """Every code occurs, and scales have either sign."""
    codes = torch.randint(16 if coding in ("int4", "mxfp4") else 256, (outputs, inputs), dtype=torch.uint8)
    if coding == "fp8":
        codes = codes.masked_fill(codes & 127 == 127, 0).view(FP8)  # no NaN
    elif coding == "int8":
        codes = codes.view(torch.int8)
    scales = (torch.randn(2, outputs, groups) / codes.float().std() / inputs**0.5).bfloat16().float()
    return Quantized(coding, codes, scales[0], 8 * scales[1] if offsets else None)


def assert_matmuls_match(kernels, x, make, operand=False):
    """Plain with a bias, and gated."""
    rows, count, (gate, up) = len(x), ints(kernels, [len(x)]), (make(), make())
    floats = [each.dequantized() if isinstance(each, Quantized) else each for each in (gate, up)]
    bias, given = rounded(kernels, len(gate)), padded(kernels, x)
    if operand:
        given = kernels.to_operand(given, kernels.pack(gate), count)
        assert given.dtype == FP8
        x = fp8.values(given)[:rows].cpu()
    slack = 1 + 2 * operand  # An H100 sums FP8 products in 14 bits.
    out = poisoned(kernels, rows, len(gate))
    kernels.linear(given, kernels.pack(gate, bias), out, count)
    assert_rows_match(kernels, out, reference.linear(x, floats[0], bias), slack)
    out = poisoned(kernels, rows, len(gate))
    kernels.gated_linear(given, kernels.pack_gated(gate, up), out, count)
    assert_rows_match(kernels, out, reference.gated_linear(x, *floats), slack)


CODINGS = [
    ("int4", 9, True),
    ("int4", 3, True),
    ("int8", 9, False),
    ("int8", 1, True),
    ("fp8", 3, False),
    ("mxfp4", 9, False),
]


@pytest.mark.parametrize(("coding", "groups", "offsets"), CODINGS)
def test_quantized_weights_are_multiplied_and_embedded_as_they_are(kernels, coding, groups, offsets):
    def make():
        return random_quantized(coding, 37, 288, groups, offsets)

    assert_matmuls_match(kernels, rounded(kernels, 5, 288), make)
    table, tokens = make(), ints(kernels, [[36, 0, 7]])
    out = poisoned(kernels, 3, 288, dtype=torch.float32)
    kernels.embed(tokens, make_rows(kernels, [0] * 3, range(3), [0] * 3), kernels.pack(table), out)
    assert_rows_match(kernels, out, table.dequantized()[[36, 0, 7]], slack=0.3)


@pytest.mark.parametrize("coding", ["int4", "int8", "fp8"])
def test_floats_are_quantized_at_load_a_slice_at_a_time(coding, monkeypatch):
    monkeypatch.setattr("marc_kernels.gpu.matrix.PACKED_AT_ONCE", 3 * 64)
    gate, up = torch.randn(2, 8, 64, generator=torch.Generator().manual_seed(0))
    packed = TritonKernels(torch.device(TRITON_DEVICE), DTYPE, quantize=coding).pack_gated(gate, up)
    expected = rounding.quantize(torch.cat([gate, up]).to(TRITON_DEVICE), coding).dequantized()
    assert packed.weight.nbytes == expected.numel() // (2 if coding == "int4" else 1)
    torch.testing.assert_close(packed.dequantized(0, 16), expected, rtol=0, atol=4e-3)


@needs_fp8
@pytest.mark.parametrize("groups", [1, 2])
def test_fp8_activations_meet_fp8_weights(kernels, groups):
    x = rounded(kernels, 21, 256) * 2.0 ** torch.randint(-3, 3, (21, 1))
    assert_matmuls_match(kernels, x, lambda: random_quantized("fp8", 48, 256, groups), operand=True)


@needs_fp8
def test_the_norm_quantizes_each_row_by_its_own_scale(kernels):
    residual, scale = torch.randn(4, 80), torch.randn(80)
    residual[1, 7], residual[2] = 3000, 0
    weight = kernels.pack(random_quantized("fp8", 16, 80, 1))
    out = kernels.operand(poisoned(kernels, 4, 80), weight)
    given = padded(kernels, residual, torch.float32)
    kernels.add_norm(None, given, scale.to(kernels.device), 1e-6, out, ints(kernels, [4]))
    expected = rounding.quantize(reference.rms_norm(residual, scale, 1e-6).float(), "fp8")
    torch.testing.assert_close(fp8.values(out)[:4].cpu(), expected.dequantized(), rtol=1e-5, atol=1e-4)


@needs_fp8
def test_attention_reads_an_fp8_cache():
    torch.manual_seed(0)
    kernels = TritonKernels(torch.device(TRITON_DEVICE), DTYPE, fp8_cache=True)
    forest = Forest(kernels, Heads(28, 4, 128) if ON_GPU else Heads(2, 1, 16), NESTED[:2])
    forest.rotary[:] = (torch.arange(forest.heads.size) < forest.heads.size // 2).float()
    forest.qkv[1][-1, -1] = 1000
    for spans in [(0, 0, 3 * PAGE + 4), (1, PAGE, 2 * PAGE - 1)], [(1, 2 * PAGE - 1, 2 * PAGE)]:
        got, exact = forest.step(spans)[1], forest.qkv
        queries = forest.heads.query * forest.heads.size
        forest.qkv = [
            torch.cat([x[:, :queries], x[:, queries:].clamp(max=448).to(FP8).float()], 1) for x in exact
        ]
        assert_rows_match(kernels, got, forest.expected(spans)[1], slack=1 if ON_GPU else 30)
        forest.qkv = exact


@pytest.mark.gpu
@pytest.mark.parametrize("coding", [None, "int4", pytest.param("fp8", marks=needs_fp8)])
@pytest.mark.parametrize("rows", [1, 50, 200, 2200])
def test_the_tile_of_each_size_of_step(kernels, coding, rows):
    def make():
        if coding is None:
            return rounded(kernels, 2064, 1056) / 32
        return rounding.quantize(torch.randn(2064, 1056) / 32, coding)

    assert_matmuls_match(kernels, rounded(kernels, rows, 1056), make, operand=coding == "fp8")


def test_programs_take_tiles_band_after_band(kernels, monkeypatch):
    monkeypatch.setitem(matmul.DIRECT_TILES, 1024, matmul.DIRECT_TILES[16][:1])
    assert_matmuls_match(kernels, rounded(kernels, 290, 16), lambda: rounded(kernels, 24, 16) / 4)
