"""Phi-3 and Phi-4 store their matrices stacked, and may rotate only part of a head."""

from marc_engine.llm.families import parts
from marc_engine.llm.families.spec import Family, LayerSpec
from marc_engine.llm.families.values import ConfigValues


def _phi3(config: ConfigValues) -> LayerSpec:
    rope = parts.rope(config, partial=True)
    attention = parts.attention(config, rope=rope, window=config.sliding_window, qkv=("self_attn.qkv_proj",))
    return LayerSpec(attention, parts.mlp(config, gate_up=("mlp.gate_up_proj",)))


PHI3 = Family(
    "Phi3ForCausalLM", _phi3, ignored=("resid_pdrop", "embd_pdrop", "original_max_position_embeddings")
)
