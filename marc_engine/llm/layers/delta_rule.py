"""The gated delta rule as a layer's mixer."""

import torch
from torch import Tensor

from marc_engine.llm.families.delta_rule import DeltaRuleSpec
from marc_engine.llm.layers.tensors import LayerTensors
from marc_engine.llm.layers.workspace import StepWorkspace
from marc_kernels.ops import DeltaWeights, Rows


class GatedDeltaRule:
    entry = None

    def __init__(self, spec: DeltaRuleSpec, tensors: LayerTensors) -> None:
        def floats(name: str) -> Tensor:
            return tensors.floats(name).to(tensors.kernels.device, torch.float32, copy=True)

        self.spec, self.index = spec, tensors.index
        self.qkvz, self.output = tensors.matrix(*spec.qkvz), tensors.matrix(spec.output)
        self.gates = tensors.kernels.pack_router(
            torch.cat([tensors.floats(f"{n}.weight") for n in spec.gates])
        )
        self.weights = DeltaWeights(
            spec.heads,
            convolution=floats(f"{spec.convolution}.weight")[:, 0].T.contiguous(),
            rate=floats(spec.log_rate).exp(),
            time_bias=floats(spec.time_bias),
            norm=floats(f"{spec.head_norm}.weight"),
            eps=tensors.config.norm_eps,
        )

    def run(self, space: StepWorkspace, rows: Rows, x: Tensor, out: Tensor) -> None:
        k, sizes = space.kernels, self.spec.buffers(x.shape[1])
        qkvz, gates, scratch, mixed = (space.buffer(name, rows, size) for name, size in sizes.items())
        k.linear(x, self.gates, gates, rows.count)
        k.linear(k.to_operand(x, self.qkvz, rows.count), self.qkvz, qkvz, rows.count)
        k.delta_rule(qkvz, gates, self.weights, rows, space.layer_states[self.index], scratch, mixed)
        k.linear(k.to_operand(mixed, self.output, rows.count), self.output, out, rows.count)
