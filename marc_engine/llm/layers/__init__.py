"""The parts of a layer. Each loads its own weights, and makes its own calls to the kernels."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

from marc_engine.llm.families.delta_rule import DeltaRuleSpec
from marc_engine.llm.families.experts import ExpertsSpec, MlpAndExpertsSpec
from marc_engine.llm.families.spec import AttentionSpec, MlpSpec, PartSpec
from marc_engine.llm.layers.attention import SelfAttention
from marc_engine.llm.layers.delta_rule import GatedDeltaRule
from marc_engine.llm.layers.experts import MlpAndExperts, RoutedExperts
from marc_engine.llm.layers.mlp import GatedMlp
from marc_engine.llm.layers.tensors import LayerTensors
from marc_engine.llm.layers.workspace import StepWorkspace
from marc_kernels.ops import Rows


class LayerPart(Protocol):
    """A mixer, or a feed-forward part. The norms around it, and the residual stream, are the model's."""

    entry: Any
    """The one matrix that reads `x`, which then comes as its `operand`; or None."""

    def run(self, space: StepWorkspace, rows: Rows, x: Tensor, out: Tensor) -> None:
        """`x` and `out` are activations, [rows, the model's width]."""


PARTS: dict[type[PartSpec], Callable[[Any, LayerTensors], LayerPart]] = {
    AttentionSpec: SelfAttention,
    DeltaRuleSpec: GatedDeltaRule,
    MlpSpec: GatedMlp,
    ExpertsSpec: RoutedExperts,
    MlpAndExpertsSpec: MlpAndExperts,
}
"""By the type of its description."""
