"""Choosing a device, a precision and the kernels that run there."""

from collections.abc import Collection
from typing import Any, cast

import torch

from marc_engine.errors import InputError
from marc_kernels.ops import Kernels
from marc_kernels.quantized import Coding

DTYPES = ("float32", "bfloat16", "float16")
QUANTIZATIONS = ("int8", "int4", "fp8", "kv", "int8+kv", "int4+kv", "fp8+kv")
"""The weights' coding, and `kv` for a KV cache in FP8."""
GPU_KERNELS = ("triton", "flash_attn")
CPU_SWITCHES = ("compact_weights", "readahead")


def resolve(device: str = "auto", dtype: str = "auto", kernels: str | None = None) -> tuple[str, str]:
    """What `auto` means here: a GPU if there is one, and bfloat16 where there are instructions for it."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = device.partition(":")
    if device not in ("cpu", "cuda") and not (kind == "cuda" and index.isdigit()):
        raise InputError(f"the device must be auto, cpu, cuda or cuda:N, not {device!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"there is no device {device}: torch sees {torch.cuda.device_count()} NVIDIA GPUs")
    if dtype == "auto" and kind == "cuda":
        dtype = "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    elif kind == "cpu" and kernels in GPU_KERNELS:
        if dtype == "bfloat16":
            raise InputError("Triton's interpreter computes bfloat16 wrongly: use float32 or float16")
        dtype = "float32" if dtype == "auto" else dtype
    elif dtype == "auto":
        from marc_kernels.cpu import instruction_sets

        dtype = "bfloat16" if "avx512_bf16" in instruction_sets() else "float32"
    if dtype not in DTYPES:
        raise InputError(f"the dtype must be auto or one of {', '.join(DTYPES)}, not {dtype!r}")
    return device, dtype


def make_kernels(
    device: str,
    dtype: str,
    name: str | None,
    threads: int | None,
    quantize: str | None,
    without: Collection[str],
) -> Kernels[Any, Any]:
    """Each back end is imported only when chosen: a GPU needs no compiled C++, and a CPU no Triton."""
    if quantize not in (None, *QUANTIZATIONS):
        raise InputError(f"the quantization must be one of {', '.join(QUANTIZATIONS)}, not {quantize!r}")
    weights, kv, _ = (quantize or "").partition("kv")
    precision, coding = getattr(torch, dtype), cast(Coding | None, weights.rstrip("+") or None)
    if device != "cpu" or name in GPU_KERNELS:
        if name not in (None, *GPU_KERNELS):
            raise InputError(f"{name} runs only in the CPU's C++ kernels")
        replay, shared = "replay" not in without, "shared_attention" not in without
        flash = name == "flash_attn"
        try:
            from marc_kernels.gpu import TritonKernels

            return TritonKernels(
                torch.device(device),
                precision,
                quantize=coding,
                fp8_cache=bool(kv),
                graphs=replay,
                shared_attention=shared,
                flash_attn=flash,
            )
        except (ImportError, ValueError) as error:
            raise InputError(f"the GPU kernels cannot run: {error}") from error

    from marc_kernels.cpu import CpuKernels, instruction_sets

    if name is not None and name not in instruction_sets():
        raise InputError(f"this CPU runs the kernels {', '.join(instruction_sets())}, not {name!r}")
    if dtype == "float16":
        raise InputError("float16 needs a GPU: on a CPU, use bfloat16 or float32")
    if coding == "fp8" or kv:
        raise InputError(f"{quantize} needs a GPU: on a CPU, quantize to int8 or int4")
    switches = {switch: switch not in without for switch in ("replay", "shared_attention", *CPU_SWITCHES)}
    try:
        return CpuKernels(precision, name, threads=threads, quantize=coding, **switches)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"the CPU kernels cannot run: {error}") from error
