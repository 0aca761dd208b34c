"""GGUF files from gguf's writer, laid out as llama.cpp's converter lays them out."""

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from tokenizers.pre_tokenizers import ByteLevel

from tests import tiny_models

TOKENS = ["</s>", "<|im_end|>", *sorted(ByteLevel.alphabet()), "ĠA", "ĠB"]
TEMPLATE = "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}"
SHAPE = {
    "block_count": 2,
    "context_length": 512,
    "embedding_length": 64,
    "feed_forward_length": 128,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-6,
}


def write(path, architecture, values, tensors, others=None, **options):
    """A tensor is an array, or a pair of its bytes and its type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in (
        {f"{architecture}.{key}": value for key, value in values.items()} | (others or {})
    ).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (np.asarray(tensor, np.float32), None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _named(model, architecture, names):
    """gguf's name, and a view of the weights."""
    own = {"router.scale": "ffn_gate_inp.scale", "router.per_expert_scale": "ffn_down_exps.scale"}
    own |= {"linear_attn.A_log": "ssm_a", "linear_attn.dt_bias": "ssm_dt.bias"}
    for name, weight in model.state_dict().items():
        if name == "lm_head.weight" and model.config.tie_word_embeddings:
            continue
        block, last = ".".join(["blk", *name.split(".")[2:3]]), name.split(".", 3)[-1]
        if ".experts." in name:
            part = "bias" if name.endswith("bias") else "weight"
            weight = weight.mT if architecture == "gpt-oss" and part == "weight" else weight
            views = {"down" if "down" in name else "gate_up": weight}
            if "gate_up" in views and architecture == "gpt-oss":
                views = {"gate": weight[:, ::2], "up": weight[:, 1::2]}
            elif "gate_up" in views and architecture.startswith("qwen"):
                views = dict(zip(("gate", "up"), weight.chunk(2, dim=1), strict=True))
            yield from ((f"{block}.ffn_{matrix}_exps.{part}", view) for matrix, view in views.items())
        elif last in own:
            yield f"{block}.{own[last]}", weight
        else:
            full = name if name.endswith(("weight", "bias")) else f"{name}.weight"
            yield names.get_name(full, try_suffixes=(".weight", ".bias")), weight


def converted(model, architecture, type_of=lambda name: Type.F32):
    """Its tensors. The model is left with the weights that gguf reads back from them."""
    number = next(number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, tensors = gguf.get_tensor_name_map(number, model.config.num_hidden_layers), {}
    for key, weight in _named(model, architecture, names):
        kind = type_of(key) if weight.ndim > 1 and key.endswith(".weight") else Type.F32
        tensors[key] = (
            gguf.quantize(
                _changed(weight, key, architecture, model.config).contiguous().numpy().copy(), kind
            ),
            kind,
        )
        weight.copy_(torch.tensor(gguf.dequantize(gguf.quantize(weight.contiguous().numpy(), kind), kind)))
    return tensors


def _changed(weight, key, architecture, config):
    def swapped(tensor, outer, inner, axis=0):
        return tensor.unflatten(axis, (outer, inner, -1)).transpose(axis, axis + 1).flatten(axis, axis + 2)

    role = key.split(".")[2 if key.startswith("blk") else 0]
    if architecture in ("llama", "granite", "mistral3", "smollm3") and role in ("attn_q", "attn_k"):
        heads = config.num_attention_heads if role == "attn_q" else config.num_key_value_heads
        return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
    if architecture in ("gemma3", "qwen35", "qwen35moe") and role.endswith("norm"):
        return weight + (role != "ssm_norm")
    if role.startswith("ssm") or role == "attn_gate" or (role == "attn_qkv" and architecture != "phi3"):
        keys = config.linear_num_key_heads
        counts, weight = (
            (keys, config.linear_num_value_heads // keys),
            -weight.exp() if role == "ssm_a" else weight.squeeze(),
        )
        if role in ("attn_qkv", "ssm_conv1d"):
            start = 2 * keys * config.linear_key_head_dim
            return torch.cat([weight[:start], swapped(weight[start:], *counts)])
        return swapped(weight, *counts, axis=int(role == "ssm_out"))
    return weight[0] if role == "ffn_gate_inp_shexp" else weight


def save_chat_model(folder, type_of=lambda name: Type.Q8_0, others=None, name="model.gguf", **options):
    """Gives the file, and transformers' model."""
    model = tiny_models.reference(
        tiny_models.save(folder, "llama", intermediate_size=128, vocab_size=len(TOKENS))
    )
    tokenizer = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.token_type": [3, 3] + [1] * (len(TOKENS) - 2),
        "tokenizer.ggml.merges": ["Ġ A", "Ġ B"],
        "tokenizer.ggml.eos_token_id": 0,
        "tokenizer.chat_template": TEMPLATE,
    }
    values, tensors = SHAPE | {"context_length": 4096}, converted(model, "llama", type_of)
    return write(folder / name, "llama", values, tensors, tokenizer | (others or {}), **options), model
