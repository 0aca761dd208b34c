from dataclasses import replace

import pytest
import torch

from marc_engine.specialists import shapes
from tests.specialists.networks import tiny_shape


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def tiny_sizes(monkeypatch):
    """`small` means tiny."""
    for modality in ("ecg", "cxr", "echo"):
        config = replace(
            shapes.TRAINING_CONFIGS[modality, "small"], learning_rate=0.02, batch=8, pretraining=0
        )
        monkeypatch.setitem(shapes.ARCHITECTURES, (modality, "small"), tiny_shape(modality))
        monkeypatch.setitem(shapes.TRAINING_CONFIGS, (modality, "small"), config)


@pytest.fixture(scope="package")
def ecg_table(tmp_path_factory):
    from tests.specialists import making  # It needs wfdb and pydicom, which GPU images lack.

    return making.ecg_table(tmp_path_factory.mktemp("ecgs"))
