"""FlashAttention 2 for unpaged prefill: the sequences that start in this step.

Its paged form needs pages of 256 tokens, so these sequences' keys and values are copied out of ours.
Every shape here is the same in every step, and unused sequences are empty, so the call can be recorded.
"""

from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.gpu.planner import Integers
from marc_kernels.ops import PAGE, Heads
from marc_kernels.transfer import upload

MAX_SEQUENCES = 16
"""The most that a step hands to flash-attn. Any others stay with the paged kernel."""
FLASH_HEAD_SIZES = (16, 32, 64, 128, 256)


def load_flash_attn() -> Callable[..., Tensor]:
    try:
        from flash_attn import flash_attn_varlen_func
    except ImportError as error:
        command = "pip install --no-build-isolation flash-attn"
        raise ImportError(
            f"flash-attn could not be imported ({error}); install it with: {command}"
        ) from error
    return flash_attn_varlen_func


class FlashPrefill:
    def __init__(
        self, varlen: Callable[..., Tensor], heads: Heads, rows: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._varlen = varlen
        self._edges = torch.zeros(MAX_SEQUENCES + 1, dtype=torch.int32, device=device)
        self._places = torch.zeros(rows, 2, dtype=torch.int32, device=device)  # index in the step, kv_index
        self._q, self._k, self._v = (
            torch.zeros(rows, count, heads.size, dtype=dtype, device=device)
            for count in (heads.query, heads.kv, heads.kv)
        )

    def plan(self, page_table: Integers, slot: Integers, position: Integers) -> Integers:
        """Takes the step's new sequences, and returns the rows that it leaves."""
        taken = np.isin(slot, slot[position == 0][:MAX_SEQUENCES])
        index = np.flatnonzero(taken)
        position = position[index]
        kv_index = page_table[slot[index], position // PAGE] * PAGE + position % PAGE
        starts = np.flatnonzero(position == 0)
        upload(np.pad(starts, (0, len(self._edges) - len(starts)), constant_values=len(index)), self._edges)
        upload(np.stack([index, kv_index], axis=1), self._places)
        return np.flatnonzero(~taken)

    def attend(self, query: Tensor, cache: Tensor, out: Tensor, scale: float) -> None:
        rows, heads, size = self._q.shape
        count = self._edges[-1:]
        _unpage[(len(query), heads)](
            query, cache, self._q, self._k, self._v, self._places, count,
            HEADS=heads, KV_HEADS=self._k.shape[1], SIZE=size, PAGE=PAGE, num_warps=1,
        )  # fmt: skip
        result = self._varlen(
            self._q, self._k, self._v, self._edges, self._edges, rows, rows, softmax_scale=scale, causal=True
        )
        width = heads * size
        _scatter[(len(query),)](
            result, out, self._places, count, WIDTH=width, BLOCK=triton.next_power_of_2(width)
        )


@triton.jit
def _unpage(
    query: tl.tensor, cache: tl.tensor, q: tl.tensor, k: tl.tensor, v: tl.tensor, places: tl.tensor,
    count: tl.tensor, HEADS: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, PAGE: tl.constexpr,
) -> None:  # fmt: skip
    index, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    if index < tl.load(count):
        element = tl.arange(0, SIZE)
        row = tl.load(places + index * 2).to(tl.int64)
        vector = tl.load(query + (row * HEADS + head) * SIZE + element)
        tl.store(q + (index * HEADS + head) * SIZE + element, vector)
        if head < KV_HEADS:
            kv_index = tl.load(places + index * 2 + 1).to(tl.int64)
            key = (
                cache + ((kv_index // PAGE * KV_HEADS + head) * (2 * PAGE) + kv_index % PAGE) * SIZE + element
            )
            at = (index * KV_HEADS + head) * SIZE + element
            tl.store(k + at, tl.load(key))
            tl.store(v + at, tl.load(key + PAGE * SIZE))


@triton.jit
def _scatter(
    result: tl.tensor, out: tl.tensor, places: tl.tensor, count: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64)
    if index < tl.load(count):
        column = tl.arange(0, BLOCK)
        values = tl.load(result + index * WIDTH + column, column < WIDTH)
        tl.store(out + tl.load(places + index * 2).to(tl.int64) * WIDTH + column, values, column < WIDTH)
