import json
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from marc_engine.bench.cost import Prices
from marc_engine.bench.machine import Rates
from marc_engine.bench.profile import Idle, Profiler, stage_seconds
from marc_engine.bench.repetition import Repetition
from marc_engine.bench.workload import Played, TraceCall, plain_trace
from marc_engine.llm.stats import Stats


def test_gaps_are_the_time_that_no_span_covers():
    assert Idle.between([(7, 8), (0, 4), (1, 2), (5, 6.5), (8, 9)]) == Idle(2, 1.5, 0.75, 1.0)
    assert Idle.between([(0, 2), (1, 3)]) == Idle(0, 0, None, None)


def test_stages_divide_the_time_that_they_share():
    calls = [TraceCall([1], 1, 0, stage, 0) for stage in "aab"]
    repetition = Repetition(calls, Played([], starts=[0, 0, 1], ends=[4, 4, 6]), Stats(), [])
    assert stage_seconds(repetition) == pytest.approx({"a": 1 + 2, "b": 1 + 2})


def test_a_gpus_kernel_times_and_gaps_come_from_torchs_trace(subject, tmp_path, monkeypatch):
    events = [
        {"cat": "kernel", "name": "attend", "ts": 0, "dur": 300},
        {"cat": "cuda_runtime", "name": "cudaGraphLaunch", "ts": 0, "dur": 900},
        {"cat": "kernel", "name": "attend", "ts": 500, "dur": 100},
        {"ph": "M", "name": "process_name"},
    ]
    export = SimpleNamespace(
        export_chrome_trace=lambda to: Path(to).write_text(json.dumps({"traceEvents": events}))
    )
    monkeypatch.setattr(torch.profiler, "profile", lambda activities: nullcontext(export))
    monkeypatch.setattr(torch.cuda, "utilization", lambda device: 50)
    engine = subject.load()
    profiler = Profiler(engine, tmp_path)
    profiler._on_gpu = True
    profile = profiler.write(profiler.run(plain_trace(1, 4, 4)), Prices.of(engine), Rates(1e9, 1e9))
    assert profile.kernel_seconds == pytest.approx({"attend": 400e-6})
    assert (profile.idle.gaps, profile.idle.seconds) == (1, pytest.approx(200e-6))
