"""`Kernels` for NVIDIA GPUs: torch's plain matmuls, and Triton for everything else."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor

from marc_kernels.gpu import copies, fp8, rowwise
from marc_kernels.gpu.attention import PagedAttention, wide_lanes
from marc_kernels.gpu.delta_rule import delta_rule, empty_lists
from marc_kernels.gpu.experts import run_experts, stack_experts
from marc_kernels.gpu.flash import FLASH_HEAD_SIZES, FlashPrefill, load_flash_attn
from marc_kernels.gpu.graphs import Recorder
from marc_kernels.gpu.matmul import matmul
from marc_kernels.gpu.matrix import BITS, Matrix, pack
from marc_kernels.gpu.planner import Integers, Planner, ceil_div
from marc_kernels.gpu.sampling import Sampler
from marc_kernels.gpu.tiles import Tiles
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
from marc_kernels.quantized import Coding, HostMatrix
from marc_kernels.transfer import gathering

BUCKETS = ((8, 8), (32, 16), (256, 32), (512, 64), (3072, 128), (2**31, 512))
"""Up to each count, the multiple that it is padded to."""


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
        fp8_cache: bool = False,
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
        self._has_fp8 = not on_gpu or torch.cuda.get_device_capability(device) >= (8, 9)
        if fp8_cache and (flash_attn or not self._has_fp8):
            raise ValueError("an FP8 KV cache needs compute capability 8.9 or more, and no flash-attn")
        triton.knobs.language.default_fp_fusion = True  # Triton warns where this is left to its default.
        self.name = "flash_attn" if flash_attn else "triton"
        self.device = device
        self.dtype = self.activation_dtype = dtype
        self.quantize, self.fp8_cache = quantize, fp8_cache
        self.replays = graphs and on_gpu
        self._recorder = Recorder(device) if self.replays else None
        self._shared_attention = shared_attention
        self._flash_attn = load_flash_attn() if flash_attn else None
        self.processors = torch.cuda.get_device_properties(device).multi_processor_count if on_gpu else 2
        self.tiles = Tiles(device)
        self._samplers: dict[int, Sampler] = {}
        self._sequences: dict[int, Tensor] = {}

    def copy_pages(self, cache: Tensor, pairs: Tensor) -> None:
        copies.copy_pages(cache, pairs)

    def one_upload(self) -> AbstractContextManager[None]:
        return gathering(lambda pieces: copies.upload_pieces(pieces, self.device))

    def weight_bits(self, coding: Coding) -> float:
        return BITS[coding]

    def pack(self, weight: HostMatrix, bias: Tensor | None = None) -> Matrix:
        return pack([weight], bias, self.device, self.dtype, self.quantize)

    def pack_vocabulary(self, weight: HostMatrix) -> Matrix:
        return pack([weight], None, self.device, self.dtype, self.vocabulary_coding)

    def pack_sensitive(self, weight: HostMatrix, bias: Tensor | None = None) -> Matrix:
        return pack([weight], bias, self.device, self.dtype, self.sensitive_coding)

    def pack_router(self, weight: Tensor, bias: Tensor | None = None) -> Matrix:
        return pack([weight], bias, self.device, self.dtype, None)

    def pack_gated(self, gate: HostMatrix, up: HostMatrix) -> Matrix:
        return pack([gate, up], None, self.device, self.dtype, self.quantize)

    def pack_experts(
        self, mixture: Mixture, experts: Iterable[HostExpert], gains: Tensor | None = None
    ) -> PackedExperts:
        gate_up, down = (self.pack(*part) for part in stack_experts(experts))
        gains = None if gains is None else gains.to(self.device, torch.float32)
        return PackedExperts(mixture, gate_up, down, gains)

    def operand(self, buffer: Tensor, weight: Matrix) -> Tensor:
        takes_fp8 = self._has_fp8 and weight.takes_fp8 and buffer.itemsize == 2
        return fp8.codes_in(buffer) if takes_fp8 else buffer

    def to_operand(self, x: Tensor, weight: Matrix, count: Tensor) -> Tensor:
        if (operand := self.operand(x, weight)) is not x:
            fp8.quantize_rows(x, operand, count)
        return operand

    def embed(self, tokens: Tensor, rows: Rows, weight: Matrix, out: Tensor) -> None:
        rowwise.embed(tokens, rows, weight, out)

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
        if weight.coding:
            return matmul(self.tiles, self.processors, x, weight, out, count, None)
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
        matmul(self.tiles, self.processors, x, weight, out, count, activation)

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
        run_experts(self.tiles, x, scores, weights, routes, out, count, shared)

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
        if sinks is not None and plan.flash:
            raise ValueError("flash-attn has no attention sinks")
        scale = scale or query.shape[2] ** -0.5
        plan.paged.attend(self.tiles, query, cache, out, scale, sinks)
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
            self._sequences[len(states)] = empty_lists(states)
        delta_rule(x, gates, weights, rows, states, scratch, out, self._sequences[len(states)])

    def gather(self, x: Tensor, index: Tensor, out: Tensor, count: Tensor) -> None:
        rowwise.gather(x, index, count, out)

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
        vocabulary = logits.shape[1]
        if vocabulary not in self._samplers:
            self._samplers[vocabulary] = Sampler(vocabulary, 2 * self.processors, self.device)
        self._samplers[vocabulary].sample(logits, rows, sampled, masks, biases, tokens, drawn, normalizer)

    def padded(self, count: int, capacity: int) -> int:
        multiple = next(multiple for limit, multiple in BUCKETS if count <= limit)
        return min(ceil_div(max(count, 1), multiple) * multiple, capacity)

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        replay = self._recorder.record(step) if self._recorder else step
        return lambda: replay() if self.replays else step()
