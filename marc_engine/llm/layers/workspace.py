"""What the layers share: buffers that are allocated once, the KV cache, states and attention's work lists."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from marc_engine.llm.config import ModelConfig
from marc_engine.llm.families.spec import AttentionSpec
from marc_engine.llm.memory import Capacity
from marc_engine.llm.replay import Indices
from marc_kernels.mixture import Routes
from marc_kernels.ops import PAGE, Heads, Kernels, Rows


class StepWorkspace:
    """Layers that are alike share a RoPE table, a block of KV cache and attention's work list."""

    def __init__(self, kernels: Kernels[Any, Any], config: ModelConfig, capacity: Capacity) -> None:
        self.kernels, self._context = kernels, capacity.context
        attention = config.attention_layers
        ropes = {each.rope for each in attention.values()}
        self.rotary = {
            rope: rope.rotary(capacity.context, kernels.device) if rope else None for rope in ropes
        }
        room = capacity.rows, capacity.slots, -(-capacity.context // PAGE)
        kinds = dict.fromkeys(map(self._plan_key, attention.values()))
        self._plans = {(heads, window): kernels.empty_plan(heads, *room, window) for heads, window in kinds}
        counts = Counter(each.heads for each in attention.values())
        self.caches = [kernels.empty_cache(count, capacity.pages, heads) for heads, count in counts.items()]
        unused = dict(zip(counts, map(iter, self.caches), strict=True))
        self.pages = {index: next(unused[each.heads]) for index, each in attention.items()}
        self.states = torch.empty(0)
        if recurrent := config.recurrent_layers:
            size = max(heads.state_size for heads in recurrent.values())
            self.states = kernels.empty_states(len(recurrent), capacity.slots + capacity.snapshots, size)
        self.layer_states = dict(zip(recurrent, self.states, strict=True))

        self.residual = self.zeros(capacity.rows, config.width, dtype=torch.float32)
        self._buffers = {name: self.zeros(capacity.rows * width) for name, width in config.buffers().items()}
        sizes = config.width, capacity.rows, kernels.device, kernels.activation_dtype
        self.routes = {mixture: Routes(mixture, *sizes) for mixture in config.mixtures}

    def zeros(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.zeros(shape, dtype=dtype or self.kernels.activation_dtype, device=self.kernels.device)

    def buffer(self, name: str, rows: Rows, width: int, dtype: torch.dtype | None = None) -> Tensor:
        """Activations [rows, width] in one of the description's `buffers`. The next part overwrites them.

        A float32 value needs the room of two activations.
        """
        return (
            self._buffers[name]
            .view(dtype or self.kernels.activation_dtype)[: len(rows.slot) * width]
            .view(-1, width)
        )

    def _plan_key(self, spec: AttentionSpec) -> tuple[Heads, int | None]:
        return spec.heads, spec.window if spec.window and spec.window < self._context else None

    def plan(self, spec: AttentionSpec) -> Any:
        return self._plans[self._plan_key(spec)]

    def plan_attention(self, page_table: Indices, slot: Indices, position: Indices) -> None:
        for plan in self._plans.values():
            self.kernels.plan_attention(plan, page_table, slot, position)

    def copy_pages(self, pairs: Tensor) -> None:
        for cache in self.caches:
            self.kernels.copy_pages(cache, pairs)
