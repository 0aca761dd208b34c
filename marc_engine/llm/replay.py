"""A step's inputs and outputs on the device, at the fixed addresses that its recordings hold."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marc_kernels.ops import PAGE, Kernels, Rows, SampledRows, Setting
from marc_kernels.transfer import upload

Indices = NDArray[np.int32]
NO_SETTINGS = np.zeros((0, len(Setting)), np.float32)


class Replayer:
    """Records `work` once for each padded size of a step, of up to `rows` rows and `sampled` sampled ones."""

    def __init__(
        self,
        kernels: Kernels[Any, Any],
        work: Callable[[Rows, SampledRows], None],
        rows: int,
        sampled: int = 0,
    ) -> None:
        self._kernels, self._work, self._most = kernels, work, (rows, sampled)
        self.recordings: dict[tuple[int, ...], Callable[[], None]] = {}
        # The inputs lie in one buffer, so that one copy uploads them. Each part starts on 16 bytes.
        sizes = [-(-size // 4) * 4 for size in (1, 1, rows, rows, rows, sampled, sampled * len(Setting))]
        self._staged = np.zeros(sum(sizes), np.int32)
        self._staged_parts = np.split(self._staged, np.cumsum(sizes[:-1]))
        self._inputs = torch.zeros(sum(sizes), dtype=torch.int32, device=kernels.device)

    def load(
        self,
        page_table: Indices,
        slot: Indices,
        position: Indices,
        sampled: Sequence[int] = (),
        settings: NDArray[np.float32] = NO_SETTINGS,
    ) -> Callable[[], None]:
        """Uploads a step's rows, and returns the call that runs it."""
        kv_index = page_table[slot, position // PAGE] * PAGE + position % PAGE
        counts, words = (len(slot), len(sampled)), settings.view(np.int32).ravel()
        inputs: tuple[Any, ...] = (counts[:1], counts[1:], slot, position, kv_index, sampled, words)
        for part, values in zip(self._staged_parts, inputs, strict=True):
            part[: len(values)] = values
        upload(self._staged, self._inputs)
        size = tuple(map(self._kernels.padded, counts, self._most))
        if size not in self.recordings:
            self.recordings[size] = self._kernels.record(partial(self._work, *self._views(*size)))
        return self.recordings[size]

    def _views(self, rows: int, sampled: int) -> tuple[Rows, SampledRows]:
        row_count, sampled_count, *columns, index, words = self._inputs.split([*map(len, self._staged_parts)])
        settings = words[: sampled * len(Setting)].view(torch.float32).view(sampled, len(Setting))
        return (
            Rows(row_count[:1], *(column[:rows] for column in columns)),
            SampledRows(sampled_count[:1], index[:sampled], settings),
        )


class Draws:
    """Each slot's tokens, the masks, and what the last step's sampled rows drew."""

    def __init__(self, kernels: Kernels[Any, Any], slots: int, context: int, vocabulary: int) -> None:
        self._kernels = kernels
        zeros = partial(torch.zeros, dtype=torch.int32, device=kernels.device)
        self.tokens, self.masks = zeros(slots, context + 1), zeros(slots + 1, -(-vocabulary // 32))
        self.drawn, self.normalizer = zeros(slots), zeros(slots, dtype=torch.float32)

    def sample(self, logits: Tensor, rows: Rows, sampled: SampledRows) -> None:
        drawn, normalizer = self.drawn[: len(logits)], self.normalizer[: len(logits)]
        self._kernels.sample(logits, rows, sampled, self.masks, self.tokens, drawn, normalizer)
