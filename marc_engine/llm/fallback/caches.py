"""The engine's KV pages, and each sequence's recurrent state, shown to a module as one of its own caches."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import CacheLayerMixin, LinearAttentionCacheLayerMixin

from marc_engine.llm.replay import Indices
from marc_kernels.ops import PAGE

STATES = ("conv_states", "recurrent_states")


class KvPool:
    """Keys and values, each [tokens, heads, size]. A layer's are allocated when it first shows its shapes."""

    def __init__(self, pages: int) -> None:
        self._tokens = pages * PAGE
        self._layers: dict[int, list[Tensor]] = {}

    @property
    def token_bytes(self) -> int:
        return sum(each[0].nbytes for pair in self._layers.values() for each in pair)

    def layer(self, index: int, like: Sequence[Tensor]) -> list[Tensor]:
        if index not in self._layers:
            self._layers[index] = [each.new_empty(self._tokens, *each.shape[1:]) for each in like]
        return self._layers[index]

    def copy_from(self, other: "KvPool", sources: Indices, targets: Indices) -> None:
        """Copies tokens from their places in `other`."""
        for index, pair in other._layers.items():
            for stored, each in zip(self.layer(index, pair), pair, strict=True):
                stored[targets] = each[sources]

    def copy_page(self, source: int, target: int) -> None:
        for pair in self._layers.values():
            for each in pair:
                pages = each.unflatten(0, (-1, PAGE))
                pages[target] = pages[source]


class PagedCache(DynamicCache):
    """For one pass over sequences that each have `rows` new tokens. They are padded on the left.

    Args:
        config: The module's.
        pool: Holds every sequence's keys and values.
        pages: A line of the page table for each sequence.
        starts: How many tokens each has in the pool.
        rows: How many each adds.
        device: The module's.
    """

    def __init__(
        self,
        config: Any,
        pool: KvPool,
        pages: Indices,
        starts: Sequence[int],
        rows: int,
        device: torch.device,
    ) -> None:
        super().__init__(config=config)
        self._pool, self._past, self._rows = pool, max(starts), rows
        position = np.arange(self._past + rows) - (self._past - np.array(starts))[:, None]
        seen = position.clip(0)  # padding repeats the first token, which is finite
        places = np.take_along_axis(pages, seen // PAGE, axis=1) * PAGE + seen % PAGE
        self._places = torch.from_numpy(places).to(device)  # [sequences, past + rows]
        self._written = self._places[:, self._past :].flatten()
        attends = any(isinstance(each, CacheLayerMixin) for each in self.layers)
        self.attention_mask = torch.from_numpy(position >= 0).to(device, torch.long) if attends else None
        self.position_ids = torch.from_numpy(position[:, self._past :]).to(device)

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        places, seen = self._places[:, self._first_seen(layer_idx) :], []
        new = [each.transpose(1, 2).flatten(0, 1) for each in (key_states, value_states)]
        for stored, states in zip(self._pool.layer(layer_idx, new), new, strict=True):
            stored.index_copy_(0, self._written, states)
            seen.append(stored.index_select(0, places.flatten()).unflatten(0, places.shape).transpose(1, 2))
        return seen[0], seen[1]

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._past

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        first = self._first_seen(layer_idx)
        return self._past + self._rows - first, first

    def _first_seen(self, index: int) -> int:
        window = getattr(self.layers[index], "sliding_window", None) if index < len(self.layers) else None
        return max(self._past - window + 1, 0) if window else 0

    @property
    def recurrent_layers(self) -> dict[int, Any]:
        return {
            i: each for i, each in enumerate(self.layers) if isinstance(each, LinearAttentionCacheLayerMixin)
        }

    def restore(self, states: Sequence[dict[int, Any]]) -> None:
        """Stacks what `state_of` gave for each sequence after its last pass."""
        for index, first in states[0].items():
            self.layers[index] = layer = copy(first)
            for name in STATES:
                each = [getattr(state[index], name) for state in states]
                stacked = {
                    key: value if value is None else torch.cat([one[key] for one in each])
                    for key, value in each[0].items()
                }
                setattr(layer, name, stacked)

    def state_of(self, sequence: int) -> dict[int, Any]:
        """The recurrent layers, with that sequence's states alone."""
        layers = {index: copy(layer) for index, layer in self.recurrent_layers.items()}
        for layer in layers.values():
            for name in STATES:
                own = {
                    key: value if value is None else value[sequence, None].clone()
                    for key, value in getattr(layer, name).items()
                }
                setattr(layer, name, own)
        return layers


def state_bytes(layers: dict[int, Any]) -> int:
    states = (each for layer in layers.values() for name in STATES for each in getattr(layer, name).values())
    return sum(each.nbytes for each in states if each is not None)
