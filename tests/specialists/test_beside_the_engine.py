"""The models of a case on a card that an engine holds already."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from marc_engine.bench.specialists import WORDS, _workload
from marc_engine.defaults import CASE_MODELS_GB
from marc_engine.llm.device import make_kernels
from marc_engine.specialists import text_encoder
from marc_engine.specialists.fused import Fused
from marc_engine.specialists.network import Network
from marc_engine.specialists.reader import BATCH
from marc_engine.specialists.shapes import ARCHITECTURES
from tests import tiny_models
from tests.llm.engines import engine_of, random_prompts


@pytest.mark.gpu
@pytest.mark.whole_card
def test_they_fit_the_room_left_for_them_and_capture_graphs_while_the_engine_does(tmp_path):
    from transformers import BertConfig, BertModel

    engine = engine_of(tiny_models.save(tmp_path), device="cuda", dtype="bfloat16")
    torch.cuda.empty_cache()
    before, held = torch.cuda.memory_reserved(), []

    def read(modality):
        shape = ARCHITECTURES[modality, "paper"]
        kernels = make_kernels("cuda", "bfloat16", None, None, None, ())
        held.append(fused := Fused(Network(shape, WORDS, WORDS), kernels, BATCH))
        return len(fused.generate(*_workload(modality, shape, BATCH)))

    with ThreadPoolExecutor() as threads:
        readings = threads.map(read, ["ecg", "cxr", "echo"])
        for count in range(1, 40):
            assert len(engine.generate(random_prompts([20] * count, seed=count), max_tokens=3)) == count
        assert list(readings) == [BATCH] * 3
    with torch.no_grad():
        BertModel(BertConfig()).cuda()(torch.zeros(text_encoder.BATCH, 256, dtype=torch.long, device="cuda"))
    assert (torch.cuda.memory_reserved() - before) / 1e9 < CASE_MODELS_GB
