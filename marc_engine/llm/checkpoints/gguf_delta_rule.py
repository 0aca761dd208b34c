"""A GGUF layer of the gated delta rule.

transformers keeps the value heads of one key head together. llama.cpp takes one for each key head in turn.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from marc_engine.llm.checkpoints.gguf_blocks import saved_weight
from marc_engine.llm.checkpoints.gguf_file import GgufTensor
from marc_engine.llm.checkpoints.saved import SavedWeight
from marc_engine.llm.families.delta_rule import DeltaRuleSpec
from marc_kernels.quantized import GROUP, HostMatrix, Quantized, as_floats


def take_delta_rule(
    tensors: dict[str, GgufTensor], index: int, spec: DeltaRuleSpec
) -> dict[str, SavedWeight]:
    """Takes the layer's tensors out of `tensors`, and names them as `ModelConfig.shapes` does."""
    heads, block = spec.heads, f"blk.{index}."
    # Newer files stack two matrices.
    for whole, first, second, rows in (
        ("attn_qkv_gate", "attn_qkv", "attn_gate", heads.channels),
        ("ssm_beta_alpha", "ssm_beta", "ssm_alpha", heads.value),
    ):
        if tensor := tensors.pop(f"{block}{whole}.weight", None):
            tensors[f"{block}{first}.weight"] = tensor.part(0, (rows, *tensor.shape[1:]))
            tensors[f"{block}{second}.weight"] = tensor.part(rows, (tensor.rows - rows, *tensor.shape[1:]))

    by_head = torch.arange(heads.value).view(-1, heads.key).T.flatten()
    values = torch.arange(heads.value * heads.size).view(heads.value, -1)[by_head].flatten()
    start = heads.channels - len(values)
    channels = torch.cat([torch.arange(start), start + values])
    changes: dict[str, tuple[str, Callable[[HostMatrix], HostMatrix]]] = {
        "attn_qkv.weight": (f"{spec.qkvz[0]}.weight", lambda each: each[channels]),
        "attn_gate.weight": (f"{spec.qkvz[1]}.weight", lambda each: each[values]),
        "ssm_beta.weight": (f"{spec.gates[0]}.weight", lambda each: each[by_head]),
        "ssm_alpha.weight": (f"{spec.gates[1]}.weight", lambda each: each[by_head]),
        "ssm_conv1d.weight": (f"{spec.convolution}.weight", lambda each: as_floats(each)[channels, None]),
        "ssm_norm.weight": (f"{spec.head_norm}.weight", lambda each: each),
        "ssm_out.weight": (f"{spec.output}.weight", lambda each: _columns(each, values)),
        "ssm_a": (spec.log_rate, lambda each: as_floats(each)[by_head].neg().log()),
        "ssm_dt.bias": (spec.time_bias, lambda each: each[by_head]),
    }
    saved = {}
    for key, (name, change) in changes.items():
        if tensor := tensors.pop(block + key, None):
            weight = saved_weight(tensor).changed(change)
            is_kernel = key == "ssm_conv1d.weight"
            saved[f"model.layers.{index}.{name}"] = (
                weight._replace(shape=(tensor.rows, 1, tensor.shape[-1])) if is_kernel else weight
            )
    return saved


def _columns(matrix: HostMatrix, order: Tensor) -> HostMatrix:
    """`order` keeps each group of inputs together."""
    if not isinstance(matrix, Quantized):
        return as_floats(matrix)[:, order]
    groups = order[::GROUP] // GROUP
    offsets = None if matrix.offsets is None else matrix.offsets[:, groups]
    return Quantized(matrix.coding, matrix.codes[:, order], matrix.scales[:, groups], offsets)
