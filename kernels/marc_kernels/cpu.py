"""The CPU back end: the C++ loops in csrc/, with the instruction set chosen at run time.

A row's result depends only on its own tokens, never on the batch, the thread count or the cache.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marc_kernels import _cpu, packing
from marc_kernels.mixture import HostExpert, Mixture, PackedExperts, Routes
from marc_kernels.ops import (
    PAGE,
    PLAIN_SUM,
    Activation,
    DeltaWeights,
    HeadNorm,
    Heads,
    Join,
    Kernels,
    Rotary,
    Rows,
    SampledRows,
)
from marc_kernels.packing import AT_LOAD, Packed, PanelLayout
from marc_kernels.quantized import Coding, HostMatrix, Quantized

instruction_sets: Callable[[], list[str]] = _cpu.instruction_sets
"""What this CPU can run, fastest first."""


@dataclass(frozen=True)
class CpuPlan:
    native: _cpu.Plan
    kv_heads: int


def _array(tensor: Tensor | None) -> NDArray[Any] | None:
    return None if tensor is None else packing.as_array(tensor)


def _arrays(*tensors: Tensor | None) -> tuple[NDArray[Any] | None, ...]:
    return tuple(map(_array, tensors))


def _row_arrays(rows: Rows) -> tuple[NDArray[Any] | None, ...]:
    return _arrays(rows.count, rows.slot, rows.position, rows.kv_index)


class CpuKernels(Kernels[Packed, CpuPlan]):
    """In float32, weights that arrive in bfloat16 stay so and are widened in registers, which is exact."""

    def __init__(
        self,
        dtype: torch.dtype,
        instruction_set: str | None = None,
        *,
        threads: int | None = None,
        quantize: Coding | None = None,
        replay: bool = True,
        shared_attention: bool = True,
        compact_weights: bool = True,
        readahead: bool = True,
    ) -> None:
        if dtype not in (torch.float32, torch.bfloat16):
            raise ValueError(f"the CPU kernels run float32 and bfloat16, not {dtype}")
        if quantize not in (None, *AT_LOAD):
            raise ValueError(f"they do not quantize to {quantize}")
        self.name = instruction_set or instruction_sets()[0]
        self.device = torch.device("cpu")
        self.dtype = dtype
        self.activation_dtype = torch.float32
        self.threads = threads or torch.get_num_threads()
        self.replays = replay
        self.quantize = quantize
        self._shared_attention, self._readahead = shared_attention, readahead
        self._machine = _cpu.Machine(self.name, self.threads)
        self._compact = compact_weights and dtype == torch.bfloat16 and self._machine.compacts
        self._packer = packing.Packer(self._machine)
        self._packed_weights: Counter[str] = Counter()  # by storage
        self._recording: list[_cpu.Op] | None = None

    def _do(self, op: _cpu.Op) -> None:
        if self._recording is None:
            self._machine.run(_cpu.Program([op]))
        else:
            self._recording.append(op)

    def empty_cache(self, layers: int, pages: int, heads: Heads) -> Tensor:
        return packing.huge_zeros((layers, pages, heads.kv, 2, PAGE * heads.size), self.dtype)

    def empty_states(self, layers: int, count: int, size: int) -> Tensor:
        return packing.huge_zeros((layers, count, size), torch.float32)

    def copy_pages(self, cache: Tensor, pairs: Tensor) -> None:
        # Through NumPy, since torch's threads would go on spinning beside ours.
        for layer, (source, target) in product(cache.view(torch.uint8).numpy(), pairs.tolist()):
            layer[target] = layer[source]

    def weight_bits(self, coding: Coding) -> float:
        if coding in (self.quantize, self.vocabulary_coding):
            return {"int4": 4.625, "int8": 8.125}[coding]
        return {"int4": 5, "int8": 9, "fp8": 8.125, "mxfp4": 4.5}[coding]

    def pack(self, weight: HostMatrix, bias: Tensor | None = None) -> Packed:
        return self._pack([weight], self.quantize, bias)

    def pack_vocabulary(self, weight: HostMatrix) -> Packed:
        return self._pack([weight], self.vocabulary_coding)

    def pack_sensitive(self, weight: HostMatrix, bias: Tensor | None = None) -> Packed:
        return self._pack([weight], self.sensitive_coding, bias)

    def pack_router(self, weight: Tensor, bias: Tensor | None = None) -> Packed:
        return self._pack([weight], None, bias)

    def pack_gated(self, gate: HostMatrix, up: HostMatrix) -> Packed:
        return self._pack([gate, up], self.quantize)

    def _pack(self, parts: Sequence[HostMatrix], coding: Coding | None, bias: Tensor | None = None) -> Packed:
        """`coding` is for floats. No CPU multiplies FP8, so that becomes int8, whose steps are finer."""
        count = len(parts) * parts[0].shape.numel()
        codes = [part for part in parts if isinstance(part, Quantized)]
        coding = codes[0].coding if codes else coding
        if codes and coding != "fp8":
            packed = self._packer.codes(codes)
        elif coding:
            packed = self._packer.floats(parts, AT_LOAD["int8" if coding == "fp8" else coding])
        else:
            wide = self.dtype == torch.float32 and not packing.all_bfloat16(parts)
            storage = "float32" if wide else "compact" if self._compact else "bfloat16"
            packed = self._packer.floats(parts, PanelLayout(storage))
        if coding:
            self.spared_bytes += int(count * self.weight_bits(coding)) // 8 - packed.panels.nbytes
        elif packed.layout.storage == "compact":
            self.spared_bytes += packed.panels.shape[:2].numel() * 2 * _cpu.PANEL**2 - packed.panels.nbytes
        self._packed_weights[packed.layout.storage] += count
        if bias is None:
            return packed
        return replace(packed, bias=packing.by_panel(bias.float().chunk(len(parts))).flatten())

    def pack_experts(
        self, mixture: Mixture, experts: Iterable[HostExpert], gains: Tensor | None = None
    ) -> PackedExperts:
        gate_up, down = [], []
        for expert in experts:  # one at a time, since a layer's may take gigabytes
            gate_up.append(self._pack([expert.gate, expert.up], self.quantize, expert.gate_up_bias))
            down.append(self.pack(expert.down, expert.down_bias))
        return PackedExperts(
            mixture, gate_up, down, None if gains is None else gains.to(torch.float32, copy=True)
        )

    def embed(self, tokens: Tensor, rows: Rows, weight: Packed, out: Tensor) -> None:
        self._do(_cpu.embed(_array(tokens), _row_arrays(rows), weight.native, _array(out)))

    def add_norm(
        self,
        delta: Tensor | None,
        residual: Tensor,
        scale: Tensor | None,
        eps: float,
        out: Tensor,
        count: Tensor,
        join: Join = PLAIN_SUM,
    ) -> None:
        arrays, gains = _arrays(delta, join.norm, residual, scale), (join.residual_gain, join.delta_gain)
        self._do(_cpu.add_norm(*arrays, eps, *gains, *_arrays(out, count)))

    def linear(self, x: Tensor, weight: Packed, out: Tensor, count: Tensor) -> None:
        self._matmul(x, weight, out, count, "none")

    def gated_linear(
        self, x: Tensor, weight: Packed, out: Tensor, count: Tensor, activation: Activation = "silu"
    ) -> None:
        self._matmul(x, weight, out, count, activation)

    def rectified_linear(self, x: Tensor, weight: Packed, out: Tensor, count: Tensor) -> None:
        self._matmul(x, weight, out, count, "relu")

    def experts(
        self,
        x: Tensor,
        scores: Tensor,
        weights: PackedExperts,
        routes: Routes,
        out: Tensor,
        count: Tensor,
        shared: Tensor | None = None,
    ) -> None:
        matrices = (
            [(each.native, _array(each.bias)) for each in part] for part in (weights.gate_up, weights.down)
        )
        rest = _arrays(weights.gains, shared, routes.hidden[: len(x)], routes.results[: len(x)], out, count)
        options = weights.mixture.activation, weights.mixture.normalized, self.dtype == torch.float32
        self._do(_cpu.experts(*_arrays(x, scores), *matrices, *rest, *options))

    def soft_cap(self, x: Tensor, cap: float, count: Tensor) -> None:
        self._do(_cpu.soft_cap(_array(x), cap, _array(count)))

    def patches(self, images: Tensor, kernel: int, stride: int, out: Tensor, count: Tensor) -> None:
        self._do(_cpu.patches(_array(images), kernel, stride, *_arrays(out, count)))

    def _matmul(self, x: Tensor, weight: Packed, out: Tensor, count: Tensor, activation: str) -> None:
        arrays = _array(x), weight.native, *_arrays(weight.bias, out, count)
        self._do(_cpu.linear(*arrays, activation, self.dtype == torch.float32))

    def rope_store(
        self,
        qkv: Tensor,
        rotary: Rotary | None,
        norm: HeadNorm | None,
        rows: Rows,
        query: Tensor,
        cache: Tensor,
    ) -> None:
        angles = _arrays(rotary.table, rotary.query_gain) if rotary else (None, None)
        norms = (*_arrays(norm.query, norm.key, norm.value), norm.eps) if norm else (None, None, None, 0.0)
        self._do(_cpu.rope_store(_array(qkv), *angles, *norms, _row_arrays(rows), *_arrays(query, cache)))

    def store_kv(self, kv: Tensor, rows: Rows, cache: Tensor) -> None:
        self._do(_cpu.rope_store(_array(kv), *[None] * 5, 0.0, _row_arrays(rows), None, _array(cache)))

    def empty_plan(
        self, heads: Heads, max_rows: int, slots: int, max_pages: int, window: int | None = None
    ) -> CpuPlan:
        return CpuPlan(_cpu.Plan(window or 0), heads.kv)

    def plan_attention(
        self,
        plan: CpuPlan,
        page_table: NDArray[np.int32],
        slot: NDArray[np.int32],
        position: NDArray[np.int32],
    ) -> None:
        # A task is one group of rows for one KV head; three tasks a thread even out their lengths.
        min_groups = -(-3 * self.threads // plan.kv_heads)
        plan.native.build(page_table, slot, position, min_groups, self._shared_attention)

    def attention(
        self,
        query: Tensor,
        cache: Tensor,
        plan: CpuPlan,
        out: Tensor,
        scale: float | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        divisor = 1 / (scale or query.shape[2] ** -0.5)
        rest = _array(out), self._readahead, _array(sinks)
        self._do(_cpu.attention(*_arrays(query, cache), plan.native, divisor, *rest))

    def sigmoid_gate(self, x: Tensor, gate: Tensor, count: Tensor) -> None:
        self._do(_cpu.sigmoid_gate(*_arrays(x, gate, count)))

    def delta_rule(
        self,
        x: Tensor,
        gates: Tensor,
        weights: DeltaWeights,
        rows: Rows,
        states: Tensor,
        scratch: Tensor,
        out: Tensor,
    ) -> None:
        inputs = _arrays(x, gates, weights.convolution, weights.rate, weights.time_bias, weights.norm)
        sizes = weights.eps, weights.heads.key
        self._do(_cpu.delta_rule(*inputs, *sizes, _row_arrays(rows), *_arrays(states, out)))

    def gather(self, x: Tensor, index: Tensor, out: Tensor, count: Tensor) -> None:
        self._do(_cpu.gather(*_arrays(x, index, out, count)))

    def sample(
        self,
        logits: Tensor,
        rows: Rows,
        sampled: SampledRows,
        masks: Tensor,
        biases: Tensor,
        tokens: Tensor,
        drawn: Tensor,
        normalizer: Tensor,
    ) -> None:
        rest = _arrays(sampled.count, sampled.row, sampled.settings, masks, biases, tokens, drawn, normalizer)
        self._do(_cpu.sample(_array(logits), _row_arrays(rows), *rest))

    def padded(self, count: int, capacity: int) -> int:
        return capacity  # the loops skip padding, so one recording serves every step

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        if not self.replays:
            return step
        ops: list[_cpu.Op] = []
        self._recording = ops
        try:
            step()
        finally:
            self._recording = None
        return partial(self._machine.run, _cpu.Program(ops))

    def timings(self) -> dict[str, float]:
        """Seconds spent in each operation so far."""
        return dict(self._machine.timings())

    def peak_flops(self) -> float:
        """The best rate of the inner loop that most weights take, on data in the first-level cache."""
        storage = max(self._packed_weights, key=self._packed_weights.__getitem__, default="bfloat16")
        if storage == "bfloat16" and self.dtype == torch.float32:
            storage = "float32"
        return _best_rate(lambda: self._machine.spin_matmuls(storage), repeats=50)

    def peak_bandwidth(self) -> float:
        """The best rate, in bytes a second, at which the threads read memory that no cache holds."""
        data = packing.huge_zeros((1 << 27,), torch.float32).fill_(1).numpy()
        return _best_rate(lambda: self._machine.stream(data), repeats=20)


def _best_rate(work: Callable[[], float], repeats: int) -> float:
    def rate() -> float:
        start = time.perf_counter()
        return work() / (time.perf_counter() - start)

    return max(rate() for _ in range(repeats))
