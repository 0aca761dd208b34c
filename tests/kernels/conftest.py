import pytest
import torch

from marc_kernels import packing
from marc_kernels.cpu import CpuKernels, instruction_sets
from tests.devices import ON_GPU, TRITON_DEVICE

CPU = [(name, dtype) for name in instruction_sets() for dtype in ("float32", "bfloat16")]
# The interpreter computes bfloat16 wrongly, and it is slow: its float32 is left to the engine's tests.
TRITON = [
    pytest.param((TRITON_DEVICE, dtype), marks=pytest.mark.gpu_or_interpreter)
    for dtype in (("bfloat16", "float16") if ON_GPU else ("float16",))
]


@pytest.fixture(params=CPU, ids="-".join)
def cpu_kernels(request):
    name, dtype = request.param
    return CpuKernels(getattr(torch, dtype), name, threads=3)


@pytest.fixture(params=CPU + TRITON, ids="-".join)
def kernels(request):
    name, dtype = request.param
    if name in instruction_sets():
        return CpuKernels(getattr(torch, dtype), name, threads=3)
    from marc_kernels.gpu import TritonKernels

    return TritonKernels(torch.device(name), getattr(torch, dtype))


@pytest.fixture(autouse=True)
def separate_allocations(monkeypatch):
    """Weights and caches get heap blocks of their own, whose ends the address sanitizer watches."""
    monkeypatch.setattr(packing, "huge_zeros", lambda shape, dtype: torch.zeros(shape, dtype=dtype))
    monkeypatch.setattr(packing.Arena, "CHUNK", 0)
