"""A stand-in for CUDA graphs, for kernels that run under Triton's interpreter.

As on a GPU, a capture runs nothing, and a replay repeats the captured launches on the same memory with the
same scalars, with none of the Python around them. A step that reads a value back, or that depends on
anything the host works out anew, therefore fails here too.
"""

from functools import partial
from unittest.mock import MagicMock, patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Tape(TorchDispatchMode):
    """The part of `torch.cuda.CUDAGraph` that the recorder uses."""

    def __init__(self):
        super().__init__()
        self.launches, self.replays = [], 0

    def capture_begin(self, pool, capture_error_mode):
        from triton.runtime.interpreter import InterpretedFunction

        run = InterpretedFunction.run

        def note(*args, **options):
            self.launches.append(partial(run, *args, **options))

        self._patch = patch.object(InterpretedFunction, "run", note)
        self._patch.start()
        self.__enter__()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        call = partial(operator, *args, **kwargs or {})
        if operator.is_view:
            return call()
        assert operator._schema.is_mutable, f"{operator} allocates or reads back, within a captured step"
        self.launches.append(call)
        return call.keywords.get("out", args[0])

    def capture_end(self):
        self.__exit__(None, None, None)
        self._patch.stop()

    def replay(self):
        self.replays += 1
        for launch in self.launches:
            launch()


def record_on_tapes(monkeypatch):
    """Makes new Triton back ends capture their steps on a CPU. Returns a list that receives each tape."""
    from marc_kernels.gpu import TritonKernels
    from marc_kernels.gpu.graphs import Recorder

    tapes = []

    def new_tape():
        tapes.append(Tape())
        return tapes[-1]

    for name in "Stream", "stream", "current_stream", "graph_pool_handle":
        monkeypatch.setattr(torch.cuda, name, MagicMock(**{"return_value.__exit__.return_value": False}))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", new_tape)
    create = TritonKernels.__init__

    def with_recorder(self, device, *arguments, **options):
        create(self, device, *arguments, **options)
        self._recorder, self.replays = Recorder(device), True

    monkeypatch.setattr(TritonKernels, "__init__", with_recorder)
    return tapes
