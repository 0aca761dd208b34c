"""Our matmul against oneDNN's, at every shape that the models use."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from marc_engine.bench.cost import matmul_shapes
from marc_engine.bench.machine import best_seconds
from marc_engine.bench.subject import Subject
from marc_engine.errors import InputError
from marc_engine.llm.config import read_config
from marc_engine.llm.device import make_kernels, resolve
from marc_engine.llm.source import locate
from marc_engine.markdown import markdown

ROWS = (1, 4, 16, 64, 256, 512)
COLD_BYTES = 2**27
"""A pass goes through this many bytes of copies of a matrix, so that it comes from memory as in a model."""
SETTLE_SECONDS = 0.03  # for the other library's threads to stop spinning


@dataclass(frozen=True)
class MatmulTime:
    model: str
    name: str
    outputs: int
    inputs: int
    rows: int
    seconds: float
    onednn_seconds: float
    ratio: float

    def __str__(self) -> str:
        return f"{self.ratio:.2f} ({2 * self.rows * self.outputs * self.inputs / self.seconds / 1e9:,.0f})"


@dataclass(frozen=True)
class MatmulTimes:
    dtype: str
    products: list[MatmulTime]

    def __str__(self) -> str:
        lines: dict[str, list[str]] = {}
        for p in self.products:
            lines.setdefault(f"{Path(p.model).name} {p.name}, {p.outputs} by {p.inputs}", []).append(str(p))
        table = markdown(["Rows", *map(str, ROWS)], ([name, *cells] for name, cells in lines.items()))
        level = sum(p.ratio >= 1 for p in self.products)
        return (
            f"oneDNN's time over ours in {self.dtype}, and our GFLOP/s.\n\n{table}\n\n"
            f"Ours is level or ahead in {level} of {len(self.products)}."
        )


def compare_matmuls(subject: Subject, models: Sequence[str]) -> MatmulTimes:
    if subject.device not in ("auto", "cpu") or not torch.backends.mkldnn.is_available():
        raise InputError("matmuls are compared on a CPU, and need a torch with oneDNN")
    _, dtype = resolve("cpu", subject.dtype)
    torch.set_num_threads(subject.threads or torch.get_num_threads())
    found = [
        MatmulTime(model, name, outputs, inputs, rows, ours, theirs, theirs / ours)
        for model in models
        for name, (outputs, inputs) in matmul_shapes(read_config(locate(model))).items()
        for rows, ours, theirs in _times(subject, dtype, outputs, inputs)
    ]
    return MatmulTimes(dtype, found)


def _times(subject: Subject, dtype: str, outputs: int, inputs: int) -> Iterator[tuple[int, float, float]]:
    """oneDNN gets its weights packed once too, and the better of its times with them packed and plain."""
    kernels = make_kernels("cpu", dtype, subject.kernels, subject.threads, subject.quantize, ())
    weight = (torch.randn(256, inputs) * 0.02).bfloat16().repeat(-(-outputs // 256), 1)[:outputs]
    copies = range(min(-(-COLD_BYTES // weight.nbytes), 256))
    ours = [kernels.pack(weight) for _ in copies]
    plain = [weight.to(kernels.dtype, copy=True) for _ in copies]
    packed = [torch.ops.mkldnn._reorder_linear_weight(each, max(ROWS)) for each in plain]

    def seconds(calls: Sequence[Callable[[], object]]) -> float:
        def one_pass() -> None:
            for call in calls:
                call()

        time.sleep(SETTLE_SECONDS)
        return best_seconds(one_pass) / len(calls)

    for rows in ROWS:
        x, out = torch.randn(rows, inputs), torch.empty(rows, outputs)
        count, narrow = torch.tensor([rows], dtype=torch.int32), x.to(kernels.dtype)
        onednn = torch.ops.mkldnn._linear_pointwise.default
        theirs = min(
            seconds([partial(onednn, narrow, each, None, "none", [], "") for each in packed]),
            seconds([partial(torch.nn.functional.linear, narrow, each) for each in plain]),
        )
        x = x.to(kernels.activation_dtype)
        yield rows, seconds([kernels.record(partial(kernels.linear, x, w, out, count)) for w in ours]), theirs
