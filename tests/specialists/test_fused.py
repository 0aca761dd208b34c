"""Fused inference against the eager model, and that against a loop with no cache."""

import numpy as np
import pytest
import torch

from marc_engine.bench.specialists import plain_loop
from marc_engine.errors import ModelError
from marc_engine.specialists.eager import Eager, Written, batch_of, generate
from marc_engine.specialists.fused import Fused
from marc_engine.specialists.inputs.echo import MAX_TOKENS
from marc_engine.specialists.network import Network
from marc_engine.specialists.registry import BUILT_IN
from marc_engine.specialists.shapes import ARCHITECTURES
from marc_kernels.cpu import CpuKernels, instruction_sets
from tests.devices import ON_GPU, TRITON_DEVICE
from tests.kernels.gpu.taping import record_on_tapes
from tests.specialists.networks import lively, random_inputs, tiny_shape


def assert_same(got, expected):
    assert [each.tokens for each in got] == [each.tokens for each in expected]
    assert [each.confidence for each in got] == pytest.approx(
        [each.confidence for each in expected], abs=1e-4
    )


def fused(network, slots, name=None, dtype=torch.float32):
    return Fused(network, CpuKernels(dtype, name, threads=1), slots)


def test_confidence_is_the_geometric_mean():
    assert Written.of([4, 5, 3], np.log([0.5, 0.25, 1.0])).confidence == pytest.approx(0.5)


@pytest.mark.parametrize("modality", BUILT_IN)
def test_fused_inference_gives_the_eager_models_tokens_and_confidence(modality):
    shape = tiny_shape(modality, layers=2, width=48, heads=2, max_length=36)
    network, inputs = lively(shape), random_inputs(shape, 11, longest=110)
    limits = [36, 1, 5, 33, 32, 2, 36, 7, 20, 3, 9]
    model = Eager(network).eval()
    expected = generate(model, inputs, limits)
    assert len({each.confidence for each in generate(model, inputs, [3] * 11)}) == 11
    assert_same(plain_loop(model, inputs, limits), expected)
    for name in instruction_sets():
        ours = fused(network, 11, name)
        together = ours.generate(inputs, limits)
        assert_same(together, expected)
        assert [ours.generate([inputs[n]], [limits[n]])[0] for n in (3, 0)] == [together[3], together[0]]


@pytest.mark.parametrize(("modality", "millions"), [("ecg", 46.3), ("echo", 9.7)])
def test_the_papers_sizes_have_about_its_parameters_and_agree_with_eager(modality, millions):
    network = lively(ARCHITECTURES[modality, "paper"])
    assert network.parameter_count / 1e6 == pytest.approx(millions, rel=0.015)
    inputs = random_inputs(network.shape, 2, longest=400)
    assert_same(fused(network, 2).generate(inputs, [4, 2]), generate(Eager(network).eval(), inputs, [4, 2]))


@pytest.mark.parametrize(("modality", "tokens"), [("ecg", 49), ("cxr", 98)])
def test_a_view_is_49_tokens(modality, tokens):
    shape = tiny_shape(modality)
    encoded = Eager(Network(shape, 9)).encode(batch_of(random_inputs(shape, 2), "cpu"))
    assert encoded.shape == (2, tokens, shape.width)


def test_the_longest_reports_fill_a_batch():
    network = lively(tiny_shape("echo", max_length=300))
    inputs = [[5 + n % 7] * (MAX_TOKENS - n) for n in (0, 1)]
    assert_same(fused(network, 2).generate(inputs, [3, 3]), generate(Eager(network).eval(), inputs, [3, 3]))


def test_the_session_layer_carries_context_forward_only():
    model = Eager(lively(tiny_shape("echo"))).eval()
    first, second, other = np.random.default_rng(0).integers(4, 20, (3, 12)).tolist()
    base, new_start, new_end = model.encode(torch.tensor([first + second, other + second, first + other]))
    assert torch.allclose(base[:12], new_end[:12]) and not torch.allclose(
        base[12:], new_start[12:], atol=1e-3
    )


@pytest.mark.parametrize(("modality", "encoder"), [("ecg", "resnet-50"), ("echo", "efficientnet-b0")])
def test_a_librarys_encoder_feeds_the_same_decoder(modality, encoder):
    network = lively(tiny_shape(modality, encoder=encoder))
    inputs = random_inputs(network.shape, 2)
    assert_same(fused(network, 2).generate(inputs), generate(Eager(network).eval(), inputs))


def test_bfloat16_stays_near_float32():
    network = lively(tiny_shape("cxr"))
    inputs = random_inputs(network.shape, 4)
    wide, narrow = (
        fused(network, 4, None, dtype).generate(inputs, [1] * 4) for dtype in (torch.float32, torch.bfloat16)
    )
    assert [each.confidence for each in narrow] == pytest.approx([each.confidence for each in wide], abs=0.02)


def test_weights_that_are_not_numbers_give_an_error_and_no_finding():
    network = lively(tiny_shape("ecg"))
    network.image_encoders[0].blocks[0].conv.weight.data[0] = torch.nan
    with pytest.raises(ModelError, match="not numbers"):
        fused(network, 1).generate(random_inputs(network.shape, 1))


def on_triton(network, slots, dtype=torch.float32):
    from marc_kernels.gpu import TritonKernels

    return Fused(network, TritonKernels(torch.device(TRITON_DEVICE), dtype), slots)


@pytest.mark.gpu_or_interpreter
@pytest.mark.parametrize("modality", ["cxr", "echo"])
def test_the_triton_kernels_give_the_same(modality, monkeypatch):
    if modality == "echo" and not ON_GPU:  # A tape cannot hold a convolution's padding.
        record_on_tapes(monkeypatch)
    network = lively(tiny_shape(modality))
    inputs, limits = random_inputs(network.shape, 1 if modality == "cxr" else 2, longest=20), [2, 1]
    expected = generate(Eager(network).eval(), inputs, limits[: len(inputs)])
    ours = on_triton(network, 3)
    for _ in range(1 + (ON_GPU or modality == "echo")):
        assert_same(ours.generate(inputs, limits), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("modality", BUILT_IN)
def test_a_gpu_gives_the_eager_models_tokens_as_it_captures_and_as_it_replays(modality):
    shape = tiny_shape(modality, layers=2, width=48, heads=2, max_length=36)
    network, inputs = lively(shape), random_inputs(shape, 11, longest=110)
    limits = [36, 1, 5, 33, 32, 2, 36, 7, 20, 3, 9]
    expected, ours = generate(Eager(network).eval(), inputs, limits), on_triton(network, 11)
    for _ in range(2):
        assert_same(ours.generate(inputs, limits), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("modality", BUILT_IN)
def test_the_papers_sizes_in_bfloat16_on_a_gpu_stay_near_float32(modality):
    network = lively(ARCHITECTURES[modality, "paper"])
    inputs = random_inputs(network.shape, 4, longest=400)
    wide = generate(Eager(network).eval(), inputs, [1] * 4)
    narrow = on_triton(network, 4, torch.bfloat16).generate(inputs, [1] * 4)
    assert [each.confidence for each in narrow] == pytest.approx([each.confidence for each in wide], abs=0.03)
