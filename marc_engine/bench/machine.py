"""The machine, and the limits that it is measured to have."""

import platform
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marc_engine.llm.engine import Engine

GPU_MATRIX = 4096  # a square of this side keeps any card busy, and three fit beside the KV pool


@dataclass(frozen=True)
class Rates:
    """The best rates of matmuls and of reading memory, in a second."""

    flops: float
    bytes: float


def measure_rates(engine: "Engine") -> Rates:
    """A CPU's are those of the kernels' inner loops. A GPU's, or the interpreter's, are torch's."""
    import torch

    kernels: Any = engine.kernels
    if hasattr(kernels, "peak_flops"):
        return Rates(kernels.peak_flops(), kernels.peak_bandwidth())
    side = GPU_MATRIX if kernels.device.type == "cuda" else GPU_MATRIX // 16
    data = torch.randn(3, side, side, dtype=kernels.dtype, device=kernels.device)
    model: Any = engine.loop.runner.model
    pool = model.caches[0].flatten()[: 32 * side**2]  # far more than the card's cache

    def best(work: Callable[[], torch.Tensor]) -> float:
        # Ten in a row hide the launch, and reading one value waits for them all.
        return best_seconds(lambda: [work() for _ in range(10)][-1].flatten()[0].item()) / 10

    matmul = best(lambda: torch.mm(data[0], data[1], out=data[2]))
    return Rates(2 * side**3 / matmul, pool.nbytes / best(pool.sum))


def best_seconds(work: Callable[[], object], repeats: int = 4) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_memory(engine: "Engine") -> int:
    """The most bytes that this process has held on the engine's device."""
    import torch

    if engine.kernels.device.type == "cuda":
        return torch.cuda.max_memory_reserved(engine.kernels.device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def describe(engine: "Engine") -> str:
    import torch

    kernels: Any = engine.kernels
    if kernels.device.type == "cuda":
        return torch.cuda.get_device_name(kernels.device)
    return f"{cpu_name()}, {getattr(kernels, 'threads', 1)} threads"


def cpu_name() -> str:
    """Virtual machines hide the model's name, so its family and number come with it."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in facts:
        return platform.machine()
    return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
