"""A config that notes which of its values are read, so that one which no family reads can be refused."""

import dataclasses
from collections.abc import Collection
from typing import Any, NoReturn

from transformers import PreTrainedConfig

from marc_engine.errors import UnsupportedModelError

NO_EFFECT = {
    *(field.name for field in dataclasses.fields(PreTrainedConfig)),
    *("bos_token_id", "eos_token_id", "pad_token_id", "use_cache", "tie_word_embeddings"),
    *("initializer_range", "attention_dropout", "pretraining_tp"),
}
"""These bear on training or on transformers itself, or are read from elsewhere."""

FEATURES = (
    *("sliding_window", "layer_types", "attention_chunk_size", "no_rope_layers", "skip"),
    *("attn_logit_softcapping", "final_logit_softcapping", "clip_qkv", "use_qk_norm"),
    *("attention_bias", "mlp_bias", "lm_head_bias", "num_experts", "num_local_experts"),
)
"""These would change a model, also in a family whose config class does not declare them."""


class ConfigValues:
    """A model's config values, or one layer's, as attributes.

    Args:
        name: The model's name, for messages.
        config: transformers' config.
        index: The layer's number.
        read: The keys read so far. A layer shares its model's.
    """

    def __init__(self, name: str, config: Any, index: int = 0, read: set[str] | None = None) -> None:
        self.name, self.config, self.index = name, config, index
        self._read = set() if read is None else read

    def __getattr__(self, key: str) -> Any:
        self._read.add(key)
        return getattr(self.config, key)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key, default)

    def layers(self) -> "list[ConfigValues]":
        varied = self.get("is_heterogeneous")
        if varied and (others := set(self.per_layer_attributes) - {"head_dim", "num_key_value_heads"}):
            self.refuse("per_layer_config", sorted(others), "layers that differ")
        configs = self.per_layer_config if varied else [self.config] * self.num_hidden_layers
        return [ConfigValues(self.name, configs[i], i, self._read) for i in range(self.num_hidden_layers)]

    def refuse(self, key: str, value: Any, feature: str = "a config value") -> NoReturn:
        shown = repr(value) if len(repr(value)) <= 80 else f"{value!r:.77}..."
        raise UnsupportedModelError(f"{self.name} has {feature} with no native support: {key} = {shown}")

    def refuse_any(self, key: str, feature: str) -> None:
        if value := self.get(key):
            self.refuse(key, value, feature)

    def refuse_unread(self, ignored: Collection[str]) -> None:
        """A value that nothing has read must be switched off, or be its config class's default."""
        defaults = dict.fromkeys(FEATURES) | {
            each.name: each.default for each in dataclasses.fields(self.config)
        }
        for key in sorted(defaults.keys() - self._read - NO_EFFECT - set(ignored)):
            value = getattr(self.config, key, None)
            if (value or None) != (defaults[key] or None):
                self.refuse(key, value)
