"""A natural-language-inference model: does one text follow from another, or contradict it?"""

from collections.abc import Sequence
from functools import cache
from threading import Lock
from typing import NamedTuple

from marc_engine.defaults import DEFAULT_ENTAILMENT
from marc_engine.errors import ModelError, first_line

BATCH = 16


class Relation(NamedTuple):
    """Two probabilities. What they leave is that of neither."""

    entailment: float
    contradiction: float


class Entailment:
    """The classifier `name`, on the hub or in a folder, with those two labels. It runs on the CPU."""

    def __init__(self, name: str) -> None:
        import torch
        from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        try:
            config = AutoConfig.from_pretrained(name)
            labels = {label.lower(): index for index, label in config.id2label.items()}
            if not labels.keys() >= set(Relation._fields):
                raise ModelError(f"{name} is no entailment model: it lacks the labels {Relation._fields}")
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModelForSequenceClassification.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            raise ModelError(f"the entailment model {name!r} did not load: {first_line(error)}") from error
        self._columns = [labels[label] for label in Relation._fields]
        self._context = min(self._tokenizer.model_max_length, config.max_position_embeddings)
        self._lock = Lock()

    def judge(self, pairs: Sequence[tuple[str, str]]) -> list[Relation]:
        """For each premise and hypothesis. Of a pair past the model's context, the longer loses its end."""
        import torch

        relations = []
        for start in range(0, len(pairs), BATCH):
            premises, hypotheses = map(list, zip(*pairs[start : start + BATCH], strict=True))
            with self._lock, torch.inference_mode():
                batch = self._tokenizer(
                    premises,
                    hypotheses,
                    padding=True,
                    truncation=True,
                    max_length=self._context,
                    split_special_tokens=True,
                    return_tensors="pt",
                )
                rows = self._model(**batch).logits.softmax(-1)[:, self._columns]
            relations += [Relation(*row) for row in rows.tolist()]
        return relations


@cache
def load_entailment(name: str = DEFAULT_ENTAILMENT) -> Entailment:
    """One copy of each model serves the whole process."""
    return Entailment(name)
