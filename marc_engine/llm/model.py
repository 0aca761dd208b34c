"""The forward pass of Llama, Qwen2 and Qwen3: calls to kernels, on buffers that are allocated once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from marc_engine.llm.config import ModelConfig
from marc_engine.llm.memory import Capacity
from marc_engine.llm.weights import Weights
from marc_kernels.ops import HeadNorm, Kernels, Rows, SampledRows


@dataclass(frozen=True)
class LayerWeights:
    attention_norm: Tensor
    qkv: Any
    head_norm: HeadNorm | None
    output: Any
    mlp_norm: Tensor
    gate_up: Any
    down: Any


def load_layer(kernels: Kernels[Any, Any], config: ModelConfig, weights: Weights, index: int) -> LayerWeights:
    def read(name: str) -> Tensor:
        return weights(f"model.layers.{index}.{name}")

    def scale(name: str) -> Tensor:
        return read(f"{name}.weight").to(kernels.device, torch.float32, copy=True)

    def qkv(part: str) -> Tensor:
        return torch.cat([read(f"self_attn.{name}_proj.{part}") for name in "qkv"])

    head_norm = None
    if config.head_norm:
        head_norm = HeadNorm(scale("self_attn.q_norm"), scale("self_attn.k_norm"), config.norm_eps)
    output_bias = read("self_attn.o_proj.bias") if config.output_bias else None
    return LayerWeights(
        attention_norm=scale("input_layernorm"),
        qkv=kernels.pack(qkv("weight"), qkv("bias") if config.qkv_bias else None),
        head_norm=head_norm,
        output=kernels.pack(read("self_attn.o_proj.weight"), output_bias),
        mlp_norm=scale("post_attention_layernorm"),
        gate_up=kernels.pack_gated(read("mlp.gate_proj.weight"), read("mlp.up_proj.weight")),
        down=kernels.pack(read("mlp.down_proj.weight")),
    )


class Transformer:
    def __init__(
        self, kernels: Kernels[Any, Any], config: ModelConfig, weights: Weights, capacity: Capacity
    ) -> None:
        self.kernels, self.config = kernels, config
        self.embedding = kernels.pack(weights("model.embed_tokens.weight"))
        self.head = self.embedding if config.tied_head else kernels.pack(weights("lm_head.weight"))
        self.layers = [load_layer(kernels, config, weights, index) for index in range(config.layers)]
        self.norm = weights("model.norm.weight").to(kernels.device, torch.float32, copy=True)
        self.rotary = config.rotary(capacity.context).to(kernels.device)
        self.cache = kernels.empty_cache(config.layers, capacity.pages, config.heads)

        def buffer(*shape: int, dtype: torch.dtype = kernels.activation_dtype) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=kernels.device)

        rows, heads = capacity.rows, config.heads
        self.residual = buffer(rows, config.width, dtype=torch.float32)
        self.normed = buffer(rows, config.width)
        self.delta = buffer(rows, config.width)
        self.qkv = buffer(rows, (heads.query + 2 * heads.kv) * heads.size)
        self.query = buffer(rows, heads.query, heads.size)
        self.attended = buffer(rows, heads.query * heads.size)
        self.hidden = buffer(rows, config.mlp_width)
        self.gathered = buffer(capacity.slots, config.width)
        self.logits = buffer(capacity.slots, config.vocabulary, dtype=torch.float32)

    def forward(self, tokens: Tensor, rows: Rows, plan: Any, sampled: SampledRows) -> Tensor:
        """Writes every row's keys and values to the cache, and returns the logits of the sampled rows."""
        k, eps, count = self.kernels, self.config.norm_eps, rows.count
        buffers = (self.residual, self.normed, self.delta, self.qkv, self.query, self.attended, self.hidden)
        residual, normed, delta, qkv, query, attended, hidden = (b[: len(rows.slot)] for b in buffers)
        gathered, logits = self.gathered[: len(sampled.row)], self.logits[: len(sampled.row)]

        k.embed(tokens, rows, self.embedding, residual)
        for index, (layer, cache) in enumerate(zip(self.layers, self.cache, strict=True)):
            k.add_norm(delta if index else None, residual, layer.attention_norm, eps, normed, count)
            k.linear(normed, layer.qkv, qkv, count)
            rotary = self.rotary if self.config.rotated_layers[index] else None
            k.rope_store(qkv, rotary, layer.head_norm, rows, query, cache)
            k.attention(query, cache, plan, attended)
            k.linear(attended, layer.output, delta, count)
            k.add_norm(delta, residual, layer.mlp_norm, eps, normed, count)
            k.gated_linear(normed, layer.gate_up, hidden, count)
            k.linear(hidden, layer.down, delta, count)
        k.add_norm(delta, residual, self.norm, eps, normed, count)
        k.gather(normed, sampled.row, gathered, sampled.count)
        k.linear(gathered, self.head, logits, sampled.count)
        return logits
