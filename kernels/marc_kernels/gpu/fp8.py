"""FP8 activations, with a scale for each row.

They lie in the 16-bit buffer that they stand for. Each row of it starts with the codes, and the float32
scale follows them, so a row can be quantized in place.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.quantized import FP8

LARGEST = tl.constexpr(torch.finfo(FP8).max)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def codes_in(buffer: Tensor) -> Tensor:
    return buffer.view(FP8)[:, : buffer.shape[1]]


def whole_rows(codes: Tensor, dtype: torch.dtype) -> Tensor:
    """The buffer that `codes` lie in, as `dtype`."""
    return codes.as_strided((len(codes), codes.stride(0)), codes.stride()).view(dtype)


def values(x: Tensor) -> Tensor:
    """Activations of either form, in float32."""
    return x.float() * whole_rows(x, torch.float32)[:, x.shape[1] // 4, None] if x.dtype == FP8 else x.float()


def quantize_rows(x: Tensor, out: Tensor, count: Tensor) -> None:
    """`out` may be `codes_in(x)`."""
    block = triton.next_power_of_2(x.shape[1])
    _quantize_rows[(len(x),)](
        x, out, count, out.stride(0), WIDTH=x.shape[1], BLOCK=block, num_warps=min(max(block // 1024, 1), 16)
    )


@triton.jit
def _quantize_rows(
    x: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    stride: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        column = tl.arange(0, BLOCK)
        store_row(out + row * stride, tl.load(x + row * WIDTH + column, column < WIDTH, 0.0), WIDTH, BLOCK)


@triton.jit
def store_row(target: tl.tensor, x: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Stores a row of activations, quantized if `target` holds FP8. Past WIDTH, `x` is zero."""
    column = tl.arange(0, BLOCK)
    if target.dtype.element_ty == tl.float8e4nv:
        largest = tl.maximum(tl.max(tl.abs(x)).to(tl.float32), 1e-30)
        tl.debug_barrier()  # The row may replace the values that it was read from.
        tl.store((target + WIDTH).to(tl.pointer_type(tl.float32)), largest / LARGEST)
        x = x.to(tl.float32) * (LARGEST / largest)
    tl.store(target + column, narrowed(x, target), column < WIDTH)


@triton.jit
def narrowed(x: tl.tensor, target: tl.tensor) -> tl.tensor:
    """Float32 values in the type that `target` points to. FP8 saturates."""
    if INTERPRETED and target.dtype.element_ty == tl.float8e4nv:  # It rounds 1.97 to 1, so it gets 2.
        x = tl.clamp(x, -LARGEST, LARGEST, tl.PropagateNan.ALL)
        x = (x.to(tl.int32, bitcast=True) + (1 << 19) & -(1 << 20)).to(tl.float32, bitcast=True)
    return x.to(target.dtype.element_ty)
