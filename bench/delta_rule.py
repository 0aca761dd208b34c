"""Times the gated delta rule on one layer of Qwen3.5-4B: `python -m bench.delta_rule`.

A GPU's times are its kernels'. A CPU's are one thread's CPU time. Each stands beside the time of the matmul
that gives the rule its inputs.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from marc_engine.llm.device import make_kernels, resolve
from marc_kernels.ops import DELTA_LAG, DeltaHeads, DeltaWeights, Rows

WIDTH, HEADS = 2560, DeltaHeads(16, 32, 128, 4)
STEPS = {
    "cuda": [[1], [1] * 16, [1] * 128, [1] * 512, [1] * 256 + [200], [2048], [50] * 160],
    "cpu": [[1], [1] * 32, [256]],
}
"""Each sequence's rows."""


def seconds(call: Callable[[], None], device: torch.device) -> dict[str, float]:
    """The mean over one round of a state's lag, after two that fill the matrices."""
    for _ in range(2 * DELTA_LAG if device.type == "cuda" else 1):
        call()
    if device.type == "cpu":
        start = time.thread_time()
        for _ in range(DELTA_LAG):
            call()
        return {"all": (time.thread_time() - start) / DELTA_LAG}
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        for _ in range(DELTA_LAG):
            call()
        torch.cuda.synchronize()
    events = (each for each in profiled.key_averages() if each.device_time_total and "native" not in each.key)
    return {each.key[:14]: each.device_time_total / 1e6 / DELTA_LAG for each in events}


def time_step(kernels: Any, matrix: Any, weights: DeltaWeights, lengths: list[int]) -> None:
    ints = partial(torch.tensor, dtype=torch.int32, device=kernels.device)
    values = partial(torch.randn, sum(lengths), dtype=kernels.activation_dtype, device=kernels.device)
    x, qkvz, gates, scratch, out = map(values, (WIDTH, 12288, 2 * HEADS.value, HEADS.channels, 4096))
    states = kernels.empty_states(1, 512, HEADS.state_size)[0]
    slot = ints([slot for slot, length in enumerate(lengths) for _ in range(length)])
    position, strides = ints([at for length in lengths for at in range(length)]), ints(lengths)[slot]
    rows = Rows(ints([len(x)]), slot, position, slot)

    def step() -> None:
        kernels.delta_rule(qkvz, gates, weights, rows, states, scratch, out)
        position.add_(strides)

    rule = seconds(step, kernels.device)
    matmul = sum(seconds(partial(kernels.linear, x, matrix, qkvz, rows.count), kernels.device).values())
    parts = ", ".join(f"{name} {1e6 * each:,.0f}" for name, each in rule.items())
    ratio = sum(rule.values()) / matmul
    print(f"{len(lengths)} sequences, {len(x)} rows: {parts} µs; {ratio:.2f} of the matmul", flush=True)


def main() -> None:
    kernels = make_kernels(*resolve(), None, 1, None, ())
    random = partial(torch.rand, device=kernels.device)
    vectors = random(HEADS.taps, HEADS.channels), random(HEADS.value), random(HEADS.value), random(HEADS.size)
    matrix = kernels.pack(torch.randn(12288, WIDTH, dtype=torch.bfloat16))
    for lengths in STEPS[kernels.device.type]:
        time_step(kernels, matrix, DeltaWeights(HEADS, *vectors, 1e-6), lengths)


if __name__ == "__main__":
    main()
