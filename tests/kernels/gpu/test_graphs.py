"""Threads that share a card, as the engine and the specialists do."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from marc_engine.llm import memory
from tests.devices import ON_GPU
from tests.kernels.gpu.taping import record_on_tapes

pytest.importorskip("triton")

from marc_kernels.gpu.graphs import Recorder

DEVICE = torch.device("cuda" if ON_GPU else "cpu")
pytestmark = pytest.mark.gpu_or_interpreter


@pytest.mark.parametrize("other", ["captures", "loads an engine"])
def test_a_capture_ends_before_another_thread_does_what_would_break_it(monkeypatch, other):
    events, capturing, intruded = [], threading.Event(), threading.Event()
    if not ON_GPU:
        record_on_tapes(monkeypatch)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1, 1))
        monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1)
    x, y = torch.zeros(2, 4, device=DEVICE)

    def step():
        x.add_(1)
        if events:  # the second run is the capture
            capturing.set()
            intruded.wait(0.3)
        events.append("step")

    def intrude():
        events.append("other")
        intruded.set()

    def other_step():
        intrude()
        y.add_(1)

    monkeypatch.setattr("gc.collect", intrude)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(Recorder(DEVICE).record(step))
        assert capturing.wait(60)
        if other == "captures":
            Recorder(DEVICE).record(other_step)()
        else:
            memory.free_bytes(torch.device("cuda", 0))
        first.result()
    assert events[:3] == ["step", "step", "other"] and x.tolist() == [1] * 4
