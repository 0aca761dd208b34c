"""Checkpoints of random weights at real models' widths, with fewer layers, which every engine can load."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from bench import peers
from marc_engine.bench.subject import QWEN_7B_SHAPES, SMALL

VOCABULARY = 49152
"""SmolLM2's, whose tokenizer the checkpoints borrow. The head thus shrinks along with the layers."""

SHAPES: dict[str, tuple[int, dict[str, Any]]] = {
    "Qwen2.5-7B": (9, json.loads(Path(QWEN_7B_SHAPES, "config.json").read_bytes())),
    "Qwen3-30B-A3B": (
        4,
        {
            "model_type": "qwen3_moe",
            "hidden_size": 2048,
            "num_attention_heads": 32,
            "num_key_value_heads": 4,
            "head_dim": 128,
            "num_experts": 128,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": 768,
            "norm_topk_prob": True,
        },
    ),
    "Qwen3.5-4B": (
        8,
        {
            "model_type": "qwen3_5_text",
            "hidden_size": 2560,
            "intermediate_size": 9216,
            "num_attention_heads": 16,
            "num_key_value_heads": 4,
            "head_dim": 256,
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 32,
            "tie_word_embeddings": True,
        },
    ),
}
"""The layers that are kept, and the config."""


def checkpoint(name: str, layers: int | None = None) -> Path:
    """Makes it on first use. Its folder's name is the model's in the table."""
    usual, values = SHAPES[name]
    layers = layers or usual
    folder = peers.HOME / "shapes" / f"{name} on random weights, {layers} layers"
    if not folder.exists():
        print(f"Making {folder.name}", file=sys.stderr)
        partial = folder.with_name("partial")
        shutil.rmtree(partial, ignore_errors=True)
        _save(values | {"num_hidden_layers": layers}, partial)
        partial.rename(folder)
    return folder


def _save(values: dict[str, Any], folder: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    values |= {"vocab_size": VOCABULARY, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(**values), dtype="bfloat16").save_pretrained(folder)
    tokenizer.save_pretrained(folder)
