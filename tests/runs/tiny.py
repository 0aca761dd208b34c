"""A model so small that a sweep's cost is all our own, and prompts with short replies to match."""

import json

from marc_engine.panel import Settings
from tests import tiny_models

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}<s>assistant\n"


def save_model(folder, texts, **settings):
    """One layer of width 16 with random weights, and a tokenizer that is trained on `texts`."""
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import PreTrainedTokenizerFast

    words = ByteLevelBPETokenizer()
    prompts = json.dumps(Settings().prompts.to_json()).replace("\\n", "\n")
    words.train_from_iterator(
        [*texts, *[prompts] * 100], vocab_size=2048, special_tokens=["<s>", "</s>"], show_progress=False
    )
    saved = json.loads(words.to_str())
    for percent in range(1, 100):  # Noise states a confidence only if one token holds all of it.
        for space in ("", "\u0120"):
            saved["model"]["vocab"][f"{space}0.{percent:02};"] = len(saved["model"]["vocab"])
    words = Tokenizer.from_str(json.dumps(saved))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    shape = {
        "vocab_size": len(tokenizer),
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": 2048,
        "eos_token_id": 1,
    }
    return tiny_models.save(folder, "llama", **shape | settings)


def save_prompts(path, tokens, **reference):
    """The default prompts, with a budget of `tokens` for each free field: random weights never stop.

    `reference` changes settings of the last call of verification.
    """
    import tomli_w

    prompts = Settings().prompts.to_json()
    prompts["reference"] |= reference
    for call in prompts.values():
        for slot in call["reply"] if isinstance(call, dict) else ():
            if slot.pop("tokens") is None:
                del slot["stop"], slot["start"]
            else:
                slot["tokens"] = tokens
    path.write_text(tomli_w.dumps(prompts), encoding="utf-8")
    return path
