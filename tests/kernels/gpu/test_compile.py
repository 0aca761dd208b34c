"""Every kernel compiles for each supported card, and fits it. No GPU is needed."""

import re
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch

from marc_kernels.ops import (
    PAGE,
    DeltaHeads,
    DeltaWeights,
    HeadNorm,
    Heads,
    Join,
    Rotary,
    Rows,
    SampledRows,
    Setting,
)
from marc_kernels.transfer import upload
from tests.kernels.gpu.compiling import SHARED_MEMORY, compile_launches

pytestmark = pytest.mark.triton

QWEN_7B = Heads(28, 4, 128)
KERNELS = {
    "_embed",
    "_add_norm",
    "_rope_store",
    "_attend",
    "_merge",
    "_direct_matmul",
    "_dequantizing_matmul",
    "_quantize_rows",
    "_soft_cap",
    "_gather",
    "_sample",
    "_append",
    "_convolve",
    "decode",
    "prefill",
    "_norm_and_note",
    "_sigmoid_gate",
    "_unpack",
    "_copy_pages",
}
ROWS = 16
OTHER_HEADS = {
    Heads(4, 4, 16): None,
    Heads(71, 1, 32): None,
    Heads(9, 3, 64): None,
    Heads(32, 32, 96): 2047,  # Phi-3 mini
    Heads(8, 4, 256): 1024,  # MedGemma 4B
    Heads(32, 4, 512): None,  # Gemma 4 31B's global layers
}
"""With their windows."""


def backend(dtype, **options):
    """Tensors on the meta device have shapes and types but no memory, which is all that compiling needs."""
    from marc_kernels.gpu import TritonKernels

    return TritonKernels(torch.device("meta"), dtype, **options)


def tensor(dtype, *shape):
    return torch.empty(shape, dtype=dtype, device="meta")


def launch_attention(kernels, heads, window=None):
    query, out = (tensor(kernels.dtype, ROWS, heads.query, heads.size) for _ in range(2))
    cache = kernels.empty_cache(1, 4, heads)[0]
    kernels.attention(query, cache, kernels.empty_plan(heads, ROWS, ROWS, 4, window), out.flatten(1))


