"""A chat tokenizer of any size that is built on the spot, for models with random weights."""

import json
from itertools import chain, islice, product
from pathlib import Path

import tokenizers
from tokenizers import decoders, models, pre_tokenizers

CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
"""The first ids. The last of them ends a reply."""
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n"
)
SYLLABLES = ["".join(letters) for letters in product("bcdfghjklmnpqrstvwxz", "aeiou")]


def made_up_words(count: int) -> list[str]:
    return ["".join(parts) for parts in islice(product(SYLLABLES, repeat=3), count)]


def save_tokenizer(folder: Path, size: int, text: str = "") -> None:
    """Its tokens are the controls, the 256 bytes, the words of `text`, and made-up words up to `size`.

    Any other word is spelled in bytes.
    """
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    known = (word for word, _ in splitter.pre_tokenize_str(text))
    made_up = (f"Ġ{word}" for word in made_up_words(size))  # the byte-level sign for a space
    tokens = dict.fromkeys(chain(CONTROLS, sorted(splitter.alphabet()), known, made_up))
    vocabulary = dict(zip(tokens, range(size), strict=False))
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "TokenizersBackend", "eos_token": CONTROLS[-1]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": CHAT_TEMPLATE}))
