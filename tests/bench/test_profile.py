import gzip
import json
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from marc_engine.bench.cost import Prices
from marc_engine.bench.machine import Rates
from marc_engine.bench.profile import Idle, Profiler, stage_seconds
from marc_engine.bench.repetition import Repetition
from marc_engine.bench.tracing import kind_of
from marc_engine.bench.workload import Played, TraceCall, plain_trace
from marc_engine.llm.stats import Stats
from tests import tiny_models
from tests.llm.engines import engine_of


def test_gaps_are_the_time_that_no_span_covers():
    assert Idle.between([(7, 8), (0, 4), (1, 2), (5, 6.5), (8, 9)]) == Idle(2, 1.5, 0.75, 1.0)
    assert Idle.between([(0, 2), (1, 3)]) == Idle(0, 0, None, None)


def test_stages_divide_the_time_that_they_share():
    calls = [TraceCall([1], 1, 0, stage, 0) for stage in "aab"]
    repetition = Repetition(calls, Played([], starts=[0, 0, 1], ends=[4, 4, 6]), Stats(), [])
    assert stage_seconds(repetition) == pytest.approx({"a": 1 + 2, "b": 1 + 2})


def profile_of(engine, folder, steps):
    profiler = Profiler(engine, folder)
    profiler._on_gpu = True
    timed = profiler.run(plain_trace(1, 4, steps), similar=plain_trace(1, 4, steps, seed=1))
    return profiler.write(timed, Prices.of(engine), Rates(1e9, 1e9))


@pytest.mark.parametrize(("steps", "starts"), [(160, range(7, 160, 20)), (30, [4, 19]), (4, [1])])
def test_a_gpus_kernels_are_traced_in_windows_of_a_second_run(subject, tmp_path, monkeypatch, steps, starts):
    engine, windows = subject.load(), []

    class FakeProfiler(nullcontext):
        def start(self):
            self.thread, self.first = threading.current_thread(), engine.stats.steps

        def stop(self):
            assert threading.current_thread() is self.thread
            windows.append((self.first - steps, engine.stats.steps - steps))

        def export_chrome_trace(self, path):
            events = [
                {"cat": "kernel", "name": "_attend", "ts": 1e6 * self.first, "dur": 300},
                {"cat": "cuda_runtime", "name": "cudaGraphLaunch", "ts": 0, "dur": 900},
                {"cat": "kernel", "name": "nvjet_tst_256x128", "ts": 1e6 * self.first + 500, "dur": 100},
                {"ph": "M", "name": "process_name"},
            ]
            Path(path).write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))

    monkeypatch.setattr(torch.profiler, "profile", lambda activities: FakeProfiler())
    monkeypatch.setattr(torch.cuda, "utilization", lambda device: 50)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    profile = profile_of(engine, tmp_path, steps)
    assert windows == [(start, min(start + 7, steps)) for start in starts]
    assert profile.traced_steps == sum(end - start for start, end in windows)
    each = {"attention": 300e-6, "matmuls": 100e-6, "idle": 200e-6}
    assert profile.kind_seconds == pytest.approx({kind: each[kind] * len(windows) for kind in each})
    assert (profile.idle.gaps, profile.busy_share) == (len(windows), pytest.approx(2 / 3))


def test_a_kernels_kind_follows_from_its_name():
    kinds = {
        "flash_fwd_kernel<cutlass::bfloat16_t>": "attention",
        "sm90_xmma_gemm_bf16bf16_bf16f32": "matmuls",
        "_sample": "sampler",
        "Memcpy HtoD (Pinned -> Device)": "copies",
        "_add_norm": "rowwise and other",
    }
    assert {name: kind_of(name) for name in kinds} == kinds


@pytest.mark.gpu
def test_the_profiler_sees_the_kernels_within_a_gpus_graphs(tmp_path):
    engine = engine_of(tiny_models.save(tmp_path, vocab_size=32000), device="cuda", dtype="bfloat16")
    profile = profile_of(engine, tmp_path, 40)
    assert profile.traced_steps == 14
    assert {"attention", "matmuls", "sampler", "rowwise and other"} <= set(profile.kind_seconds)