def launch_step(dtype):
    """Every operation, on Qwen2.5-7B's shapes."""
    kernels = backend(dtype)
    width, inner, vocabulary = 3584, 18944, 152064
    count, index = tensor(torch.int32, 1), tensor(torch.int32, ROWS)
    rows = Rows(count, index, index, index)
    sampled = SampledRows(count, index, tensor(torch.float32, ROWS, len(Setting)))
    tokens = tensor(torch.int32, ROWS, 64 * PAGE)
    x, residual = tensor(dtype, ROWS, width), tensor(torch.float32, ROWS, width)
    scale = tensor(torch.float32, width)

    kernels.embed(tokens, rows, kernels.pack(tensor(dtype, 64, width)), residual)
    for delta in None, x:
        kernels.add_norm(delta, residual, scale, 1e-6, x, count)
    kernels.add_norm(x, residual, scale, 1e-6, x, count, Join(scale, 0.5, 0.5))
    kernels.add_norm(x, residual, None, 1e-6, x, count, Join(scale))
    qkv, query = tensor(dtype, ROWS, 36 * 128), tensor(dtype, ROWS, 28, 128)
    cache = kernels.empty_cache(1, 4, QWEN_7B)[0]
    for norm in None, HeadNorm(scale[:128], scale[:128], 1e-6):
        kernels.rope_store(qkv, Rotary(tensor(torch.float32, 64, 128)), norm, rows, query, cache)
    for heads, normed, rotated in (Heads(32, 4, 512), 512, 512), (Heads(32, 32, 96), 32 * 96, 72):
        angles = Rotary(tensor(torch.float32, 64, rotated), scale[:64])
        norm = HeadNorm(scale[:normed], scale[:normed], 1e-6, scale[: heads.size])
        rotated_query, pages = (
            tensor(dtype, ROWS, heads.query, heads.size),
            kernels.empty_cache(1, 4, heads)[0],
        )
        kernels.rope_store(qkv, angles, norm, rows, rotated_query, pages)
    kernels.store_kv(tensor(dtype, ROWS, 8 * 128), rows, cache)
    launch_attention(kernels, QWEN_7B)
    gated = kernels.pack_gated(tensor(dtype, inner, width), tensor(dtype, inner, width))
    for activation in "silu", "gelu":
        kernels.gated_linear(x, gated, tensor(dtype, ROWS, inner), count, activation)
    kernels.gather(x, index, x, count)
    logits, masks = tensor(torch.float32, ROWS, vocabulary), tensor(torch.int32, ROWS, vocabulary // 32)
    kernels.soft_cap(logits, 30.0, count)
    with patch("marc_kernels.transfer._send"), kernels.one_upload():  # the meta device takes no values
        upload(np.zeros(ROWS), index)
    kernels.copy_pages(kernels.empty_cache(2, 2, QWEN_7B), index.view(-1, 2))
    biases = tensor(torch.float32, ROWS, 1024, 2)
    kernels.sample(logits, rows, sampled, masks, biases, tokens, index, tensor(torch.float32, ROWS))


def launch_delta_rule(dtype):
    """On Qwen3.5-4B's shapes."""
    kernels, heads = backend(dtype), DeltaHeads(16, 32, 128, 4)
    floats, activations = partial(tensor, torch.float32), partial(tensor, dtype, ROWS)
    weights = DeltaWeights(heads, floats(4, 8192), floats(32), floats(32), floats(128), 1e-6)
    rows = Rows(tensor(torch.int32, 1), *[tensor(torch.int32, ROWS)] * 3)
    states, out = floats(ROWS, heads.state_size), activations(4096)
    kernels.delta_rule(activations(12288), activations(64), weights, rows, states, activations(8192), out)
    kernels.sigmoid_gate(out, out, rows.count)


def launch_quantized(coding):
    """A layer's largest matmul, in a small step and in a large one."""
    kernels, count = backend(torch.bfloat16, quantize=coding), tensor(torch.int32, 1)
    gated = kernels.pack_gated(*tensor(torch.bfloat16, 2, 64, 3584))
    for rows in ROWS, 1024:
        x = kernels.to_operand(tensor(torch.bfloat16, rows, 3584), gated, count)
        kernels.gated_linear(x, gated, tensor(torch.bfloat16, rows, 64), count)


def launch_everything(arch):
    launch_step(torch.bfloat16)
    launch_delta_rule(torch.bfloat16)
    launch_quantized("fp8")
    launch_quantized("int4")
    for heads, window in OTHER_HEADS.items():
        launch_attention(backend(torch.bfloat16), heads, window)
    if arch == 120:  # no card has less shared memory
        launch_attention(backend(torch.float16), QWEN_7B)
        for heads in QWEN_7B, *list(OTHER_HEADS)[-2:]:
            launch_attention(backend(torch.float32), heads)


@pytest.fixture(scope="module", params=SHARED_MEMORY)
def arch(request):
    return request.param


@pytest.fixture(scope="module")
def compiled(arch):
    return compile_launches(launch_everything, arch)


def test_every_kernel_and_tile_compiles_and_fits_the_card(compiled, arch):
    assert {kernel.name for kernel in compiled} == KERNELS
    assert [kernel.name for kernel in compiled if kernel.shared > SHARED_MEMORY[arch]] == []


def test_attention_in_bfloat16_compiles_to_fast_code(compiled):
    attention = [kernel for kernel in compiled if kernel.name == "_attend" and "bf16" in kernel.ttgir]
    assert len(attention) == 2 * len([QWEN_7B, *OTHER_HEADS]) - 1, "heads of 512 have one tile, the rest two"
    for kernel in attention:
        assert "mma" in kernel.ptx, "the matmuls must run on tensor cores"
        buffers = re.search(rf"memdesc<[2-9]x(?:{PAGE}|{PAGE // 2})x(\d+)", kernel.ttgir)
        assert buffers, "the next page must be fetched ahead"
        if int(buffers[1]) > 16:  # a page of the smallest heads has only 8 bytes for each thread
            assert "cp.async.cg" in kernel.ptx, "keys and values must be fetched 16 bytes at a time"
        assert "st.global.b16" not in kernel.ptx, "results must be stored as vectors"
        assert kernel.stack <= 128, "the accumulators must stay in registers"


def test_the_delta_rule_runs_on_tensor_cores_with_its_matrix_in_registers(compiled):
    (kernel,) = (kernel for kernel in compiled if kernel.name == "prefill")
    assert "mma" in kernel.ptx
    assert kernel.stack < 256, "a thread holds 256 bytes of the matrix"
