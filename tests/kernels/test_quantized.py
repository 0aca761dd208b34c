import itertools

import pytest
import torch

from marc_kernels.quantized import Quantized, as_floats, stack

CODES = {
    "int4": lambda: torch.randint(16, (6, 128), dtype=torch.uint8),
    "mxfp4": lambda: torch.randint(16, (6, 128), dtype=torch.uint8),
    "int8": lambda: torch.randint(-128, 128, (6, 128), dtype=torch.int8),
    "fp8": lambda: torch.randn(6, 128).to(torch.float8_e4m3fn),
}
KINDS = [
    ("int4", 4, True),
    ("int4", 1, True),
    ("int8", 2, False),
    ("fp8", 1, False),
    ("mxfp4", 4, False),
    None,
]


def drawn(kind):
    if kind is None:
        return torch.randn(6, 128).bfloat16()
    coding, groups, has_offsets = kind
    return Quantized(
        coding, CODES[coding](), torch.randn(6, groups), torch.randn(6, groups) if has_offsets else None
    )


@pytest.mark.parametrize("kinds", list(itertools.product(KINDS, repeat=2)))
def test_stacking_and_splitting_change_no_weight(kinds):
    torch.manual_seed(0)
    parts = [drawn(kind) for kind in kinds]
    for part, back in zip(parts, stack(parts).split(6), strict=True):
        assert torch.equal(as_floats(part).float(), as_floats(back).float())


def test_four_bits_stacked_on_eight_stay_integers():
    assert stack([drawn(KINDS[0]), drawn(KINDS[2])]).coding == "int8"
    assert stack([drawn(KINDS[0]), drawn(KINDS[1])]).coding == "int4"
