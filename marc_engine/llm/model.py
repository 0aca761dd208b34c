"""The one forward pass, for every family: calls to kernels, on buffers that are allocated once."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from marc_engine.llm.config import EMBEDDING, FINAL_NORM, HEAD, ModelConfig
from marc_engine.llm.families.spec import LayerSpec
from marc_engine.llm.memory import Capacity
from marc_engine.llm.replay import Indices
from marc_engine.llm.weights import Weights
from marc_kernels.ops import PAGE, HeadNorm, Heads, Join, Kernels, Rows, SampledRows
from marc_kernels.quantized import HostMatrix, alike, as_floats, stack


@dataclass(frozen=True)
class LayerWeights:
    attention_norm: Tensor | None
    qkv: Any
    head_norm: HeadNorm | None
    output: Any
    attention_join: Join
    mlp_norm: Tensor | None
    gate_up: Any
    down: Any
    mlp_join: Join


def load_layer(kernels: Kernels[Any, Any], config: ModelConfig, weights: Weights, index: int) -> LayerWeights:
    spec, prefix = config.layers[index], f"model.layers.{index}."
    attention, mlp = spec.attention, spec.mlp

    def stacked(*names: str, part: str = "weight") -> HostMatrix:
        return stack([weights(f"{prefix}{name}.{part}") for name in names])

    def matrix(*names: str, bias: bool = False) -> Any:
        return kernels.pack(stacked(*names), as_floats(stacked(*names, part="bias")) if bias else None)

    def norm(name: str | None) -> Tensor | None:
        return _scale(kernels, config, stacked(name)) if name else None

    head_norm = None
    if attention.qk_norm:
        query, key = (_scale(kernels, config, stacked(name)) for name in attention.qk_norms)
        value = torch.ones(attention.heads.size, device=kernels.device) if attention.value_norm else None
        head_norm = HeadNorm(query, key, config.norm_eps, value)
    gate, up = alike([half for name in mlp.gate_up for half in stacked(name).split(mlp.width)])
    gain = float(as_floats(weights(prefix + spec.output_gain))) if spec.output_gain else 1.0
    return LayerWeights(
        attention_norm=norm(attention.norm_before),
        qkv=matrix(*attention.qkv, bias=attention.qkv_bias),
        head_norm=head_norm,
        output=matrix(attention.output, bias=attention.output_bias),
        attention_join=Join(norm(attention.norm_after), 1.0, spec.branch_gain),
        mlp_norm=norm(mlp.norm_before),
        gate_up=kernels.pack_gated(gate, up),
        down=matrix(mlp.down),
        mlp_join=Join(norm(mlp.norm_after), gain, gain * spec.branch_gain),
    )


def _scale(kernels: Kernels[Any, Any], config: ModelConfig, weight: HostMatrix) -> Tensor:
    return as_floats(weight).to(kernels.device, torch.float32) + config.scaling.norm_offset


class Transformer:
    """Layers that are alike share a RoPE table, a block of KV cache and attention's work list."""

    def __init__(
        self, kernels: Kernels[Any, Any], config: ModelConfig, weights: Weights, capacity: Capacity
    ) -> None:
        self.kernels, self.config, self._context = kernels, config, capacity.context
        self.embedding = kernels.pack_vocabulary(weights(EMBEDDING))
        self.head = self.embedding if config.tied_head else kernels.pack_vocabulary(weights(HEAD))
        self.layers = [load_layer(kernels, config, weights, index) for index in range(len(config.layers))]
        self.norm = _scale(kernels, config, weights(FINAL_NORM)) * config.scaling.logit_gain

        ropes = {layer.attention.rope for layer in config.layers}
        self._rotary = {
            rope: rope.rotary(capacity.context, kernels.device) if rope else None for rope in ropes
        }
        room = capacity.rows, capacity.slots, -(-capacity.context // PAGE)
        kinds = dict.fromkeys(map(self._plan_key, config.layers))
        self._plans = {(heads, window): kernels.empty_plan(heads, *room, window) for heads, window in kinds}
        counts = Counter(layer.attention.heads for layer in config.layers)
        self.caches = [kernels.empty_cache(count, capacity.pages, heads) for heads, count in counts.items()]
        unused = dict(zip(counts, map(iter, self.caches), strict=True))
        self._pages = [next(unused[layer.attention.heads]) for layer in config.layers]

        def buffer(*shape: int, dtype: torch.dtype = kernels.activation_dtype) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=kernels.device)

        def widest(matrix: str, axis: int) -> Tensor:
            return buffer(
                capacity.rows * max(each.matrices(config.width)[matrix][axis] for each in config.layers)
            )

        self.residual = buffer(capacity.rows, config.width, dtype=torch.float32)
        self.normed, self.delta = buffer(capacity.rows, config.width), buffer(capacity.rows, config.width)
        self.qkv, self.query, self.attended = widest("qkv", 0), widest("output", 1), widest("output", 1)
        self.hidden = widest("down", 1)
        self.gathered = buffer(capacity.slots, config.width)
        self.logits = buffer(capacity.slots, config.vocabulary, dtype=torch.float32)

    def _plan_key(self, layer: LayerSpec) -> tuple[Heads, int | None]:
        window = layer.attention.window
        return layer.attention.heads, window if window and window < self._context else None

    def copy_page(self, source: int, target: int) -> None:
        for cache in self.caches:
            self.kernels.copy_page(cache, source, target)

    def plan_attention(self, page_table: Indices, slot: Indices, position: Indices) -> None:
        for plan in self._plans.values():
            self.kernels.plan_attention(plan, page_table, slot, position)

    def forward(self, tokens: Tensor, rows: Rows, sampled: SampledRows) -> Tensor:
        """Writes every row's keys and values to the cache, and returns the logits of the sampled rows."""
        k, eps, scaling, count = self.kernels, self.config.norm_eps, self.config.scaling, rows.count
        residual, normed, delta = (
            each[: len(rows.slot)] for each in (self.residual, self.normed, self.delta)
        )
        gathered, logits = self.gathered[: len(sampled.row)], self.logits[: len(sampled.row)]

        def view(buffer: Tensor, width: int) -> Tensor:
            return buffer[: len(rows.slot) * width].view(-1, width)

        k.embed(tokens, rows, self.embedding, residual)
        # A branch's result joins the residual stream in the call that norms the next branch's input.
        result, join = None, Join(residual_gain=scaling.embedding_gain)
        for spec, layer, pages in zip(self.config.layers, self.layers, self._pages, strict=True):
            heads = spec.attention.heads
            qkv = view(self.qkv, (heads.query + 2 * heads.kv) * heads.size)
            query = view(self.query, heads.query * heads.size).unflatten(1, (heads.query, heads.size))
            attended = view(self.attended, heads.query * heads.size)
            hidden = view(self.hidden, spec.mlp.width)

            k.add_norm(result, residual, layer.attention_norm, eps, normed, count, join)
            k.linear(normed, layer.qkv, qkv, count)
            k.rope_store(qkv, self._rotary[spec.attention.rope], layer.head_norm, rows, query, pages)
            k.attention(query, pages, self._plans[self._plan_key(spec)], attended, spec.attention.scale)
            k.linear(attended, layer.output, delta, count)
            k.add_norm(delta, residual, layer.mlp_norm, eps, normed, count, layer.attention_join)
            k.gated_linear(normed, layer.gate_up, hidden, count, spec.mlp.activation)
            k.linear(hidden, layer.down, delta, count)
            result, join = delta, layer.mlp_join
        k.add_norm(result, residual, self.norm, eps, normed, count, join)
        k.gather(normed, sampled.row, gathered, sampled.count)
        k.linear(gathered, self.head, logits, sampled.count)
        if scaling.logit_cap:
            k.soft_cap(logits, scaling.logit_cap, sampled.count)
        return logits
