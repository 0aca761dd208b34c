"""The one forward pass, for every family: calls to kernels, on buffers that are allocated once."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from marc_engine.llm.config import EMBEDDING, FINAL_NORM, HEAD, ModelConfig
from marc_engine.llm.layers import PARTS, LayerPart
from marc_engine.llm.layers.tensors import LayerTensors, norm_scale
from marc_engine.llm.layers.workspace import StepWorkspace
from marc_engine.llm.memory import Capacity
from marc_engine.llm.replay import Indices
from marc_engine.llm.weights import Weights
from marc_kernels.ops import Join, Kernels, Rows, SampledRows


@dataclass(frozen=True)
class ResidualBranch:
    """Half of a layer: its part reads the normed residual stream, and the result joins that stream."""

    norm: Tensor | None
    part: LayerPart
    join: Join


def load_layer(tensors: LayerTensors) -> Iterator[ResidualBranch]:
    layer = tensors.config.layers[tensors.index]
    output_gain = float(tensors.floats(layer.output_gain)) if layer.output_gain else 1.0
    for spec, gain in (layer.mixer, 1.0), (layer.feed_forward, output_gain):
        before, after = (tensors.norm(name) if name else None for name in (spec.norm_before, spec.norm_after))
        part = PARTS[type(spec)](spec, tensors)
        yield ResidualBranch(before, part, Join(after, gain, gain * layer.branch_gain))


class Transformer:
    def __init__(
        self, kernels: Kernels[Any, Any], config: ModelConfig, weights: Weights, capacity: Capacity
    ) -> None:
        self.kernels, self.config = kernels, config
        self.embedding = kernels.pack_vocabulary(weights(EMBEDDING))
        self.head = self.embedding if config.tied_head else kernels.pack_vocabulary(weights(HEAD))
        layers = (LayerTensors(kernels, config, weights, index) for index in range(len(config.layers)))
        self.branches = [branch for layer in layers for branch in load_layer(layer)]
        self.norm = norm_scale(kernels, config, weights(FINAL_NORM)) * config.scaling.logit_gain

        self.space = space = StepWorkspace(kernels, config, capacity)
        self.caches, self.states = space.caches, space.states
        self.normed, self.delta = (space.zeros(capacity.rows, config.width) for _ in range(2))
        self.sampled_residual = space.zeros(capacity.slots, config.width, dtype=torch.float32)
        self.logits = space.zeros(capacity.slots, config.vocabulary, dtype=torch.float32)

    def copy_pages(self, pairs: Tensor) -> None:
        self.space.copy_pages(pairs)

    def plan_attention(self, page_table: Indices, slot: Indices, position: Indices) -> None:
        self.space.plan_attention(page_table, slot, position)

    def forward(self, tokens: Tensor, rows: Rows) -> None:
        """Takes every row as far as the last layer's mixer, so that all its keys and values are cached."""
        self.kernels.embed(tokens, rows, self.embedding, self.space.residual[: len(rows.slot)])
        self._run(self.branches[:-1], self.space, rows, self.config.scaling.embedding_gain, None)

    def compute_logits(self, sampled: SampledRows) -> Tensor:
        """Of some rows of the last `forward`. No others need the last feed-forward part."""
        k, space, cap = self.kernels, copy(self.space), self.config.scaling.logit_cap
        space.residual = self.sampled_residual  # the same buffers, but for the residual stream
        logits = self.logits[: len(sampled.row)]
        k.gather(self.space.residual, sampled.row, space.residual[: len(logits)], sampled.count)
        rows = Rows(sampled.count, *[sampled.row] * 3)  # a feed-forward part reads only their number
        k.linear(self._run(self.branches[-1:], space, rows, 1.0, self.norm), self.head, logits, sampled.count)
        if cap:
            k.soft_cap(logits, cap, sampled.count)
        return logits

    def _run(
        self,
        branches: list[ResidualBranch],
        space: StepWorkspace,
        rows: Rows,
        gain: float,
        norm: Tensor | None,
    ) -> Tensor:
        """Scales the residual stream by `gain`, adds the branches to it, and returns it under `norm`."""
        k, eps, count = self.kernels, self.config.norm_eps, rows.count
        residual, normed, delta = (
            each[: len(rows.slot)] for each in (space.residual, self.normed, self.delta)
        )
        # A branch's result joins the residual stream in the call that norms the next branch's input.
        result, join = None, Join(residual_gain=gain)
        for branch in branches:
            x = k.operand(normed, branch.part.entry) if branch.part.entry else normed
            k.add_norm(result, residual, branch.norm, eps, x, count, join)
            branch.part.run(space, rows, x, delta)
            result, join = delta, branch.join
        k.add_norm(result, residual, norm, eps, normed, count, join)
        return normed
