"""Compares fused inference with PyTorch at the paper's sizes."""

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch._inductor import config as inductor

from marc_engine.bench.machine import cpu_name
from marc_engine.errors import ModelError
from marc_engine.llm.device import make_kernels, resolve
from marc_engine.markdown import markdown
from marc_engine.specialists import Placement
from marc_engine.specialists.eager import Eager, Input, Written, batch_of, generate
from marc_engine.specialists.fused import Fused
from marc_engine.specialists.inputs.images import SIDE
from marc_engine.specialists.network import Network
from marc_engine.specialists.reader import BATCH
from marc_engine.specialists.shapes import ARCHITECTURES, Architecture
from marc_engine.specialists.vocabulary import END, START

WORDS = 900
"""In each vocabulary, as in the paper's Table 13."""
FINDING_TOKENS = {"ecg": (6, 20), "cxr": (15, 60), "echo": (10, 50)}
REPORT_TOKENS = (60, 300)
ROUNDS = {1: 12, BATCH: 3}
PLAIN_EXAMINATIONS = 8
"""The plain loop's time does not depend on the batch, so it reads this many of evenly spread lengths."""

Implementation = Callable[[Sequence[Input], Sequence[int]], list[Written]]


@dataclass(frozen=True)
class SpecialistTimes:
    modality: str
    parameters: int
    batch: int
    milliseconds: dict[str, float]
    """For each examination, in the best round."""


@dataclass(frozen=True)
class SpecialistComparison:
    machine: str
    dtype: str
    races: list[SpecialistTimes]

    def __str__(self) -> str:
        def cell(row: SpecialistTimes, name: str) -> str:
            taken = row.milliseconds.get(name)
            return f"{taken:.1f} ({taken / row.milliseconds['fused']:.1f}x)" if taken else ""

        header = ["Model", "Parameters", "Batch", "Fused", "Eager, KV cache", "torch.compile", "Plain loop"]
        rows = [
            [
                *(row.modality, f"{row.parameters / 1e6:.1f}M", str(row.batch)),
                f"{row.milliseconds['fused']:.1f}",
                *(cell(row, name) for name in ("eager", "compiled", "plain")),
            ]
            for row in self.races
        ]
        return f"Milliseconds an examination. {self.machine}, {self.dtype}.\n\n{markdown(header, rows)}"


@torch.no_grad()
def plain_loop(model: Eager, inputs: Sequence[Input], limits: Sequence[int]) -> list[Written]:
    """One examination at a time. It is encoded once, and the whole decoder runs again for each token."""
    device, written = model.rotary.device, []
    for each, limit in zip(inputs, limits, strict=True):
        batch, tokens, scores = batch_of([each], device), [START], []
        encoded = model.encode(batch)
        while len(tokens) <= limit and tokens[-1] != END:
            logits = model(model.cross_kv(batch, encoded), torch.tensor([tokens], device=device))
            score, token = logits[0, -1].float().log_softmax(0).max(0)
            tokens.append(int(token))
            scores.append(float(score))
        written.append(Written.of(tokens[1:], scores))
    return written


def _workload(modality: str, shape: Architecture, count: int) -> tuple[list[Input], list[int]]:
    """Lengths are spread evenly over their range, so a single examination has the mean."""

    def spread(low: int, high: int) -> list[int]:
        return [round(low + (high - low) * (index + 0.5) / count) for index in range(count)]

    rng = np.random.default_rng(0)
    pictures = (rng.integers(0, 256, (shape.views, SIDE, SIDE), np.uint8) for _ in range(count))
    texts = (rng.integers(END + 1, WORDS, length).tolist() for length in spread(*REPORT_TOKENS))
    return list(pictures if shape.views else texts), spread(*FINDING_TOKENS[modality])


def _implementations(shape: Architecture, placement: Placement) -> tuple[Network, dict[str, Implementation]]:
    device, dtype = resolve(placement.device, placement.dtype)
    torch.manual_seed(0)
    network = Network(shape, WORDS, WORDS).eval().requires_grad_(False)
    network.decoder.table.weight[END] = 0  # Never the likeliest, so that the workload sets the lengths.
    model = Eager(deepcopy(network)).to(device, getattr(torch, dtype)).eval()
    torch.compiler.reset()
    read, step = torch.compile(model.read, dynamic=False), torch.compile(model.step, dynamic=False)
    return network, {
        "fused": Fused(network, make_kernels(device, dtype, None, None, None, ()), BATCH).generate,
        "eager": partial(generate, model),
        "compiled": partial(generate, model, compiled=(read, step)),
        "plain": partial(plain_loop, model),
    }


def _milliseconds(implementation: Implementation, inputs: list[Input], limits: list[int]) -> float:
    time.sleep(0.05)  # The last implementation's threads stop spinning.
    start = time.perf_counter()
    written = implementation(inputs, limits)
    taken = time.perf_counter() - start
    if [len(each.tokens) for each in written] != limits:
        raise ModelError("an implementation did not write the workload's tokens")
    return 1000 * taken / len(inputs)


def compare(modalities: Sequence[str], placement: Placement) -> SpecialistComparison:
    """Implementations take turns, on random weights. The first round, which compiles, is never the best."""
    torch.set_num_threads(placement.threads or torch.get_num_threads())
    rows = []
    for modality in modalities:
        shape = ARCHITECTURES[modality, "paper"]
        network, implementations = _implementations(shape, placement)
        for batch, rounds in ROUNDS.items():
            work = {name: _workload(modality, shape, batch) for name in ("fused", "eager", "compiled")}
            if batch > 1:
                work["plain"] = _workload(modality, shape, PLAIN_EXAMINATIONS)
            with inductor.patch(freezing=True, cpp_wrapper=True):  # Its best settings.
                times = [
                    {name: _milliseconds(implementations[name], *work[name]) for name in work}
                    for _ in range(rounds)
                ]
            best = {name: min(each[name] for each in times) for name in work}
            rows.append(SpecialistTimes(modality, network.parameter_count, batch, best))
    device, dtype = resolve(placement.device, placement.dtype)
    machine = f"{cpu_name()}, {torch.get_num_threads()} threads"
    return SpecialistComparison(
        machine if device == "cpu" else torch.cuda.get_device_name(device), dtype, rows
    )
