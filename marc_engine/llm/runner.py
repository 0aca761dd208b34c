"""Puts a step on the device, and brings back what it drew. Nothing here waits but `Launch.results`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marc_engine.llm.generator import TokenLogprobs
from marc_engine.llm.memory import Capacity, Dimensions
from marc_engine.llm.replay import Draws, Indices, Replayer
from marc_engine.llm.request import Request
from marc_engine.llm.scheduler import Span, Step
from marc_kernels.ops import Kernels, Rows, SampledRows, Setting
from marc_kernels.transfer import download, upload


@dataclass(frozen=True)
class Results:
    """By index among the step's sampled rows."""

    drawn: list[int]
    watched: dict[int, list[float]]
    logprobs: dict[int, TokenLogprobs]


@dataclass(frozen=True)
class Launch:
    step: Step
    time: float
    attended_tokens: int
    replayed: bool
    results: Callable[[], Results]


class StepModel(Protocol):
    """The native `Transformer`, or a module of transformers in its place."""

    kernels: Kernels[Any, Any]
    logits: Tensor

    @property
    def config(self) -> Dimensions: ...
    def copy_page(self, source: int, target: int) -> None: ...
    def plan_attention(self, page_table: Indices, slot: Indices, position: Indices) -> None: ...
    def forward(self, tokens: Tensor, rows: Rows, sampled: SampledRows) -> Tensor: ...


class Runner:
    def __init__(self, model: StepModel, capacity: Capacity) -> None:
        self.model, self.kernels, self.capacity = model, model.kernels, capacity
        self.on_gpu = self.kernels.device.type == "cuda"
        rows, slots = capacity.rows, capacity.slots
        self._draws = Draws(self.kernels, slots, capacity.context, model.config.vocabulary)
        self._replayer = Replayer(self.kernels, self._run, rows, slots)
        self._slot_settings = np.zeros((slots, len(Setting)), np.float32)

    def launch(self, step: Step, page_table: NDArray[np.int32]) -> Launch:
        for source, target in step.copies:
            self.model.copy_page(source, target)
        slots, uniforms, askers = [], [], {}
        positions: list[int] = []
        sampled_index: list[int] = []
        given: dict[int, int] = {}  # by sampled row: the prompt token whose log probability is wanted
        for span in step.spans:
            request, _, start, count, sampled, draft = span
            if request.stale_from is not None or draft:
                self._refresh(span)
            slots += [request.slot] * count
            positions += range(start, start + count)
            random = request.sampling.temperature
            if span.scores_prompt:
                given.update(enumerate(request.tokens[start + 1 : start + 1 + count], len(sampled_index)))
                request.stale_from, random = start, False  # the draws overwrite the device's copy
            for row in range(len(slots) - sampled, len(slots)):
                if request.reply.constraint.watched or request.sampling.logprobs is not None:
                    askers[len(sampled_index)] = request
                sampled_index.append(row)
                uniforms.append(request.uniform(positions[row]) if random else 0.0)

        slot, position = np.array(slots, np.int32), np.array(positions, np.int32)
        settings = self._slot_settings[slot[sampled_index]]
        settings[:, Setting.UNIFORM] = uniforms
        self.model.plan_attention(page_table, slot, position)
        recorded = len(self._replayer.recordings)
        run = self._replayer.load(page_table, slot, position, sampled_index, settings)

        launched = time.perf_counter()
        run()
        captured = self.on_gpu and len(self._replayer.recordings) > recorded  # a new size runs call by call
        replayed, attended = self.kernels.replays and not captured, sum(positions) + len(positions)
        return Launch(step, launched, attended, replayed, self._fetch(len(sampled_index), askers, given))

    def _refresh(self, span: Span) -> None:
        """Brings a slot's tokens, mask and settings up to date."""
        request, slot = span.request, span.request.slot
        sampling, constraint = request.sampling, request.reply.constraint
        start = len(request.tokens) if request.stale_from is None else request.stale_from
        tokens = np.array([*request.tokens[start:], *span.draft], np.int32)
        upload(tokens, self._draws.tokens[slot, start:])
        if request.stale_from is None:
            return
        request.stale_from = None
        if constraint.mask is not None:
            upload(constraint.mask, self._draws.masks[slot + 1])
        self._slot_settings[slot, : Setting.UNIFORM] = (
            sampling.temperature,
            sampling.top_p,
            min(sampling.top_k, self.model.config.vocabulary),
            sampling.repetition_penalty if constraint.penalized else 1,
            0 if constraint.mask is None else slot + 1,
            bool(constraint.watched) or sampling.logprobs is not None,
        )

    def _run(self, rows: Rows, sampled: SampledRows) -> None:
        self._draws.sample(self.model.forward(self._draws.tokens, rows, sampled), rows, sampled)

    def _fetch(
        self, sampled: int, askers: dict[int, Request], given: dict[int, int]
    ) -> Callable[[], Results]:
        """Starts copying a step's results to the host, before the next step overwrites them."""
        watching = {
            index: ids for index, request in askers.items() if (ids := request.reply.constraint.watched)
        }
        ranking = {
            index: n for index, request in askers.items() if (n := request.sampling.logprobs) is not None
        }
        logits, wanted = self.model.logits, {"drawn": self._draws.drawn[:sampled]}
        if watching:
            at = self._indices([index for index, ids in watching.items() for _ in ids])
            tokens = self._indices([token for ids in watching.values() for token in ids])
            wanted["watched"] = logits[at, tokens] - self._draws.normalizer[at]
        if ranking:
            at = self._indices(list(ranking))
            top = logits[at].topk(min(max(ranking.values()), logits.shape[1])).indices
            known = self._indices([given.get(index, -1) for index in ranking])
            chosen = torch.where(known < 0, self._draws.drawn[at].clamp(min=0), known)
            wanted["ids"] = torch.cat([chosen[:, None], top], dim=1)
            wanted["logprobs"] = logits[at[:, None], wanted["ids"]] - self._draws.normalizer[at, None]
        arrived = download(wanted, self.kernels.device)

        def results() -> Results:
            values = arrived()
            flat = iter(values.get("watched", ()))
            ranked = zip(ranking.items(), values.get("ids", ()), values.get("logprobs", ()), strict=True)
            return Results(
                values["drawn"],
                {index: list(islice(flat, len(ids))) for index, ids in watching.items()},
                {
                    index: TokenLogprobs(
                        ids[0], scores[0], dict(zip(ids[1 : n + 1], scores[1:], strict=False))
                    )
                    for (index, n), ids, scores in ranked
                },
            )

        return results

    def _indices(self, values: Sequence[int]) -> Tensor:
        target = torch.empty(len(values), dtype=torch.int32, device=self.kernels.device)
        upload(np.array(values, np.int32), target)
        return target
