"""Models with one layer of width 16 and random weights, too small to hide the code around them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli_w
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedTokenizerFast,
)

from marc_engine.panel import Settings

FIELD_TOKENS = 6
"""The budget of each free field of a reply, since random weights never stop."""
SHAPE = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}<s>assistant\n"


def save_language_model(folder: Path, texts: Iterable[str]) -> None:
    """Its tokenizer is trained on `texts` and the default prompts."""
    words, prompts = ByteLevelBPETokenizer(), json.dumps(Settings().prompts.to_json()).replace("\\n", "\n")
    words.train_from_iterator(
        [*texts, *[prompts] * 100], vocab_size=2048, special_tokens=["<s>", "</s>"], show_progress=False
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>", chat_template=TEMPLATE)
    more = {"max_position_embeddings": 32_768, "eos_token_id": 1, "initializer_range": 0.375}
    _save(folder, tokenizer, AutoModelForCausalLM, "llama", more)


def save_encoder(folder: Path, language_model: Path) -> None:
    """It serves as the embedder and as the entailment model."""
    tokenizer = AutoTokenizer.from_pretrained(language_model, pad_token="</s>")
    labels = dict(enumerate(("contradiction", "entailment", "neutral")))
    _save(folder, tokenizer, AutoModelForSequenceClassification, "bert", {"id2label": labels})


def _save(folder: Path, tokenizer: Any, kind: Any, model_type: str, more: dict[str, Any]) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, vocab_size=len(tokenizer), **SHAPE, **more)
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_prompts(path: Path) -> None:
    """The default prompts, with short fields."""
    prompts = Settings().prompts.to_json()
    for call in prompts.values():
        for field in call["reply"] if isinstance(call, dict) else ():
            if field.pop("tokens") is None:
                del field["stop"], field["start"]
            else:
                field["tokens"] = FIELD_TOKENS
    path.write_text(tomli_w.dumps(prompts), encoding="utf-8")
