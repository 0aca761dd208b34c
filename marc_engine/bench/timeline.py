"""A repetition over time: as a figure, and as a trace for Perfetto."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from marc_engine.bench.cost import Prices
from marc_engine.bench.machine import Rates
from marc_engine.bench.repetition import Repetition

STEPS_IN_A_BIN = 10
MOST_BINS = 200


def draw(repetition: Repetition, prices: Prices, rates: Rates, nvml: Sequence[tuple[float, float]]) -> Figure:
    """`nvml` holds a GPU's (time, utilisation). Without it, utilisation is the time spent in kernels."""
    zero, steps = min(repetition.played.starts), repetition.steps
    edges = np.linspace(0, repetition.played.seconds, min(len(steps) // STEPS_IN_A_BIN, MOST_BINS) + 2)
    ends = [step.finished - zero for step in steps]

    def rate(amounts: Sequence[float]) -> Any:
        """Each step's amount is spread over the time since the step before it ended."""
        return np.diff(np.interp(edges, [0, *ends], np.cumsum([0, *amounts]))) / np.diff(edges)

    figure = Figure(figsize=(9, 9), layout="constrained")
    use, flops, traffic, batch = figure.subplots(4, sharex=True)
    if nvml:
        use.plot([at - zero for at, _ in nvml], [100 * share for _, share in nvml])
    else:
        use.stairs(100 * rate([step.finished - step.launched for step in steps]), edges, baseline=None)
    use.set(ylabel="GPU busy (NVML), %" if nvml else "Time in kernels, %", ylim=(0, 105))
    arithmetic = [prices.flops(step.rows, step.sampled_rows, step.attended_tokens) for step in steps]
    for axes, label, amounts, limit in (
        (flops, "GFLOP/s", arithmetic, rates.flops),
        (traffic, "Weights read, GB/s", [prices.weights_read(step.rows) for step in steps], rates.bytes),
    ):
        axes.stairs(rate(amounts) / 1e9, edges, baseline=None, label="achieved")
        axes.axhline(limit / 1e9, color="grey", linestyle="--", label="measured limit")
        axes.set(ylabel=label, ylim=(0, None))
        axes.legend(loc="lower left")
    batch.plot(ends, [step.rows for step in steps], label="rows")
    batch.plot(ends, [step.sequences for step in steps], label="sequences")
    batch.set(ylabel="In a step", xlabel="Seconds", ylim=(0, None))
    batch.legend(loc="upper right")
    return figure


def events(repetition: Repetition) -> list[dict[str, Any]]:
    """Chrome trace events: the phases of each step, and a line for each call."""
    played, zero = repetition.played, min(repetition.played.starts)
    found: list[dict[str, Any]] = []

    def add(process: int, line: int, name: str, start: float, end: float, **details: int) -> None:
        times = {"ts": (start - zero) * 1e6, "dur": (end - start) * 1e6}
        found.append({"ph": "X", "pid": process, "tid": line, "name": name, "args": details, **times})

    for index, step in enumerate(repetition.steps):
        add(1, 1, "scheduling", step.started, step.launched)
        # Two lines in turn, since on a GPU a step is launched before the one before it has ended.
        rows = {"rows": step.rows, "sampled_rows": step.sampled_rows}
        add(1, 2 + index % 2, "model", step.launched, step.finished, **rows)
        add(1, 1, "taking tokens", step.finished, step.collected)
    for index, call in enumerate(repetition.calls):
        add(2, 4 + index, call.stage, played.starts[index], played.ends[index], question=call.question)
    for process, name in ((1, "steps"), (2, "calls")):
        found.append({"ph": "M", "pid": process, "name": "process_name", "args": {"name": name}})
    return found
