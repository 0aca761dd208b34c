"""Quantizing at load, in torch."""

import pytest
import torch

from marc_kernels import rounding

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("coding", "limit"), [("int4", 0.0714), ("int8", 0.0054)])
def test_normal_weights_lose_no_more_than_in_q4_k_and_q8_0(device, coding, limit, monkeypatch):
    monkeypatch.setattr(rounding, "CHUNK", 50_000)
    weight = torch.randn(256, 1024, generator=torch.Generator().manual_seed(0)).to(device)
    error = rounding.quantize(weight, coding).dequantized() - weight
    assert error.square().mean().sqrt() < limit


@pytest.mark.parametrize("coding", ["int4", "int8"])
def test_a_constant_group_is_kept_and_a_nan_is_not_hidden(coding):
    weight = torch.tensor([0, -127, 127, 1.0])[:, None].repeat(1, 32)
    weight[3, 5] = torch.nan
    restored = rounding.quantize(weight, coding).dequantized()
    assert torch.equal(restored[:3], weight[:3]) and restored[3, 5].isnan()
