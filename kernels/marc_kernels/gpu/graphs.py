"""Steps as CUDA graphs."""

import gc
import threading
from collections.abc import Callable

import torch

_CAPTURING = threading.Lock()
"""torch allows one capture at a time in a process."""


def release_unused_memory() -> None:
    """Gives torch's cached memory back to the card. That would break a capture, so it waits for its turn."""
    with _CAPTURING:
        gc.collect()  # an engine that was dropped holds the card until its cycles are collected
        torch.cuda.empty_cache()


class Recorder:
    """Captures steps on one side stream, into one memory pool. Only one thread may use it at a time."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []  # A pool cannot be used again once its graphs are gone.

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """The first call runs `step` and captures it; later calls replay it.

        That first run is the warm-up that a capture needs, for Triton to compile and cuBLAS to allocate.
        The host captures while the device is still busy with it, so a new shape wastes no step.
        """
        graph = None

        def replay() -> None:
            nonlocal graph
            if graph is None:
                with _CAPTURING:  # for the warm-up too, since torch may give two recorders one stream
                    self._warm_up(step)
                    graph = self._capture(step)
            else:
                graph.replay()

        return replay

    def _warm_up(self, step: Callable[[], None]) -> None:
        # cuBLAS keeps a workspace for each stream, so the warm-up must use the capture's.
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            step()
        main.wait_stream(self._stream)

    def _capture(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """`torch.cuda.graph` would first wait for the device and empty the allocator's cache."""
        graph = torch.cuda.CUDAGraph()
        collecting = gc.isenabled()
        gc.disable()  # Collecting an old engine's graphs here would invalidate the capture.
        try:
            with torch.cuda.stream(self._stream):
                # "thread_local" leaves other threads free to allocate, and to wait for their own streams.
                graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
                try:
                    step()
                finally:
                    graph.capture_end()
        finally:
            if collecting:
                gc.enable()
        self._graphs.append(graph)
        return graph
