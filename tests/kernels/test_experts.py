"""The mixture of experts on every back end, against one reference."""

from dataclasses import replace

import pytest
import torch

from marc_kernels import reference
from marc_kernels.mixture import HostExpert, Mixture, Routes
from marc_kernels.quantized import GROUP, Quantized
from marc_kernels.rounding import quantize
from tests.devices import TRITON_DEVICE
from tests.kernels.steps import PADDING, ints, padded, poisoned, rounded
from tests.kernels.test_ops import assert_rows_match


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_experts(kernels, mixture, width, biases=False):
    def expert():
        gate, up = rounded(kernels, 2, mixture.width, width) / 2
        bias = (rounded(kernels, 2 * mixture.width), rounded(kernels, width)) if biases else ()
        return HostExpert(gate, up, rounded(kernels, width, mixture.width) / 8, *bias)

    return [expert() for _ in range(mixture.experts)]


def quantized(matrix, coding):
    if coding != "mxfp4":
        return quantize(matrix, coding)
    scales = torch.randint(-4, -1, (len(matrix), matrix.shape[1] // GROUP)).exp2()
    return Quantized(coding, torch.randint(16, matrix.shape, dtype=torch.uint8), scales)


def coded(expert, coding):
    return HostExpert(*(quantized(each, coding) for each in (expert.gate, expert.up, expert.down)))


def run(kernels, weights, x, scores, shared=None):
    rows, width = x.shape
    routes = Routes(weights.mixture, width, rows + 2 * PADDING, kernels.device, kernels.activation_dtype)
    routes.counts.fill_(5), routes.hidden.fill_(torch.nan), routes.results.fill_(torch.nan)  # stale
    out, shared = poisoned(kernels, rows, width), None if shared is None else padded(kernels, shared)
    given = padded(kernels, x), padded(kernels, scores, torch.float32)
    kernels.experts(*given, weights, routes, out, ints(kernels, [rows]), shared)
    return out[:rows].cpu()


@pytest.mark.parametrize(
    ("mixture", "rows", "width", "extra"),
    [
        (Mixture(8, 2, 32, "silu"), 1, 64, None),
        (Mixture(5, 3, 24, "silu", normalized=False), 29, 50, "shared"),
        (Mixture(3, 1, 72, "gelu"), 90, 160, "gains"),
        (Mixture(2, 2, 40, "clamped_swiglu"), 150, 96, "biases"),
    ],
)
def test_experts(kernels, mixture, rows, width, extra):
    experts = random_experts(kernels, mixture, width, biases=extra == "biases")
    x, scores = rounded(kernels, rows, width), torch.randn(rows, mixture.score_columns)
    gains = torch.randn(mixture.experts) if extra == "gains" else None
    shared = rounded(kernels, rows, width) * 8 if extra == "shared" else None
    got = run(kernels, kernels.pack_experts(mixture, experts, gains), x, scores, shared)
    assert_rows_match(kernels, got, reference.experts(x, scores, mixture, experts.__getitem__, gains, shared))


@pytest.mark.parametrize("coding", ["int4", "int8", "fp8", "mxfp4"])
def test_experts_take_every_coding(kernels, coding):
    mixture = Mixture(3, 2, 32, "silu")
    experts = [coded(expert, coding) for expert in random_experts(kernels, mixture, 96)]
    x, scores = rounded(kernels, 9, 96), torch.randn(9, 3)
    got = run(kernels, kernels.pack_experts(mixture, experts), x, scores)
    expected = reference.experts(x, scores, mixture, experts.__getitem__)
    assert ((got - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.03  # activations may have 8 bits


def test_equal_scores_choose_the_lowest_numbers_and_a_nan_spoils_only_its_row(kernels):
    mixture = Mixture(6, 2, 16, "silu")
    experts, x = random_experts(kernels, mixture, 32), rounded(kernels, 5, 32)
    scores = torch.tensor([[0.0] * 6, [0, 1, 1, 0, 2, 1], [-torch.inf] * 5 + [9e9], [0] * 6, [0] * 6])
    scores[3, 4] = scores[4] = torch.nan
    got = run(kernels, kernels.pack_experts(mixture, experts), x, scores)
    scores[0, 2:] = scores[1, [2, 5]] = -1
    assert_rows_match(kernels, got, reference.experts(x[:3], scores[:3], mixture, experts.__getitem__))
    assert got[3:].isnan().all()


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_rows_result_depends_on_neither_the_batch_nor_the_threads(cpu_kernels, quantize):
    """The rows are long enough to be taken in slices, and the experts are not stored alike."""
    mixture, width, options = Mixture(4, 3, 32, "silu"), 3200, (cpu_kernels.dtype, cpu_kernels.name)
    many, one = (type(cpu_kernels)(*options, threads=threads, quantize=quantize) for threads in (3, 1))
    experts = random_experts(many, mixture, width)
    experts[1] = replace(experts[1], down=experts[1].down.bfloat16())
    weights, x, scores = many.pack_experts(mixture, experts), rounded(many, 40, width), torch.randn(40, 4)
    together = run(many, weights, x, scores)
    for rows in [7], [39, 0, 21], range(11, 28):
        assert torch.equal(run(one, weights, x[rows], scores[rows]), together[rows])
    expected = reference.experts(x, scores, mixture, experts.__getitem__)
    assert (together - expected).norm() < 0.03 * expected.norm()


@pytest.mark.gpu_or_interpreter
def test_the_self_check_passes_sound_experts_and_no_others(monkeypatch):
    from marc_kernels.gpu import TritonKernels
    from marc_kernels.gpu.checked import CheckedKernels, MismatchError

    kernels = TritonKernels(torch.device(TRITON_DEVICE), torch.float16, quantize="int4")
    mixture = Mixture(3, 2, 32, "clamped_swiglu")
    weights = kernels.pack_experts(mixture, random_experts(kernels, mixture, 64, biases=True), torch.randn(3))
    given = weights, rounded(kernels, 5, 64), torch.randn(5, 4), rounded(kernels, 5, 64)
    run(CheckedKernels(kernels), *given)
    sound = kernels.experts
    monkeypatch.setattr(kernels, "experts", lambda x, scores, *rest: sound(x, scores.flip(1), *rest))
    with pytest.raises(MismatchError, match="experts gave"):
        run(CheckedKernels(kernels), *given)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "coding"), [(3, None), (100, "int4"), (300, None), (1100, "mxfp4"), (2500, None)]
)
def test_a_card_gives_the_same_bits_each_time_at_real_widths(rows, coding):
    from marc_kernels.gpu import TritonKernels

    kernels, mixture = TritonKernels(torch.device("cuda"), torch.bfloat16), Mixture(24, 2, 768, "silu")
    experts, x, scores = (
        random_experts(kernels, mixture, 2048),
        rounded(kernels, rows, 2048),
        torch.randn(rows, 24),
    )
    experts = [coded(each, coding) for each in experts] if coding else experts
    weights = kernels.pack_experts(mixture, experts)
    first, second = (run(kernels, weights, x, scores) for _ in range(2))
    assert torch.equal(first, second)
    assert_rows_match(kernels, first, reference.experts(x, scores, mixture, experts.__getitem__))
