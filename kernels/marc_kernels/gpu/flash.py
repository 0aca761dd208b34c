"""FlashAttention 2 for unpaged prefill: the sequences that start in this step.

Its paged form needs pages of 256 tokens, so these sequences' keys and values are copied out of ours.
The call has just their size, so a step with any of them is not replayed, and one with none makes no call.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from marc_kernels.gpu.attention import stored_kv
from marc_kernels.gpu.planner import Integers
from marc_kernels.ops import PAGE
from marc_kernels.transfer import upload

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
    def __init__(self, varlen: Callable[..., Tensor], max_rows: int, device: torch.device) -> None:
        self._varlen = varlen
        self._edges, self._index, self._places = torch.zeros(
            3, max_rows + 1, dtype=torch.int32, device=device
        )
        self.sequences = self._rows = self._longest = 0

    def plan(self, page_table: Integers, slot: Integers, position: Integers) -> Integers:
        """Takes the step's new sequences, and returns the rows that it leaves."""
        taken = np.isin(slot, slot[position == 0])
        index = np.flatnonzero(taken)
        position = position[index]
        starts = np.flatnonzero(position == 0)
        self.sequences, self._rows = len(starts), len(index)
        if self.sequences:
            self._longest = int(position.max()) + 1
            upload(np.append(starts, len(index)), self._edges)
            upload(index, self._index)
            upload(page_table[slot[index], position // PAGE] * PAGE + position % PAGE, self._places)
        return np.flatnonzero(~taken)

    def attend(self, query: Tensor, cache: Tensor, out: Tensor, scale: float) -> None:
        if not self.sequences:
            return
        index, edges, longest = self._index[: self._rows], self._edges[: self.sequences + 1], self._longest
        key, value = (each.to(query.dtype) for each in stored_kv(cache, self._places[: self._rows]))
        out[index] = self._varlen(
            query[index], key, value, edges, edges, longest, longest, softmax_scale=scale, causal=True
        ).flatten(1)
