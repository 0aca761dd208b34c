"""GGUF files from gguf's writer, laid out as llama.cpp's converter lays them out."""

import json

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type

from tests import tiny_models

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
    """gguf's name, transformers' name, and a view of the weights."""
    own = {"router.scale": "ffn_gate_inp.scale", "router.per_expert_scale": "ffn_down_exps.scale"}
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
            elif "gate_up" in views and architecture == "qwen3moe":
                views = dict(zip(("gate", "up"), weight.chunk(2, dim=1), strict=True))
            yield from ((f"{block}.ffn_{matrix}_exps.{part}", name, view) for matrix, view in views.items())
        elif last in own:
            yield f"{block}.{own[last]}", name, weight
        else:
            full = name if name.endswith(("weight", "bias")) else f"{name}.weight"
            yield names.get_name(full, try_suffixes=(".weight", ".bias")), name, weight


def converted(model, architecture, type_of=lambda name: Type.F32):
    """Its tensors. The model is left with the weights that gguf reads back from them."""
    number = next(number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, tensors = gguf.get_tensor_name_map(number, model.config.num_hidden_layers), {}
    for key, name, weight in _named(model, architecture, names):
        kind = type_of(key) if weight.ndim > 1 and key.endswith(".weight") else Type.F32
        shift = architecture == "gemma3" and name.endswith("norm.weight")
        data = gguf.quantize(weight.contiguous().numpy() + shift, kind)
        weight.copy_(torch.tensor(gguf.dequantize(data, kind)) - int(shift))
        if architecture in ("llama", "granite", "mistral3", "smollm3") and key.split(".")[-2] in (
            "attn_q",
            "attn_k",
        ):
            heads = model.config.num_attention_heads if "attn_q" in key else model.config.num_key_value_heads
            data = data.reshape(heads, 2, -1, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        tensors[key] = data, kind
    return tensors


def save_chat_model(folder, type_of=lambda name: Type.Q8_0, others=None, name="model.gguf", **options):
    """`tiny_models.save_byte_model`, and a GGUF file of it. Gives the file and transformers' model."""
    model = tiny_models.reference(tiny_models.save_byte_model(folder, intermediate_size=128))
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    tokenizer = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": [*vocabulary, "<|im_start|>", "<|im_end|>"],
        "tokenizer.ggml.token_type": [1] * 258 + [3, 3],
        "tokenizer.ggml.merges": ["Ġ A", "Ġ B"],
        "tokenizer.ggml.eos_token_id": 258,
        "tokenizer.chat_template": tiny_models.CHATML,
    }
    values, tensors = SHAPE | {"context_length": 4096}, converted(model, "llama", type_of)
    return write(folder / name, "llama", values, tensors, tokenizer | (others or {}), **options), model
