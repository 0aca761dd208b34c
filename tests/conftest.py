import os
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from tests import tiny_models
from tests.devices import ON_GPU, gpu_test_files
from tests.kernels.gpu.interpreting import skip_idle_work
from tests.kernels.gpu.races import watch_launches

# Triton reads this as each kernel is defined, so it must be set before any test module is imported.
if not ON_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")

# A bare clone has no compiled C++. Files that test both back ends still import, and find no CPU kernels.
if not find_spec("marc_kernels._cpu"):
    sys.modules["marc_kernels._cpu"] = Mock(instruction_sets=list, PANEL=32)


def wants_gpu_tests(config):
    return config.option.markexpr.lstrip("(").startswith(("gpu", "whole_card"))


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only the files with such tests: the others need packages that GPU images lack."""
    if wants_gpu_tests(config) and not any(file.is_relative_to(collection_path) for file in gpu_test_files()):
        return True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if either := item.get_closest_marker("gpu_or_interpreter"):
            item.add_marker("triton")
        if (either and ON_GPU) or item.get_closest_marker("whole_card"):
            item.add_marker("gpu")
    if wants_gpu_tests(config):  # The kernels' short tests go last, so that xdist's workers end together.
        items.sort(key=lambda item: item.nodeid.startswith("tests/kernels/"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("triton"):
        pytest.importorskip("triton")


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown():
    """After an illegal access, all of a process's CUDA calls fail. xdist replaces a worker that exits."""
    if "PYTEST_XDIST_WORKER" in os.environ and torch.cuda.is_initialized():
        try:
            torch.cuda.current_stream().synchronize()
        except RuntimeError:
            os._exit(1)


@pytest.fixture(autouse=True)
def watched_interpreter(request):
    if request.node.get_closest_marker("triton") and not ON_GPU:
        monkeypatch = request.getfixturevalue("monkeypatch")
        skip_idle_work(monkeypatch)
        watch_launches(monkeypatch)


@pytest.fixture(autouse=True, scope="session")
def no_classifier_download():
    """TorchXRayVision's weights are on GitHub, which no test asks."""
    torch.hub.download_url_to_file = Mock(side_effect=OSError("no network"))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a small random-weight Qwen2, with SmolLM2's tokenizer and chat template."""
    return tiny_models.save_chat_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def smol():
    from marc_engine import Engine

    return Engine(tiny_models.SMOL, device="cpu", dtype="float32", kv_tokens=32768)


@pytest.fixture
def marc(capsys):
    """Runs a command in this process, and gives its status, output and errors."""
    from marc_engine.cli import main

    def call(*args):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, args)))
        return stopped.value.code, *capsys.readouterr()

    return call
