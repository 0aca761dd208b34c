"""The operations in Triton, for NVIDIA GPUs. Under `TRITON_INTERPRET=1` they also run on a CPU."""

from marc_kernels import interpreter  # noqa: F401
from marc_kernels.gpu.backend import TritonKernels

__all__ = ["TritonKernels"]
