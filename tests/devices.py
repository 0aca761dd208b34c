"""Where the Triton kernels run in the tests, and which files test them on a GPU."""

import re
from functools import cache
from pathlib import Path

import torch

ON_GPU = torch.cuda.is_available()
TRITON_DEVICE = "cuda" if ON_GPU else "cpu"
TESTS = Path(__file__).parent


@cache
def gpu_test_files():
    """Those that name a GPU's marker, and the kernels' own, whose fixture brings one."""
    return [
        file
        for file in TESTS.rglob("test_*.py")
        if file.is_relative_to(TESTS / "kernels") or re.search(rb"mark\.(gpu|whole_card)", file.read_bytes())
    ]
