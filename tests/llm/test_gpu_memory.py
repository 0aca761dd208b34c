"""What the engine would allocate on a card, added up on the meta device, where tensors take no memory."""

import gc
import json

import pytest
import torch

from marc_engine.bench.subject import QWEN_7B_SHAPES
from marc_engine.errors import InputError
from marc_engine.llm import memory
from marc_engine.llm.config import read_config
from marc_engine.llm.model import Transformer
from marc_engine.llm.runner import Runner
from marc_engine.llm.source import locate
from marc_kernels.quantized import Quantized
from tests.llm.families.published import PUBLISHED

pytestmark = pytest.mark.triton

OUTSIDE_TORCH = 0.5e9
"""Left for CUDA graphs, compiled kernels and cuBLAS."""


def meta_bytes(build):
    """Of the tensors that `build` leaves alive. Older objects are frozen, and so left out of the search."""
    gc.freeze()
    try:
        _held = build()
        gc.collect()
        return sum(
            x.nbytes for x in gc.get_objects() if type(x) is torch.Tensor and x.is_meta and x._base is None
        )
    finally:
        gc.unfreeze()


@pytest.mark.parametrize(
    ("free", "processors", "slots"),
    [(18e9, 82, None), (23e9, 82, None), (23e9, 82, 2048), (33e9, 170, None), (84e9, 132, None)],
)
def test_weights_pool_and_buffers_fit_the_free_memory_and_fill_it(monkeypatch, free, processors, slots):
    assert_fits(monkeypatch, QWEN_7B_SHAPES, free, processors, slots)


TINY_GEMMA = {
    "model_type": "gemma3_text",
    "hidden_size": 640,
    "intermediate_size": 2048,
    "num_hidden_layers": 18,
}


@pytest.mark.parametrize(
    ("config", "free"),
    [
        (PUBLISHED["gemma-3-12b-it"], 33e9),
        (PUBLISHED["Qwen3.5-4B"], 23e9),
        (PUBLISHED["gemma-4-31B-it"], 84e9),
        (TINY_GEMMA | {"num_attention_heads": 4, "num_key_value_heads": 1}, 23e9),
        (
            PUBLISHED["Qwen3-30B-A3B"]
            | {"decoder_sparse_step": 48, "num_experts": 8, "moe_intermediate_size": 40_000},
            33e9,
        ),
    ],
)
def test_so_do_those_of_models_with_wide_heads_a_large_vocabulary_or_experts(
    monkeypatch, tmp_path, config, free
):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_fits(monkeypatch, tmp_path, free, 132, None)


@pytest.mark.parametrize("quantize", ["int4", None], ids=["at load", "awq"])
def test_medgemma_27b_in_four_bits_fits_a_card_of_24_gb(monkeypatch, tmp_path, quantize):
    config = PUBLISHED["gemma-3-12b-it"]["text_config"] | {"num_hidden_layers": 62, "hidden_size": 5376}
    config |= {
        "intermediate_size": 21504,
        "head_dim": 128,
        "num_attention_heads": 32,
        "num_key_value_heads": 16,
    }
    config |= {} if quantize else {"quantization_config": {"quant_method": "awq"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("marc_kernels.gpu.matrix.PACKED_AT_ONCE", 2**31)
    assert read_config(locate(tmp_path)).parameters > 27e9
    assert 18e9 < used_bytes(monkeypatch, tmp_path, 24e9, 82, None, quantize) < 24e9 - OUTSIDE_TORCH


@pytest.mark.parametrize("free", [23e9, 33e9])
def test_by_default_three_specialists_and_the_embedder_fit_beside_the_engine(monkeypatch, free):
    assert used_bytes(monkeypatch, QWEN_7B_SHAPES, free, 82, None) + 1.3e9 + 0.44e9 < free - 2 * OUTSIDE_TORCH


def test_a_model_that_barely_fits_keeps_half_of_its_pool(monkeypatch):
    least, most = (used_bytes(monkeypatch, QWEN_7B_SHAPES, 18e9, 82, None, leave_gb=gb) for gb in (99, 0))
    assert 0.2e9 < most - least < 0.5e9


@pytest.mark.parametrize(
    ("command", "room"), [(["ask", "Why?", "-o", "a", "-o", "b"], 0), (["serve", "--port", "0"], 1)]
)
def test_a_command_leaves_only_the_room_that_it_needs(marc, monkeypatch, command, room):
    pytest.importorskip("fastapi")

    def refuse(name, leave_gb, **settings):
        raise InputError(f"left {leave_gb:g} GB")

    monkeypatch.setattr("marc_engine.llm.engine.Engine", refuse)
    assert f"left {room} GB" in marc(*command)[2]


def assert_fits(monkeypatch, folder, free, processors, slots):
    assert (
        0.9 * free
        < used_bytes(monkeypatch, folder, free, processors, slots, leave_gb=0)
        < free - OUTSIDE_TORCH
    )


def used_bytes(monkeypatch, folder, free, processors, slots, quantize=None, **options):
    from marc_kernels.gpu import TritonKernels
    from marc_kernels.gpu.sampling import Sampler

    config, card, meta = read_config(locate(folder)), torch.device("cuda"), torch.device("meta")
    monkeypatch.setattr(memory, "free_bytes", lambda _: int(free))
    kernels = TritonKernels(meta, torch.float16, quantize=quantize)
    weights = memory.weight_bytes(config, kernels)
    token_bytes = config.kv_bytes_per_token(torch.float16)
    tokens = memory.pool_tokens("Qwen", config, card, weights, token_bytes, None, slots, **options)
    capacity = memory.capacity(config, card, tokens, slots, None)

    shapes = config.shapes()
    kernels.processors = processors

    def read(name):
        coding = config.codings.get(name, quantize if ".layers." in name else kernels.vocabulary_coding)
        if coding and len(shapes[name]) == 2:
            codes = torch.empty(shapes[name], dtype=torch.uint8, device=meta)
            scales = torch.empty(len(codes), codes.shape[1] // (32 if quantize else 128), device=meta)
            return Quantized(coding, codes, scales, scales if coding == "int4" else None)
        return torch.ones(shapes[name], device=meta if len(shapes[name]) > 1 else "cpu")

    def build():
        model = Transformer(kernels, config, read, capacity)
        return Runner(model, capacity), Sampler(config.vocabulary, 2 * processors, meta)

    return meta_bytes(build)
