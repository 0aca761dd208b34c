"""A gated MLP as a layer's feed-forward part."""

from torch import Tensor

from marc_engine.llm.families.spec import MlpSpec
from marc_engine.llm.layers.tensors import LayerTensors
from marc_engine.llm.layers.workspace import StepWorkspace
from marc_kernels.ops import Rows


class GatedMlp:
    def __init__(self, spec: MlpSpec, tensors: LayerTensors) -> None:
        self.spec = spec
        self.gate_up, self.down = tensors.gated(spec.gate_up, spec.width), tensors.matrix(spec.down)
        self.entry = self.gate_up

    def run(self, space: StepWorkspace, rows: Rows, x: Tensor, out: Tensor) -> None:
        k, hidden = space.kernels, space.buffer("hidden", rows, self.spec.width)
        k.gated_linear(x, self.gate_up, hidden, rows.count, self.spec.activation)
        k.linear(k.to_operand(hidden, self.down, rows.count), self.down, out, rows.count)
