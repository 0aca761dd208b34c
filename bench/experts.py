"""Times one layer of Qwen3-30B-A3B's experts: `python -m bench.experts`.

On a GPU it tries each tile. On a CPU it compares one thread's CPU time with that of a dense MLP of the same
arithmetic.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from marc_engine.llm.device import make_kernels, resolve
from marc_kernels.mixture import HostExpert, Mixture, Routes
from marc_kernels.quantized import as_floats

WIDTH, MIXTURE = 2048, Mixture(128, 8, 768, "silu")


def arguments(kernels: Any, weights: Any, rows: int) -> tuple[Any, ...]:
    """Those of `experts`, with scores that choose the experts evenly."""
    device, dtype = kernels.device, kernels.activation_dtype
    routes, x = (
        Routes(MIXTURE, WIDTH, rows, device, dtype),
        torch.randn(rows, WIDTH, device=device, dtype=dtype),
    )
    count = torch.tensor([rows], dtype=torch.int32, device=device)
    return x, routes.scores.normal_(), weights, routes, torch.empty_like(x), count, None


def on_gpu(kernels: Any, weights: Any) -> None:
    from triton.testing import do_bench_cudagraph

    from marc_kernels.gpu.experts import EXPERT_TILES, run_experts

    def compile_tile(tile: Any) -> None:
        only: Any = SimpleNamespace(launch=lambda kind, rows, offered, launch: launch(tile))
        run_experts(only, *arguments(kernels, weights, 16))

    with ThreadPoolExecutor() as pool:  # A tile that fails here is left out of the timings.
        for tile in set().union(*EXPERT_TILES.values()):
            pool.submit(compile_tile, tile)
    kernels.tiles.timings = {}
    for rows in 16, 64, 256, 1024, 4096:
        whole = partial(kernels.experts, *arguments(kernels, weights, rows))
        whole()
        print(f"{rows} rows, the whole operation: {1e3 * do_bench_cudagraph(whole, rep=5):.0f} µs")
    for kind, seconds in kernels.tiles.timings.items():
        print(kind, *(f"{tuple(tile)}: {1e6 * each:.0f} µs" for tile, each in seconds.items()), sep="\n  ")


def on_cpu(kernels: Any, weights: Any, expert: HostExpert) -> None:
    def cpu_time(call: Callable[[], None]) -> float:
        start = time.thread_time()
        call()
        return time.thread_time() - start

    # As many dense layers as fill the same memory, so that their weights too come from no cache.
    gate = up = as_floats(expert.gate).repeat(MIXTURE.chosen, 1)
    down = as_floats(expert.down).repeat(1, MIXTURE.chosen)
    layers = [
        (kernels.pack_gated(gate, up), kernels.pack(down)) for _ in range(MIXTURE.experts // MIXTURE.chosen)
    ]
    print("rows  experts, ms  dense, ms  ratio")
    for rows in 1, 8, 32, 128, 256, 1024:
        x, scores, *_, out, count, _ = given = arguments(kernels, weights, rows)
        hidden, sparse, dense = torch.empty(rows, len(gate)), [], []
        routed = kernels.record(partial(kernels.experts, *given))
        for gated, plain in layers[: 16 if rows < 128 else 5]:
            scores.normal_()
            sparse.append(cpu_time(routed))
            dense.append(cpu_time(partial(kernels.gated_linear, x, gated, hidden, count)))
            dense[-1] += cpu_time(partial(kernels.linear, hidden, plain, out, count))
        print(
            f"{rows:4} {1000 * min(sparse):12.2f} {1000 * min(dense):10.2f} {min(sparse) / min(dense):6.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--quantize")
    args = parser.parse_args()
    kernels = make_kernels(*resolve(args.device, args.dtype), None, 1, args.quantize, ())
    gate, up, down = (torch.randn(3, MIXTURE.width, WIDTH, device=kernels.device) * 0.02).bfloat16()
    expert = HostExpert(gate, up, down.view(WIDTH, -1))
    weights = kernels.pack_experts(MIXTURE, [expert] * MIXTURE.experts)
    on_cpu(kernels, weights, expert) if kernels.device.type == "cpu" else on_gpu(kernels, weights)


if __name__ == "__main__":
    main()
