"""The experts' kernels compile for each supported card, and fit it. No GPU is needed."""

import pytest
import torch

from marc_kernels.mixture import HostExpert, Mixture, Routes
from tests.kernels.gpu.compiling import SHARED_MEMORY, compile_launches
from tests.kernels.gpu.test_compile import backend, tensor

pytestmark = pytest.mark.triton


def launch(mixture, width, rows, extras=False, coding=None):
    kernels, x = backend(torch.bfloat16, quantize=coding), tensor(torch.bfloat16, rows, width)
    gate, down = tensor(torch.bfloat16, mixture.width, width), tensor(torch.bfloat16, width, mixture.width)
    biases = (tensor(torch.float32, 2 * mixture.width), tensor(torch.float32, width)) if extras else ()
    gains = tensor(torch.float32, mixture.experts) if extras else None
    weights = kernels.pack_experts(mixture, [HostExpert(gate, gate, down, *biases)] * mixture.experts, gains)
    routes = Routes(mixture, width, rows, kernels.device, kernels.dtype)
    kernels.experts(x, routes.scores, weights, routes, x, tensor(torch.int32, 1), x if extras else None)


def launch_tiles(arch):
    """At the widths of Qwen3-30B-A3B and of gpt-oss. Fewer experts are quicker to pack."""
    launch(Mixture(16, 4, 768, "silu"), 2048, 1024)
    if arch == 120:  # no card has less shared memory
        for rows in 16, 64, 256:
            launch(Mixture(16, 4, 2880, "clamped_swiglu"), 2880, rows, extras=True, coding="int4")


@pytest.mark.parametrize("arch", SHARED_MEMORY)
def test_experts_compile_to_fast_code_that_fits_the_card(arch):
    compiled = compile_launches(launch_tiles, arch)
    assert {kernel.name for kernel in compiled} == {"_route", "_multiply_by_expert", "_sum_experts"}
    for kernel in compiled:
        assert kernel.shared <= SHARED_MEMORY[arch] and kernel.stack == 0
        if kernel.name == "_multiply_by_expert":
            assert "mma" in kernel.ptx, "the matmuls must run on tensor cores"
            assert "cp.async.cg" in kernel.ptx, "weights must be fetched ahead, 16 bytes at a time"
            assert "st.global.b16" not in kernel.ptx, "results must be stored as vectors"
