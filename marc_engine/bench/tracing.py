"""A GPU's kernels in a few short windows of a run. A whole run has more than torch's profiler can hold."""

import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from marc_engine.llm.stats import StepRecord

WINDOWS, WINDOW_STEPS = 8, 7
KINDS = {
    "attention": "attend|attention|_merge|flash|_unpage|_scatter",
    "matmuls": "matmul|linear|gemm|gemv|nvjet|cutlass|cublas",
    "sampler": "sample|_append|topk",
    "copies": "memcpy|memset|copy",
}
"""Patterns in the names of kernels. The first that matches counts."""


def kind_of(kernel: str) -> str:
    return next(
        (kind for kind, names in KINDS.items() if re.search(names, kernel, re.I)), "rowwise and other"
    )


class KernelSpan(NamedTuple):
    name: str
    start: float
    end: float


class TracedSteps(list[StepRecord]):
    """A loop's `records`, which traces windows spread evenly over a run of about `expected` steps.

    The loop adds a record between steps, so the profiler never starts or stops within a graph's capture.
    """

    def __init__(self, expected: int, device: torch.device, folder: Path) -> None:
        super().__init__()
        self._device, self._folder = device, folder
        # The profiler must stop on the thread that started it, and the loop's thread comes and goes.
        self._thread = ThreadPoolExecutor(1)
        windows = max(1, min(WINDOWS, expected // (2 * WINDOW_STEPS)))
        middles = (expected * (2 * index + 1) // (2 * windows) for index in range(windows))
        self._starts = [max(1, middle - WINDOW_STEPS // 2) for middle in middles]
        self._open: tuple[int, torch.profiler.profile] | None = None
        self._traces: list[Path] = []
        self.traced = 0

    def append(self, record: StepRecord) -> None:
        super().append(record)
        if len(self) - WINDOW_STEPS in self._starts:
            self.close()
        if len(self) in self._starts:
            torch.cuda.synchronize(self._device)  # so that the window holds whole steps
            self._open = len(self), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
            self._thread.submit(self._open[1].start).result()

    def close(self) -> None:
        """Ends the window that is open, and saves its trace."""
        if self._open:
            (first, profiler), self._open = self._open, None
            torch.cuda.synchronize(self._device)
            self._thread.submit(profiler.stop).result()
            self._traces.append(self._folder / f"kernels-{len(self._traces) + 1}.json.gz")
            profiler.export_chrome_trace(str(self._traces[-1]))
            self.traced += len(self) - first

    def spans(self) -> list[KernelSpan]:
        """In seconds, with the windows laid end to end."""
        spans: list[KernelSpan] = []
        for path in self._traces:
            events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
            events = [each for each in events if each.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
            first = min((each["ts"] for each in events), default=0)
            before = max((span.end for span in spans), default=0)
            for each in events:
                start = before + (each["ts"] - first) / 1e6
                spans.append(KernelSpan(each["name"], start, start + each["dur"] / 1e6))
        return spans
