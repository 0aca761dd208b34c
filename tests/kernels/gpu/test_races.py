"""The watch that tests/conftest.py keeps on every launch under the interpreter."""

import pytest
import torch

from tests.devices import ON_GPU

triton = pytest.importorskip("triton")
tl = triton.language


pytestmark = [pytest.mark.triton, pytest.mark.skipif(ON_GPU, reason="needs the interpreter")]


@triton.jit
def copy(x, source, target, ATOMIC: tl.constexpr):
    value = tl.load(x + tl.load(source + tl.program_id(0)))
    if ATOMIC:
        tl.atomic_add(x + tl.load(target + tl.program_id(0)), value)
    else:
        tl.store(x + tl.load(target + tl.program_id(0)), value)


def launch(source, target, atomic=False):
    x = torch.arange(8)
    copy[(3,)](x, torch.tensor(source), torch.tensor(target), atomic)
    return x.tolist()


def test_programs_may_share_what_they_read_or_add_to_and_rewrite_their_own():
    assert launch([0, 0, 3], [1, 2, 3]) == [0, 0, 0, 3, 4, 5, 6, 7]
    assert launch([1, 2, 3], [0, 0, 0], atomic=True)[0] == 6


@pytest.mark.parametrize(
    ("source", "target", "atomic"),
    [([0, 1, 2], [4, 5, 4], False), ([0, 1, 2], [4, 5, 0], False), ([0, 1, 4], [4, 4, 4], True)],
)
def test_they_may_not_touch_what_another_writes(source, target, atomic):
    with pytest.raises(AssertionError, match=r"two programs of copy race on \['x'\]"):
        launch(source, target, atomic)


def test_nor_read_past_their_tensors():
    with pytest.raises(AssertionError, match="reaches outside"):
        launch([0, 1, 8], [3, 4, 5])
