"""Feed-forward parts that are mixtures of experts."""

from dataclasses import dataclass
from typing import Any

from marc_engine.llm.families.spec import MlpSpec, PartSpec, Shapes
from marc_engine.llm.families.values import ConfigValues
from marc_kernels.mixture import MAX_EXPERTS, Mixture

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
TRAINING_KEYS = ("output_router_logits", "router_aux_loss_coef")


@dataclass(frozen=True)
class ExpertsSpec(PartSpec):
    """Expert n's matrices are `experts`.n.gate_proj and so on, also where a checkpoint fuses them."""

    mixture: Mixture
    bias: bool = False
    """In the router and in each expert's matrices."""
    shared: MlpSpec | None = None
    """An expert that every row goes through, with a gate of its own."""

    norm_before: str | None = "post_attention_layernorm"
    norm_after: str | None = None
    router: str = "mlp.gate"
    experts: str = "mlp.experts"
    gains: str | None = None
    """The full name of a tensor with a factor for each expert."""
    shared_gate: str = "mlp.shared_expert_gate"
    interleaved: bool = False
    """Whether a fused gate_up_proj alternates gate and up, and fused floats are [inputs, outputs]."""

    def shapes(self, width: int) -> Shapes:
        count, inner = self.mixture.experts, self.mixture.width
        each = list(zip(PROJECTIONS, [(inner, width), (inner, width), (width, inner)], strict=True))
        matrices = {f"{self.experts}.{n}.{name}": shape for n in range(count) for name, shape in each}
        matrices[self.router] = (count, width)
        shapes: Shapes = {f"{name}.weight": shape for name, shape in matrices.items()}
        if self.bias:
            shapes |= {f"{name}.bias": shape[:1] for name, shape in matrices.items()}
        if self.gains:
            shapes[self.gains] = (count,)
        if self.shared:
            shapes |= self.shared.shapes(width) | {f"{self.shared_gate}.weight": (1, width)}
        return shapes

    def matrices(self, width: int) -> dict[str, tuple[int, int]]:
        active = self.mixture.chosen * self.mixture.width
        return {
            "router": (self.mixture.experts + bool(self.shared), width),
            "experts' gate_up": (2 * active, width),
            "experts' down": (width, active),
            **(self.shared.matrices(width) if self.shared else {}),
        }

    def buffers(self, width: int) -> dict[str, int]:
        return self.shared.buffers(width) | {"shared": width} if self.shared else {}


@dataclass(frozen=True)
class MlpAndExpertsSpec(PartSpec):
    """The sum of an MLP and of experts. Each has its own two norms, and the router has a third."""

    mlp: MlpSpec
    routed: ExpertsSpec
    router_scale: str
    """The full name of the scale of the router's norm, which is also divided by the root of the width."""
    norm_before: str | None
    """The MLP's."""
    norm_after: str | None
    """The sum's."""

    def shapes(self, width: int) -> Shapes:
        norms = (self.mlp.norm_after, self.routed.norm_before, self.routed.norm_after)
        scales = dict.fromkeys([self.router_scale, *(f"{name}.weight" for name in norms)], (width,))
        return self.mlp.shapes(width) | self.routed.shapes(width) | scales

    def matrices(self, width: int) -> dict[str, tuple[int, int]]:
        return self.mlp.matrices(width) | self.routed.matrices(width)

    def buffers(self, width: int) -> dict[str, int]:
        return self.mlp.buffers(width) | {"experts' input": width, "experts' result": width, "sum": 2 * width}


def mixture(
    config: ConfigValues, width: int, activation: Any, chosen_key: str = "num_experts_per_tok", **changes: Any
) -> Mixture:
    count, chosen = config.num_experts, config.get(chosen_key)
    if not 0 < count <= MAX_EXPERTS:
        config.refuse("num_experts", count)
    if not 0 < chosen <= count:
        config.refuse(chosen_key, chosen)
    return Mixture(count, chosen, width, activation, **changes)
