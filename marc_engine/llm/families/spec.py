"""What a family says about a model. Tensors are named as in a layer of its checkpoint, less `.weight`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

from marc_engine.llm.families.values import ConfigValues
from marc_kernels.ops import Activation, Heads, Rotary

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Rope:
    frequencies: tuple[float, ...]
    """One for each pair of elements. They may cover only the start of a head."""
    gain: float = 1.0
    reach: int | None = None
    """The longest sequence that these frequencies serve, where longer ones would need others."""
    query_growth: tuple[float, int] | None = None
    """(beta, n): a query is scaled by 1 + beta * log(1 + position // n)."""

    def rotary(self, positions: int, device: torch.device) -> Rotary:
        position, query_gain = torch.arange(positions, dtype=torch.float32), None
        angles = position[:, None] * torch.tensor(self.frequencies)
        if self.query_growth:
            beta, period = self.query_growth
            query_gain = (1 + beta * (position // period).log1p()).to(device)
        return Rotary((torch.cat([angles.cos(), angles.sin()], dim=1) * self.gain).to(device), query_gain)


class PartSpec(ABC):
    """A layer's mixer, or its feed-forward part. `width` is the model's. `llm/layers/` runs each kind."""

    norm_before: str | None
    norm_after: str | None

    @abstractmethod
    def shapes(self, width: int) -> Shapes:
        """Its tensors but for those two norms, by their full names within the layer."""

    @abstractmethod
    def matrices(self, width: int) -> dict[str, tuple[int, int]]:
        """The (outputs, inputs) of the matmuls that one row goes through."""

    @abstractmethod
    def buffers(self, width: int) -> dict[str, int]:
        """How many activations a row needs in each buffer. Parts share the buffers of one name."""


@dataclass(frozen=True)
class AttentionSpec(PartSpec):
    heads: Heads
    scale: float
    rope: Rope | None
    window: int | None = None
    qk_norm: Literal["each head", "all heads"] | None = None
    value_norm: bool = False
    """With `qk_norm`: an RMS norm of each value head too, with no scale."""
    gated: bool = False
    """The query's matrix follows each head with a gate, whose sigmoid scales that head's result."""
    qkv_bias: bool = False
    output_bias: bool = False

    norm_before: str | None = "input_layernorm"
    norm_after: str | None = None
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    """Three matrices, or one that stacks them."""
    output: str = "self_attn.o_proj"
    qk_norms: tuple[str, str] = ("self_attn.q_norm", "self_attn.k_norm")
    sinks: str | None = None
    """The full name of a tensor with a score for each query head, which takes a share of its attention."""

    def shapes(self, width: int) -> Shapes:
        heads = self.heads
        queries, keys = heads.query * heads.size, heads.kv * heads.size
        qkv = _parts(self.qkv, queries * (1 + self.gated), keys, keys)
        shapes: Shapes = {f"{name}.weight": (size, width) for name, size in qkv.items()}
        shapes[f"{self.output}.weight"] = (width, queries)
        if self.qk_norm:
            sizes = (heads.size, heads.size) if self.qk_norm == "each head" else (queries, keys)
            shapes |= {f"{name}.weight": (size,) for name, size in zip(self.qk_norms, sizes, strict=True)}
        if self.qkv_bias:
            shapes |= {f"{name}.bias": (size,) for name, size in qkv.items()}
        if self.output_bias:
            shapes[f"{self.output}.bias"] = (width,)
        if self.sinks:
            shapes[self.sinks] = (heads.query,)
        return shapes

    def matrices(self, width: int) -> dict[str, tuple[int, int]]:
        buffers = self.buffers(width)
        gate = {"gate": (buffers["gate"], width)} if self.gated else {}
        return {"qkv": (buffers["qkv"], width), **gate, "output": (width, buffers["attended"])}

    def buffers(self, width: int) -> dict[str, int]:
        queries, keys = self.heads.query * self.heads.size, self.heads.kv * self.heads.size
        gate = {"gate": queries} if self.gated else {}
        return {"qkv": queries + 2 * keys, "query": queries, "attended": queries, **gate}


@dataclass(frozen=True)
class MlpSpec(PartSpec):
    width: int
    activation: Activation

    norm_before: str | None = "post_attention_layernorm"
    norm_after: str | None = None
    gate_up: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")
    """Two matrices, or one that stacks them."""
    down: str = "mlp.down_proj"

    def shapes(self, width: int) -> Shapes:
        gate_up = _parts(self.gate_up, self.width, self.width)
        shapes: Shapes = {f"{name}.weight": (size, width) for name, size in gate_up.items()}
        return shapes | {f"{self.down}.weight": (width, self.width)}

    def matrices(self, width: int) -> dict[str, tuple[int, int]]:
        return {"gate_up": (2 * self.width, width), "down": (width, self.width)}

    def buffers(self, width: int) -> dict[str, int]:
        return {"hidden": self.width}


@dataclass(frozen=True)
class LayerSpec:
    mixer: PartSpec
    feed_forward: PartSpec
    branch_gain: float = 1.0
    """A factor on what each of the two branches adds to the residual stream."""
    output_gain: str | None = None
    """The full name of a tensor of one number, which scales the layer's output."""

    @property
    def parts(self) -> tuple[PartSpec, PartSpec]:
        return self.mixer, self.feed_forward

    def matrices(self, width: int) -> dict[str, tuple[int, int]]:
        return self.mixer.matrices(width) | self.feed_forward.matrices(width)

    def shapes(self, width: int) -> Shapes:
        """Every tensor of the layer, by its full name within it."""
        shapes: Shapes = {self.output_gain: (1,)} if self.output_gain else {}
        for part in self.parts:
            norms = filter(None, (part.norm_before, part.norm_after))
            shapes |= part.shapes(width) | {f"{name}.weight": (width,) for name in norms}
        return shapes


def _parts(names: tuple[str, ...], *outputs: int) -> dict[str, int]:
    return dict(zip(names, outputs if len(names) > 1 else [sum(outputs)], strict=True))


@dataclass(frozen=True)
class ModelScaling:
    """What a family does to the embedding, to the logits and to every norm."""

    embedding_gain: float = 1.0
    logit_gain: float = 1.0
    logit_cap: float | None = None
    """Logits become cap * tanh(logits / cap)."""
    norm_offset: float = 0.0
    """A norm scales by this plus its weight."""


@dataclass(frozen=True)
class Family:
    """A kind of decoder.

    Args:
        architecture: The class that its configs name.
        layer: Describes one layer, from that layer's config values.
        scaling: Describes the rest, from the model's config values.
        ignored: Config keys that it need not read, since they change nothing that it has not read already.
    """

    architecture: str
    layer: Callable[[ConfigValues], LayerSpec]
    scaling: Callable[[ConfigValues], ModelScaling] = lambda _: ModelScaling()
    ignored: tuple[str, ...] = ()
