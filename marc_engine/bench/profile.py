"""Where a repetition's time went: by kernel, by stage of the panel and over time."""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marc_engine.bench.cost import Prices
from marc_engine.bench.machine import Rates
from marc_engine.bench.repetition import Repetition
from marc_engine.bench.tracing import TracedSteps, kind_of
from marc_engine.bench.workload import TraceCall
from marc_engine.llm.engine import Engine
from marc_engine.markdown import markdown

NVML_INTERVAL = 0.1
SHOWN_KERNELS = 15


@dataclass(frozen=True)
class Idle:
    """The gaps between the spans in which the device worked."""

    gaps: int
    seconds: float
    median_seconds: float | None
    longest_seconds: float | None

    @classmethod
    def between(cls, spans: Iterable[tuple[float, float]]) -> "Idle":
        starts, ends = np.array(sorted(spans)).T
        gaps = starts[1:] - np.maximum.accumulate(ends)[:-1]
        gaps = gaps[gaps > 0]
        if not len(gaps):
            return cls(0, 0.0, None, None)
        return cls(len(gaps), float(gaps.sum()), float(np.median(gaps)), float(gaps.max()))


@dataclass(frozen=True)
class Profile:
    folder: str
    seconds: float
    traced_steps: int
    traced_seconds: float
    """The kernels' times and the gaps are of these: on a CPU the whole run, and on a GPU a sample."""
    busy_share: float
    idle: Idle
    kind_seconds: dict[str, float]
    kernel_seconds: dict[str, float]
    stage_seconds: dict[str, float]
    host_seconds: dict[str, float]

    def __str__(self) -> str:
        def table(title: str, times: Mapping[str, float], whole: float) -> str:
            longest = sorted(times.items(), key=lambda item: -item[1])[:SHOWN_KERNELS]
            rows = ([name[:60], f"{spent:.3f}", f"{spent / whole:.1%}"] for name, spent in longest)
            return markdown([title, "Seconds", "Share"], rows)

        idle = f"Busy {self.busy_share:.1%}; idle {self.idle.seconds:.3f} s in {self.idle.gaps:,} gaps"
        if self.idle.longest_seconds is not None:
            idle += f", the longest {self.idle.longest_seconds * 1e3:.1f} ms"
        tables = [
            (f"In {self.traced_steps:,} steps", self.kind_seconds, self.traced_seconds),
            ("Kernel", self.kernel_seconds, self.traced_seconds),
            ("Stage", self.stage_seconds, self.seconds),
            ("Host", self.host_seconds, self.seconds),
        ]
        parts = [table(title, times, whole) for title, times, whole in tables if times]
        return "\n\n".join([*parts, f"{idle}. The figure and the trace are in {self.folder}."])


class Profiler:
    """A CPU's kernels time themselves. A GPU's use is NVML's, and torch's profiler times its kernels."""

    def __init__(self, engine: Engine, folder: Path) -> None:
        self._engine, self._folder = engine, folder
        self._on_gpu = engine.kernels.device.type == "cuda"
        self._kernel_seconds: dict[str, float] = defaultdict(float)
        self._kernel_spans: list[tuple[float, float]] = []
        self._traced_steps = 0
        self._utilisation: list[tuple[float, float]] = []

    def run(self, calls: Sequence[TraceCall], similar: Sequence[TraceCall]) -> Repetition:
        """Times `calls`. torch's profiler would slow them, so it watches a run of `similar` ones after."""
        with self._watch_gpu() if self._on_gpu else self._watch_cpu():
            timed = Repetition.run(self._engine, calls)
        if self._on_gpu:
            self._trace(similar, len(timed.steps))
        return timed

    @contextmanager
    def _watch_cpu(self) -> Iterator[None]:
        timings: Any = getattr(self._engine.kernels, "timings", dict)  # Triton's interpreter has none
        before = timings()
        yield
        self._kernel_seconds = {name: total - before.get(name, 0) for name, total in timings().items()}

    @contextmanager
    def _watch_gpu(self) -> Iterator[None]:
        done = threading.Event()

        def sample() -> None:
            while not done.wait(NVML_INTERVAL):
                percent = torch.cuda.utilization(self._engine.kernels.device)
                self._utilisation.append((time.perf_counter(), percent / 100))

        threading.Thread(target=sample, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _trace(self, calls: Sequence[TraceCall], expected_steps: int) -> None:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            pass  # Its first use must be on the thread that imported torch.
        with closing(TracedSteps(expected_steps, self._engine.kernels.device, self._folder)) as steps:
            Repetition.run(self._engine, calls, steps)
        self._traced_steps = steps.traced
        for name, start, end in steps.spans():
            self._kernel_seconds[name] += end - start
            self._kernel_spans.append((start, end))

    def write(self, repetition: Repetition, prices: Prices, rates: Rates) -> Profile:
        """Saves the figure and the trace, and returns the totals."""
        from marc_engine.bench import timeline  # matplotlib is slow to import

        timeline.draw(repetition, prices, rates, self._utilisation).savefig(self._folder / "utilisation.png")
        (self._folder / "trace.json").write_text(json.dumps({"traceEvents": timeline.events(repetition)}))
        spans = self._kernel_spans or [(step.launched, step.finished) for step in repetition.steps]
        idle, traced_seconds = Idle.between(spans), max(end for _, end in spans) - min(spans)[0]
        kinds: dict[str, float] = defaultdict(float)
        for name, seconds in self._kernel_seconds.items():
            kinds[kind_of(name)] += seconds
        return Profile(
            folder=str(self._folder),
            seconds=repetition.played.seconds,
            traced_steps=self._traced_steps if self._kernel_spans else len(repetition.steps),
            traced_seconds=traced_seconds,
            busy_share=1 - idle.seconds / traced_seconds,
            idle=idle,
            kind_seconds={**kinds, "idle": idle.seconds},
            kernel_seconds=dict(sorted(self._kernel_seconds.items(), key=lambda item: -item[1])),
            stage_seconds=stage_seconds(repetition),
            host_seconds={
                "scheduling": sum(step.launched - step.started for step in repetition.steps),
                "taking tokens": sum(step.collected - step.finished for step in repetition.steps),
            },
        )


def stage_seconds(repetition: Repetition) -> dict[str, float]:
    """Each moment is divided evenly among the calls that are under way."""
    starts, ends = repetition.played.starts, repetition.played.ends
    changes = [(at, 1, call.stage) for at, call in zip(starts, repetition.calls, strict=True)]
    changes += [(at, -1, call.stage) for at, call in zip(ends, repetition.calls, strict=True)]
    seconds = dict.fromkeys((call.stage for call in repetition.calls), 0.0)
    under_way: Counter[str] = Counter()
    previous = min(starts)
    for at, change, stage in sorted(changes):
        for name, count in (+under_way).items():
            seconds[name] += (at - previous) * count / under_way.total()
        under_way[stage] += change
        previous = at
    return seconds
