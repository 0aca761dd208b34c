"""What the GPU path cannot run is refused in one line, before any weight is read."""

import sys

import pytest

from marc_engine.errors import InputError
from tests.llm.engines import engine_of

pytestmark = pytest.mark.triton


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    import marc_kernels.gpu  # noqa: F401 - its kernels are defined before the setting changes

    monkeypatch.setenv("TRITON_INTERPRET", "1")


def test_triton_on_a_cpu_needs_the_interpreter(bare_model, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with pytest.raises(InputError, match="only with TRITON_INTERPRET=1"):
        engine_of(bare_model, kernels="triton")


def test_flash_attn_must_be_installed_and_needs_16_bits(bare_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "flash_attn", None)
    with pytest.raises(InputError, match=r"pip install .*flash-attn"):
        engine_of(bare_model, kernels="flash_attn", dtype="float16")
    with pytest.raises(InputError, match="not float32"):
        engine_of(bare_model, kernels="flash_attn")
