"""The gated delta rule as a layer's mixer."""

from dataclasses import dataclass

from marc_engine.llm.families.spec import PartSpec, Shapes
from marc_engine.llm.families.values import ConfigValues
from marc_kernels.ops import DELTA_HEAD_SIZES, DeltaHeads

MAX_TAPS = 16


@dataclass(frozen=True)
class DeltaRuleSpec(PartSpec):
    heads: DeltaHeads

    norm_before: str | None = "input_layernorm"
    norm_after: str | None = None
    qkvz: tuple[str, str] = ("linear_attn.in_proj_qkv", "linear_attn.in_proj_z")
    gates: tuple[str, str] = ("linear_attn.in_proj_b", "linear_attn.in_proj_a")
    """A matmul of their own, since quantized checkpoints leave these two in floats."""
    convolution: str = "linear_attn.conv1d"
    head_norm: str = "linear_attn.norm"
    """It scales by its weight alone, whatever the model's other norms add."""
    output: str = "linear_attn.out_proj"
    log_rate: str = "linear_attn.A_log"
    time_bias: str = "linear_attn.dt_bias"
    """These two names are full."""

    def shapes(self, width: int) -> Shapes:
        heads, values = self.heads, self.heads.value * self.heads.size
        weights: Shapes = {
            self.qkvz[0]: (heads.channels, width),
            self.qkvz[1]: (values, width),
            **dict.fromkeys(self.gates, (heads.value, width)),
            self.convolution: (heads.channels, 1, heads.taps),
            self.head_norm: (heads.size,),
            self.output: (width, values),
        }
        shapes = {f"{name}.weight": shape for name, shape in weights.items()}
        return shapes | dict.fromkeys([self.log_rate, self.time_bias], (heads.value,))

    def matrices(self, width: int) -> dict[str, tuple[int, int]]:
        qkvz, gates, _, mixed = self.buffers(width).values()
        return {"qkvz": (qkvz, width), "gates": (gates, width), "output": (width, mixed)}

    def buffers(self, width: int) -> dict[str, int]:
        """Under attention's names, so that the two mixers share them."""
        heads, values = self.heads, self.heads.value * self.heads.size
        return {
            "qkv": heads.channels + values,
            "gate": 2 * heads.value,
            "query": heads.channels,
            "attended": values,
        }


def delta_rule(config: ConfigValues) -> DeltaRuleSpec:
    keys, values = config.linear_num_key_heads, config.linear_num_value_heads
    size, taps = config.linear_key_head_dim, config.linear_conv_kernel_dim
    if size not in DELTA_HEAD_SIZES:
        config.refuse("linear_key_head_dim", size, f"heads of size {size}")
    if config.linear_value_head_dim != size:
        config.refuse(
            "linear_value_head_dim", config.linear_value_head_dim, "keys and values of unlike sizes"
        )
    if not 0 < keys <= values or values % keys:
        config.refuse("linear_num_key_heads", keys)
    if not 0 < taps <= MAX_TAPS:
        config.refuse("linear_conv_kernel_dim", taps)
    if config.hidden_act not in ("silu", "swish"):
        config.refuse("hidden_act", config.hidden_act, "an activation after the convolution")
    return DeltaRuleSpec(DeltaHeads(keys, values, size, taps))
