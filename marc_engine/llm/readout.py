"""What comes back from a step: the drawn tokens, and the log probabilities that were asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor

from marc_engine.llm.generator import TokenLogprobs
from marc_engine.llm.replay import Draws
from marc_kernels.transfer import download, to_device

RANKED_LOGITS = 1 << 23
"""The most logits that are copied at once, to find the likeliest tokens."""


@dataclass(frozen=True)
class Results:
    """By index among the step's sampled rows."""

    drawn: list[int]
    watched: dict[int, list[float]]
    logprobs: dict[int, TokenLogprobs]


@dataclass
class Readout:
    """What is asked, by index among the step's sampled rows."""

    sampled_rows: int
    watched: dict[int, tuple[int, ...]] = field(default_factory=dict)
    ranked: dict[int, int] = field(default_factory=dict)
    """How many of the likeliest tokens."""
    given: dict[int, int] = field(default_factory=dict)
    """The prompt token to report in place of the drawn one."""

    def upload(self, device: torch.device) -> None:
        if self.watched:
            pairs = [(index, token) for index, tokens in self.watched.items() for token in tokens]
            self._watched = to_device(pairs, device)
        if self.ranked:
            self._ranked = to_device([(index, self.given.get(index, -1)) for index in self.ranked], device)

    def fetch(self, logits: Tensor, draws: Draws) -> Callable[[], Results]:
        """Starts copying to the host, before the next step overwrites the results. The result waits."""
        wanted = {"drawn": draws.drawn[: self.sampled_rows]}
        if self.watched:
            at, tokens = self._watched.long().unbind(1)
            wanted["watched"] = logits[at, tokens] - draws.normalizer[at]
        if self.ranked:
            at, known = self._ranked.long().unbind(1)
            most = min(max(self.ranked.values()), logits.shape[1])
            parts = at.split(max(RANKED_LOGITS // logits.shape[1], 1))
            top = torch.cat([logits[part].topk(most).indices for part in parts])
            chosen = torch.where(known < 0, draws.drawn[at].clamp(min=0), known)
            wanted["ids"] = torch.cat([chosen[:, None], top], dim=1)
            wanted["logprobs"] = logits[at[:, None], wanted["ids"]] - draws.normalizer[at, None]
        arrived = download(wanted, logits.device)

        def results() -> Results:
            values = arrived()
            flat = iter(values.get("watched", ()))
            ranked = zip(self.ranked.items(), values.get("ids", ()), values.get("logprobs", ()), strict=True)
            return Results(
                values["drawn"],
                {index: list(islice(flat, len(ids))) for index, ids in self.watched.items()},
                {
                    index: TokenLogprobs(
                        ids[0], scores[0], dict(zip(ids[1 : n + 1], scores[1:], strict=False))
                    )
                    for (index, n), ids, scores in ranked
                },
            )

        return results
