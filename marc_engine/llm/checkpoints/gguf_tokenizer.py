"""A GGUF model's tokenizer and chat template. transformers builds them, and this fills its gaps."""

import json
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from transformers.integrations.gguf.gguf_tokenizer_mapping import (
    GGUF_PRE_TOKENIZER_SPLITS,
    convert_gguf_tokenizer,
    get_gguf_tokenizer,
)

from marc_engine.llm.checkpoints.gguf_file import GgufModel

SINGLE_DIGITS = ("smollm", "refact", "starcoder")
"""These split text as GPT-2 does, after they have split off each digit."""
WHOLE_WORDS = ("llama3", "llama-v3", "llama-bpe", "falcon3", "tekken", "pixtral")
"""These take a word that the vocabulary holds whatever the merges say, and start a text with a token."""


def gguf_tokenizer(model: GgufModel) -> Any:
    architecture, vocabulary, settings = get_gguf_tokenizer(str(model.paths[0]))
    split = vocabulary.get("pre_tokenizer_type")
    # transformers would take any other for GPT-2's, and the model would get tokens that it never saw.
    if vocabulary["tokenizer_type"] == "gpt2" and split not in (
        *GGUF_PRE_TOKENIZER_SPLITS,
        *SINGLE_DIGITS,
        "gpt-2",
    ):
        raise ValueError(f"tokenizer.ggml.pre = {split!r} is unsupported")
    backend, _ = convert_gguf_tokenizer(architecture, vocabulary)
    if backend.get_vocab_size() > (size := len(vocabulary["tokens"])):  # It adds GPT-2's end token to any.
        saved = json.loads(backend.to_str())
        saved["added_tokens"] = [each for each in saved["added_tokens"] if each["id"] < size]
        backend = Tokenizer.from_str(json.dumps(saved))
    if split in SINGLE_DIGITS:
        digits = pre_tokenizers.Digits(individual_digits=True)
        backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
    if split in WHOLE_WORDS:
        backend.model.ignore_merges = True
        settings.setdefault("add_bos_token", True)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **settings)
