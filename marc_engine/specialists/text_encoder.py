"""A BERT-like encoder from transformers: a vector for each token of a text, or one for the whole of it."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from marc_engine.errors import ModelError, first_line

if TYPE_CHECKING:
    from torch import Tensor

BATCH = 32
HELD = 256
"""Texts whose token vectors are in memory at once, where only their means are wanted."""


class TextEncoder:
    """The model, and torch, are loaded when they are first used."""

    def __init__(self, name: str | PathLike[str], device: str = "auto") -> None:
        self.name, self._device = fspath(name), device

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import torch
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils.logging import disable_progress_bar

        from marc_engine.llm.device import resolve

        disable_progress_bar()
        device = resolve(self._device)[0]
        try:
            model = AutoModel.from_pretrained(self.name, dtype=torch.float32).requires_grad_(False)
            return AutoTokenizer.from_pretrained(self.name), model.to(device).eval()
        except (OSError, ValueError) as error:
            raise ModelError(f"the text encoder {self.name!r} did not load: {first_line(error)}") from error

    def tokens(self, texts: Sequence[str]) -> list["Tensor"]:
        """For each text, the last layer's [tokens, width], with the special tokens and no padding.

        A text longer than the model's context is read in windows, which are then joined.
        """
        import torch

        if not texts:
            return []
        tokenizer, model = self._loaded
        context = min(tokenizer.model_max_length, model.config.max_position_embeddings)
        windows = tokenizer(list(texts), truncation=True, max_length=context, return_overflowing_tokens=True)
        ids = windows["input_ids"]
        order = sorted(range(len(ids)), key=lambda window: len(ids[window]))
        states: dict[int, Tensor] = {}
        for start in range(0, len(order), BATCH):
            chosen = order[start : start + BATCH]
            batch = tokenizer.pad({"input_ids": [ids[window] for window in chosen]}, return_tensors="pt")
            hidden = model(**batch.to(model.device)).last_hidden_state
            for window, rows, mask in zip(chosen, hidden, batch["attention_mask"], strict=True):
                states[window] = rows[mask.bool()].cpu()
        parts: list[list[Tensor]] = [[] for _ in texts]
        for window, text in enumerate(windows["overflow_to_sample_mapping"]):
            parts[text].append(states[window])
        return [torch.cat(each) for each in parts]

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """[texts, width]: the mean of each text's token vectors, at unit length. There must be a text."""
        groups = (self.tokens(texts[start : start + HELD]) for start in range(0, len(texts), HELD))
        means = np.stack([each.mean(0).numpy() for group in groups for each in group])
        return means / np.linalg.norm(means, axis=1, keepdims=True)
