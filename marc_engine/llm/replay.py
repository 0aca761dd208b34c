"""A step's inputs and outputs on the device, at the fixed addresses that its recordings hold."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marc_engine.llm.constraints import Constraint
from marc_engine.llm.sampling import MAX_BIASES
from marc_kernels.ops import PAGE, Kernels, Rows, SampledRows, Setting
from marc_kernels.transfer import upload

Indices = NDArray[np.int32]
Work = Callable[[Rows, SampledRows], None]
NO_SETTINGS = np.zeros((0, len(Setting)), np.float32)


class Replayer:
    """Holds a step of up to `rows` rows and `sampled` sampled ones, and records work on each padded size."""

    def __init__(self, kernels: Kernels[Any, Any], rows: int, sampled: int = 0) -> None:
        self._kernels, self._most, self._loaded = kernels, (rows, sampled), (0, 0)
        self.recordings: dict[tuple[Work, int, int], Callable[[], None]] = {}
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
        sampled: Sequence[int] | Indices = (),
        settings: NDArray[np.float32] = NO_SETTINGS,
    ) -> None:
        kv_index = page_table[slot, position // PAGE] * PAGE + position % PAGE
        counts = self._loaded = len(slot), len(sampled)
        words = settings.view(np.int32).ravel()
        inputs: tuple[Any, ...] = (counts[:1], counts[1:], slot, position, kv_index, sampled, words)
        for part, values in zip(self._staged_parts, inputs, strict=True):
            part[: len(values)] = values
        upload(self._staged, self._inputs)

    def run(self, work: Work, size: tuple[int, int] | None = None) -> None:
        """Runs `work` on the loaded step. It sees buffers for `size`, by default the step's own counts."""
        rows, sampled = map(self._kernels.padded, size or self._loaded, self._most)
        if (key := (work, rows, sampled)) not in self.recordings:
            self.recordings[key] = self._kernels.record(partial(work, *self._views(rows, sampled)))
        self.recordings[key]()

    def _views(self, rows: int, sampled: int) -> tuple[Rows, SampledRows]:
        row_count, sampled_count, *columns, index, words = self._inputs.split([*map(len, self._staged_parts)])
        settings = words[: sampled * len(Setting)].view(torch.float32).view(sampled, len(Setting))
        return (
            Rows(row_count[:1], *(column[:rows] for column in columns)),
            SampledRows(sampled_count[:1], index[:sampled], settings),
        )


class Draws:
    """Each slot's tokens and biases, the masks, and what the last step's sampled rows drew."""

    def __init__(self, kernels: Kernels[Any, Any], slots: int, context: int, vocabulary: int) -> None:
        self._kernels = kernels
        zeros = partial(torch.zeros, dtype=torch.int32, device=kernels.device)
        self.tokens, self.masks = zeros(slots, context + 1), zeros(slots + 1, -(-vocabulary // 32))
        self.biases = zeros(slots, MAX_BIASES, 2, dtype=torch.float32)
        self.drawn, self.normalizer = zeros(slots), zeros(slots, dtype=torch.float32)

    def sample(self, logits: Tensor, rows: Rows, sampled: SampledRows) -> None:
        drawn, normalizer = self.drawn[: len(logits)], self.normalizer[: len(logits)]
        self._kernels.sample(logits, rows, sampled, self.masks, self.biases, self.tokens, drawn, normalizer)


class MaskLines:
    """Which line of `masks` holds each constraint's mask. A mask stays until its line is wanted for another.

    A slot uses one line at a time, so with a line for each slot beside line 0 there is always room.
    """

    def __init__(self, masks: Tensor) -> None:
        self._masks, self._turn = masks, cycle(range(1, len(masks)))
        self._lines: dict[Constraint, int] = {}
        self._constraints: dict[int, Constraint] = {}
        self._users = [0] * len(masks)

    def swap(self, old_line: int, constraint: Constraint) -> int:
        """A slot gives up its line, and gets that of `constraint`."""
        self._users[old_line] -= 1
        line = 0 if constraint.mask is None else self._lines.get(constraint)
        if line is None:
            assert constraint.mask is not None
            line = next(each for each in self._turn if not self._users[each])
            if line in self._constraints:
                del self._lines[self._constraints[line]]
            self._lines[constraint], self._constraints[line] = line, constraint
            upload(constraint.mask, self._masks, line * len(constraint.mask))
        self._users[line] += 1
        return line
