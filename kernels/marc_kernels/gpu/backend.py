"""`Kernels` for NVIDIA GPUs: torch's matmuls, and Triton for everything else."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor

from marc_kernels.gpu import copies, rowwise
from marc_kernels.gpu.attention import PagedAttention, wide_lanes
from marc_kernels.gpu.delta_rule import delta_rule
from marc_kernels.gpu.experts import run_experts, stack_experts
from marc_kernels.gpu.flash import FLASH_HEAD_SIZES, FlashPrefill, load_flash_attn
from marc_kernels.gpu.graphs import Recorder
from marc_kernels.gpu.planner import Integers, Planner, ceil_div
from marc_kernels.gpu.sampling import Sampler
from marc_kernels.mixture import HostExpert, Mixture, PackedExperts, Routes
from marc_kernels.ops import (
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
from marc_kernels.quantized import Coding, HostMatrix, as_floats
from marc_kernels.transfer import gathering

BUCKETS = ((8, 8), (32, 16), (256, 32), (512, 64), (3072, 128), (2**31, 512))
"""Up to each count, the multiple that it is padded to."""
GATED_ROWS = 2048
"""The most rows whose gate and up projections are held at once."""


@dataclass(frozen=True)
class Matrix:
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None

    def dequantized(self, start: int, stop: int) -> Tensor:
        return self.weight[start:stop].float()


@dataclass(frozen=True)
class AttentionPlan:
    paged: PagedAttention
    flash: FlashPrefill | None


class TritonKernels(Kernels[Matrix, AttentionPlan]):
    """Operations are queued on the calling thread's current stream, whose device must be `device`.

    Working memory is allocated once and never moves, because recordings hold its address.
    """

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype,
        *,
        quantize: Coding | None = None,
        graphs: bool = True,
        shared_attention: bool = True,
        flash_attn: bool = False,
    ) -> None:
        on_gpu = device.type == "cuda"
        if triton.knobs.runtime.interpret and dtype == torch.bfloat16:
            raise ValueError("Triton's interpreter computes bfloat16 wrongly: use float32 or float16")
        if device.type == "cpu" and not triton.knobs.runtime.interpret:
            raise ValueError("Triton kernels run on a CPU only with TRITON_INTERPRET=1 set")
        if flash_attn and dtype == torch.float32:
            raise ValueError("flash-attn needs bfloat16 or float16, not float32")
        if quantize:
            raise ValueError(f"they do not quantize to {quantize}")
        triton.knobs.language.default_fp_fusion = True  # Triton warns where this is left to its default.
        self.name = "flash_attn" if flash_attn else "triton"
        self.device = device
        self.dtype = self.activation_dtype = dtype
        self.replays = graphs and on_gpu
        self._recorder = Recorder(device) if self.replays else None
        self._shared_attention = shared_attention
        self._flash_attn = load_flash_attn() if flash_attn else None
        self.processors = torch.cuda.get_device_properties(device).multi_processor_count if on_gpu else 2
        self._gate_up: dict[int, Tensor] = {}
        self._samplers: dict[int, Sampler] = {}
        self._sequences: dict[int, Tensor] = {}

    def copy_pages(self, cache: Tensor, pairs: Tensor) -> None:
        copies.copy_pages(cache, pairs)

    def one_upload(self) -> AbstractContextManager[None]:
        return gathering(lambda pieces: copies.upload_pieces(pieces, self.device))

    def pack(self, weight: HostMatrix, bias: Tensor | None = None) -> Matrix:
        return Matrix(self._copy(as_floats(weight)), None if bias is None else self._copy(bias))

    def pack_gated(self, gate: HostMatrix, up: HostMatrix) -> Matrix:
        width = len(gate) + len(up)
        if width not in self._gate_up:
            self._gate_up[width] = torch.empty(GATED_ROWS, width, dtype=self.dtype, device=self.device)
        return Matrix(self._copy(as_floats(gate), as_floats(up)))

    def pack_experts(
        self, mixture: Mixture, experts: Iterable[HostExpert], gains: Tensor | None = None
    ) -> PackedExperts:
        whole = stack_experts(experts)
        gains = None if gains is None else gains.to(self.device, torch.float32)
        return PackedExperts(mixture, *(self.pack(*part) for part in whole), gains)

    def _copy(self, *parts: Tensor) -> Tensor:
        """Stacks host tensors on the device, with no second copy on either side."""
        lengths = [len(part) for part in parts]
        whole = torch.empty(sum(lengths), *parts[0].shape[1:], dtype=self.dtype, device=self.device)
        for target, part in zip(whole.split(lengths), parts, strict=True):
            target.copy_(part.detach())
        return whole

    def embed(self, tokens: Tensor, rows: Rows, weight: Matrix, out: Tensor) -> None:
        rowwise.embed(tokens, rows, weight.weight, out)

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
        rowwise.add_norm(delta, residual, scale, eps, out, count, join)

    def linear(self, x: Tensor, weight: Matrix, out: Tensor, count: Tensor) -> None:
        matrix = weight.weight.T
        if out.dtype == x.dtype and weight.bias is not None:
            torch.addmm(weight.bias, x, matrix, out=out)
            return
        if out.dtype == x.dtype:
            torch.mm(x, matrix, out=out)
        elif x.is_cuda:
            torch.mm(x, matrix, out_dtype=out.dtype, out=out)
        else:  # torch has `out_dtype` on a GPU only.
            torch.mm(x.float(), matrix.float(), out=out)
        if weight.bias is not None:
            out += weight.bias

    def gated_linear(
        self, x: Tensor, weight: Matrix, out: Tensor, count: Tensor, activation: Activation = "silu"
    ) -> None:
        gate_up = self._gate_up[len(weight.weight)]
        # Nearly equal parts, since a short last one would read all the weights for a few rows.
        part = self.padded(ceil_div(len(x), ceil_div(len(x), GATED_ROWS)), GATED_ROWS)
        for start in range(0, len(x), part):
            some = x[start : start + part]
            self.linear(some, weight, gate_up[: len(some)], count)
            rowwise.gate(gate_up, out[start : start + part], count, start, activation)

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
        run_experts(x, scores, weights, routes, out, count, shared)

    def soft_cap(self, x: Tensor, cap: float, count: Tensor) -> None:
        rowwise.soft_cap(x, cap, count)

    def rope_store(
        self,
        qkv: Tensor,
        rotary: Rotary | None,
        norm: HeadNorm | None,
        rows: Rows,
        query: Tensor,
        cache: Tensor,
    ) -> None:
        rowwise.rope_store(qkv, rotary, norm, rows, query, cache)

    def store_kv(self, kv: Tensor, rows: Rows, cache: Tensor) -> None:
        rowwise.rope_store(kv, None, None, rows, None, cache)

    def empty_plan(
        self, heads: Heads, max_rows: int, slots: int, max_pages: int, window: int | None = None
    ) -> AttentionPlan:
        enough_items = ceil_div(4 * self.processors, heads.kv)
        planner = Planner(
            heads.query // heads.kv,
            max_rows,
            enough_items,
            self._shared_attention,
            window,
            wide_lanes(heads.size),
        )
        paged = PagedAttention(planner, heads, slots * max_pages, self.device, self.dtype)
        if self._flash_attn is None or window or heads.size not in FLASH_HEAD_SIZES:
            return AttentionPlan(paged, None)
        return AttentionPlan(paged, FlashPrefill(self._flash_attn, max_rows, self.device))

    def plan_attention(
        self,
        plan: AttentionPlan,
        page_table: NDArray[np.int32],
        slot: NDArray[np.int32],
        position: NDArray[np.int32],
    ) -> None:
        paged_rows: Integers = np.arange(len(slot))
        if plan.flash:
            paged_rows = plan.flash.plan(page_table, slot, position)
            self.replays = self._recorder is not None and not plan.flash.sequences
        plan.paged.plan(page_table, slot, position, paged_rows)

    def attention(
        self,
        query: Tensor,
        cache: Tensor,
        plan: AttentionPlan,
        out: Tensor,
        scale: float | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        if sinks is not None:
            raise NotImplementedError("the Triton kernels have no attention sinks")
        scale = scale or query.shape[2] ** -0.5
        plan.paged.attend(query, cache, out, scale)
        if plan.flash:
            plan.flash.attend(query, cache, out, scale)

    def sigmoid_gate(self, x: Tensor, gate: Tensor, count: Tensor) -> None:
        rowwise.sigmoid_gate(x, gate, count)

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
        if len(states) not in self._sequences:
            self._sequences[len(states)] = states.new_zeros(6, len(states), dtype=torch.int32)
        delta_rule(x, gates, weights, rows, states, scratch, out, self._sequences[len(states)])

    def gather(self, x: Tensor, index: Tensor, out: Tensor, count: Tensor) -> None:
        rowwise.gather(x, index, count, out)

    def sample(
        self,
        logits: Tensor,
        rows: Rows,
        sampled: SampledRows,
        masks: Tensor,
        tokens: Tensor,
        drawn: Tensor,
        normalizer: Tensor,
    ) -> None:
        vocabulary = logits.shape[1]
        if vocabulary not in self._samplers:
            self._samplers[vocabulary] = Sampler(vocabulary, 2 * self.processors, self.device)
        self._samplers[vocabulary].sample(logits, rows, sampled, masks, tokens, drawn, normalizer)

    def padded(self, count: int, capacity: int) -> int:
        multiple = next(multiple for limit, multiple in BUCKETS if count <= limit)
        return min(ceil_div(max(count, 1), multiple) * multiple, capacity)

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        replay = self._recorder.record(step) if self._recorder else step
        return lambda: replay() if self.replays else step()
