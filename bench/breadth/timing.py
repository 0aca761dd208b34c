"""One line of the table."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass

from bench.breadth.inputs import Inputs

type Work = Callable[[], object]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Timing:
    name: str
    unit: str
    sizes: tuple[int, ...]
    """A small and a large one, or only one."""
    prepare: Callable[[Inputs, int], Work]
    """Makes an input of this size, untimed. Work that runs in another process returns its own `Cost`."""
    warm_up: bool = True

    def cost(self, inputs: Inputs, size: int) -> Cost:
        work = self.prepare(inputs, size)
        gc.freeze()  # or it would pay for a walk over torch, and over what ran before it
        started = time.perf_counter()
        result = work()
        return result if isinstance(result, Cost) else Cost(time.perf_counter() - started)
