"""What a family says about a model. Tensors are named as in a layer of its checkpoint, less `.weight`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch

from marc_engine.llm.families.values import ConfigValues
from marc_kernels.ops import Activation, Heads, Rotary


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


@dataclass(frozen=True)
class AttentionSpec:
    heads: Heads
    scale: float
    rope: Rope | None
    window: int | None = None
    qk_norm: Literal["each head", "all heads"] | None = None
    value_norm: bool = False
    """With `qk_norm`: an RMS norm of each value head too, with no scale."""
    qkv_bias: bool = False
    output_bias: bool = False

    norm_before: str | None = "input_layernorm"
    norm_after: str | None = None
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    """Three matrices, or one that stacks them."""
    output: str = "self_attn.o_proj"
    qk_norms: tuple[str, str] = ("self_attn.q_norm", "self_attn.k_norm")


@dataclass(frozen=True)
class MlpSpec:
    width: int
    activation: Activation

    norm_before: str | None = "post_attention_layernorm"
    norm_after: str | None = None
    gate_up: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")
    """Two matrices, or one that stacks them."""
    down: str = "mlp.down_proj"


@dataclass(frozen=True)
class LayerSpec:
    attention: AttentionSpec
    mlp: MlpSpec
    branch_gain: float = 1.0
    """A factor on what each of the two branches adds to the residual stream."""
    output_gain: str | None = None
    """The full name of a tensor of one number, which scales the layer's output."""

    def matrices(self, width: int) -> dict[str, tuple[int, int]]:
        """The (outputs, inputs) of its four matmuls, in a model of this width."""
        heads = self.attention.heads
        return {
            "qkv": ((heads.query + 2 * heads.kv) * heads.size, width),
            "output": (width, heads.query * heads.size),
            "gate_up": (2 * self.mlp.width, width),
            "down": (width, self.mlp.width),
        }

    def shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        """Every tensor of the layer, by its full name within it."""
        attention, mlp, heads = self.attention, self.mlp, self.attention.heads
        queries, keys = heads.query * heads.size, heads.kv * heads.size
        qkv = _parts(attention.qkv, queries, keys, keys)
        weights: dict[str, tuple[int, ...]] = {
            **{
                name: (size, width)
                for name, size in (qkv | _parts(mlp.gate_up, mlp.width, mlp.width)).items()
            },
            attention.output: (width, queries),
            mlp.down: (width, mlp.width),
        }
        norms = (attention.norm_before, attention.norm_after, mlp.norm_before, mlp.norm_after)
        weights |= {name: (width,) for name in norms if name}
        if attention.qk_norm:
            sizes = (heads.size, heads.size) if attention.qk_norm == "each head" else (queries, keys)
            weights |= {name: (size,) for name, size in zip(attention.qk_norms, sizes, strict=True)}
        shapes = {f"{name}.weight": shape for name, shape in weights.items()}
        if attention.qkv_bias:
            shapes |= {f"{name}.bias": (size,) for name, size in qkv.items()}
        if attention.output_bias:
            shapes[f"{attention.output}.bias"] = (width,)
        if self.output_gain:
            shapes[self.output_gain] = (1,)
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
    """A kind of dense decoder.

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
