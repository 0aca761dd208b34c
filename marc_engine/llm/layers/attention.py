"""Attention as a layer's mixer."""

from typing import Any

import torch
from torch import Tensor

from marc_engine.llm.families.spec import AttentionSpec
from marc_engine.llm.layers.tensors import LayerTensors
from marc_engine.llm.layers.workspace import StepWorkspace
from marc_kernels.ops import HeadNorm, Rows
from marc_kernels.quantized import as_floats


class SelfAttention:
    def __init__(self, spec: AttentionSpec, tensors: LayerTensors) -> None:
        self.spec, self.index = spec, tensors.index
        if spec.gated:
            self.qkv, self.gate = _without_gate(spec, tensors)
        else:
            self.qkv = tensors.matrix(*spec.qkv, bias=spec.qkv_bias)
        self.entry = self.qkv
        self.output = tensors.matrix(spec.output, bias=spec.output_bias)
        self.sinks = (
            tensors.floats(spec.sinks).to(tensors.kernels.device, torch.float32, copy=True)
            if spec.sinks
            else None
        )
        self.head_norm = None
        if spec.qk_norm:
            query, key = map(tensors.norm, spec.qk_norms)
            value = torch.ones(spec.heads.size, device=tensors.kernels.device) if spec.value_norm else None
            self.head_norm = HeadNorm(query, key, tensors.config.norm_eps, value)

    def run(self, space: StepWorkspace, rows: Rows, x: Tensor, out: Tensor) -> None:
        k, spec, pages = space.kernels, self.spec, space.pages[self.index]
        qkv, query, attended, *gate = (
            space.buffer(name, rows, size) for name, size in spec.buffers(x.shape[1]).items()
        )
        query = query.unflatten(1, (spec.heads.query, spec.heads.size))
        k.linear(x, self.qkv, qkv, rows.count)
        k.rope_store(qkv, space.rotary[spec.rope], self.head_norm, rows, query, pages)
        k.attention(query, pages, space.plan(spec), attended, spec.scale, self.sinks)
        if gate:
            k.linear(x, self.gate, gate[0], rows.count)
            k.sigmoid_gate(attended, gate[0], rows.count)
        k.linear(k.to_operand(attended, self.output, rows.count), self.output, out, rows.count)


def _without_gate(spec: AttentionSpec, tensors: LayerTensors) -> list[Any]:
    """The matrix of queries, keys and values, and that of the gates which were saved among the queries."""
    weight, heads = tensors.stacked(*spec.qkv), spec.heads
    bias = as_floats(tensors.stacked(*spec.qkv, part="bias")) if spec.qkv_bias else None
    head = torch.arange(len(weight)) // heads.size
    is_gate = (head < 2 * heads.query) & (head % 2 == 1)
    return [
        tensors.pack(spec.qkv[0], weight[outputs], None if bias is None else bias[outputs])
        for outputs in (~is_gate, is_gate)
    ]
