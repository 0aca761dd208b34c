"""Every kernel compiles for each supported card, and fits it. No GPU is needed."""

import sys
from types import SimpleNamespace

import pytest
import torch
from marc_kernels.ops import PAGE, HeadNorm, Heads, Picks, Rows, Setting

from tests.kernels.gpu.compiling import SHARED_MEMORY, compile_launches

pytest.importorskip("triton")

QWEN_7B = Heads(28, 4, 128)
KERNELS = {"_embed", "_add_norm", "_rope_store", "_attend", "_merge", "_gate", "_gather", "_sample"}
FLASH_KERNELS = {"_unpage", "_scatter"}
ROWS = 16


def backend(dtype, **options):
    """Tensors on the meta device have shapes and types but no memory, which is all that compiling needs."""
    from marc_kernels.gpu import TritonKernels

    return TritonKernels(torch.device("meta"), dtype, **options)


def tensor(dtype, *shape):
    return torch.empty(shape, dtype=dtype, device="meta")


def launch_attention(kernels, heads):
    query, out = (tensor(kernels.dtype, ROWS, heads.query, heads.size) for _ in range(2))
    cache = kernels.empty_cache(1, 4, heads)[0]
    kernels.attention(query, cache, kernels.empty_plan(heads, ROWS, ROWS, 4), out.flatten(1))


def launch_step(dtype):
    """Every operation, on Qwen2.5-7B's shapes."""
    sys.modules["flash_attn"] = SimpleNamespace(flash_attn_varlen_func=lambda q, *args, **options: q)
    kernels = backend(dtype, flash_attn=dtype != torch.float32)
    width, inner, vocabulary = 3584, 18944, 152064
    count, index = tensor(torch.int32, 1), tensor(torch.int32, ROWS)
    rows = Rows(count, index, index, index)
    picks = Picks(count, index, tensor(torch.float32, ROWS, len(Setting)))
    tokens = tensor(torch.int32, ROWS, 64 * PAGE)
    x, residual = tensor(dtype, ROWS, width), tensor(torch.float32, ROWS, width)
    scale = tensor(torch.float32, width)

    kernels.embed(tokens, rows, kernels.pack(tensor(dtype, vocabulary, width)), residual)
    for delta in None, x:
        kernels.add_norm(delta, residual, scale, 1e-6, x, count)
    qkv, query = tensor(dtype, ROWS, 36 * 128), tensor(dtype, ROWS, 28, 128)
    cache = kernels.empty_cache(1, 4, QWEN_7B)[0]
    for norm in None, HeadNorm(scale[:128], scale[:128], 1e-6):
        kernels.rope_store(qkv, tensor(torch.float32, 64, 128), norm, rows, query, cache)
    launch_attention(kernels, QWEN_7B)
    gated = kernels.pack_gated(tensor(dtype, inner, width), tensor(dtype, inner, width))
    kernels.gated_linear(x, gated, tensor(dtype, ROWS, inner), count)
    kernels.gather(x, picks, x)
    logits, masks = tensor(torch.float32, ROWS, vocabulary), tensor(torch.int32, ROWS, vocabulary // 32)
    kernels.sample(logits, rows, picks, masks, tokens, index, tensor(torch.float32, ROWS))


def launch_bfloat16(arch):
    launch_step(torch.bfloat16)
    for heads in Heads(4, 4, 16), Heads(71, 1, 32), Heads(9, 3, 64):
        launch_attention(backend(torch.bfloat16), heads)


def launch_other_precisions(arch):
    for dtype in torch.float16, torch.float32:
        launch_attention(backend(dtype), QWEN_7B)


@pytest.mark.parametrize("arch", SHARED_MEMORY)
def test_every_kernel_and_tile_compiles_in_bfloat16_and_fits_the_card(arch):
    from marc_kernels.gpu.backend import HEAD_SIZES

    compiled = compile_launches(launch_bfloat16, arch)
    assert {kernel.name for kernel in compiled} == KERNELS | FLASH_KERNELS
    for kernel in compiled:
        assert kernel.shared <= SHARED_MEMORY[arch], kernel.name
    attention = [kernel for kernel in compiled if kernel.name == "_attend"]
    assert len(attention) == 2 * len(HEAD_SIZES)
    for kernel in attention:
        assert "mma" in kernel.ptx, "the products must run on tensor cores"
        assert "cp.async.cg" in kernel.ptx, "keys and values must be fetched ahead, 16 bytes at a time"


def test_attention_fits_the_smallest_card_in_the_other_precisions():
    compiled = compile_launches(launch_other_precisions, 120)
    assert len(compiled) == 6
    assert max(kernel.shared for kernel in compiled) <= SHARED_MEMORY[120]
