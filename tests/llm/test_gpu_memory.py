"""What the engine would allocate on a card, added up on the meta device, where tensors take no memory."""

import gc

import pytest
import torch

from marc_engine.bench.subject import QWEN_7B_SHAPES
from marc_engine.llm import memory
from marc_engine.llm.config import read_config
from marc_engine.llm.model import Transformer
from marc_engine.llm.runner import Runner
from marc_engine.llm.source import locate

pytestmark = pytest.mark.triton

OUTSIDE_TORCH = 0.5e9
"""Left for CUDA graphs, compiled kernels and cuBLAS."""


def meta_bytes():
    gc.collect()
    tensors = [x for x in gc.get_objects() if type(x) is torch.Tensor and x.is_meta and x._base is None]
    return sum(tensor.nbytes for tensor in tensors)


@pytest.mark.parametrize(
    ("free", "processors", "slots"),
    [(18e9, 82, None), (23e9, 82, None), (23e9, 82, 2048), (33e9, 170, None), (84e9, 132, None)],
)
def test_weights_pool_and_buffers_fit_the_free_memory_and_fill_it(monkeypatch, free, processors, slots):
    from marc_kernels.gpu import TritonKernels
    from marc_kernels.gpu.sampling import Sampler

    config, card, meta = read_config(locate(QWEN_7B_SHAPES)), torch.device("cuda"), torch.device("meta")
    monkeypatch.setattr(memory, "free_bytes", lambda _: int(free))
    weights = memory.weight_bytes(config, card, torch.float16, int8=False)
    token_bytes = config.kv_bytes_per_token(torch.float16)
    tokens = memory.pool_tokens("Qwen", config, card, weights, token_bytes, None, slots)
    capacity = memory.capacity(config, card, tokens, slots, None)

    before, shapes, kernels = meta_bytes(), config.shapes(), TritonKernels(meta, torch.float16)
    kernels.processors = processors
    model = Transformer(kernels, config, lambda name: torch.empty(shapes[name], device=meta), capacity)
    held = Runner(model, capacity), Sampler(config.vocabulary, 2 * processors, meta)
    used = meta_bytes() - before
    del held
    assert 0.9 * free < used < free - OUTSIDE_TORCH
