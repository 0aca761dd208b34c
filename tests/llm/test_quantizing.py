"""A model that is quantized at load, on a CPU."""

import json

import pytest
import torch

from marc_engine.llm import memory
from marc_engine.llm.config import read_config
from marc_engine.llm.source import locate
from marc_kernels.cpu import CpuKernels
from marc_kernels.packing import Arena
from tests import tiny_models
from tests.llm.engines import engine_of
from tests.llm.families.published import PUBLISHED

SHAPE = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 8}


def test_int4_keeps_8_bits_for_the_vocabulary_early_attention_and_the_outer_mlps(tmp_path):
    model = engine_of(tiny_models.save(tmp_path, **SHAPE), quantize="int4").loop.runner.model
    mixers, mlps = ([branch.part for branch in model.branches[start::2]] for start in (0, 1))

    def in_8_bits(parts, name):
        return [index for index, part in enumerate(parts) if getattr(part, name).layout.storage == "int8"]

    assert in_8_bits([model], "embedding") == in_8_bits([model], "head") == [0]
    assert (in_8_bits(mixers, "qkv"), in_8_bits(mlps, "down")) == ([0, 1], [0, 7])
    assert in_8_bits(mixers, "output") == in_8_bits(mlps, "gate_up") == []


@pytest.mark.parametrize("quantize", ["int8", "int4"])
def test_the_size_that_is_foreseen_is_the_size_that_is_packed(tmp_path, monkeypatch, quantize):
    taken, take = [], Arena.take
    monkeypatch.setattr(Arena, "take", lambda *given: taken.append(take(*given)) or taken[-1])
    engine = engine_of(tiny_models.save(tmp_path, **SHAPE), quantize=quantize)
    packed = sum(each.nbytes for each in taken)
    assert memory.weight_bytes(engine.config, engine.kernels) == pytest.approx(packed, rel=0.01)
    assert engine.info.weight_bytes == pytest.approx(packed, rel=0.01)


def test_a_27b_model_in_int4_leaves_6_of_24_gb(tmp_path):
    shape = {"num_hidden_layers": 62, "hidden_size": 5376, "intermediate_size": 21504, "head_dim": 128}
    shape |= {"num_attention_heads": 32, "num_key_value_heads": 16}
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED["gemma-3-12b-it"]["text_config"] | shape))
    config, kernels = read_config(locate(str(tmp_path))), CpuKernels(torch.float32, quantize="int4")
    assert config.parameters > 27e9 and 17e9 < memory.weight_bytes(config, kernels) < 18e9
