"""Puts a step on the device, and brings back what it drew. Nothing here waits but `Launch.results`."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marc_engine.llm.generator import TokenLogprobs
from marc_engine.llm.memory import Capacity
from marc_engine.llm.model import Transformer
from marc_engine.llm.request import Request
from marc_engine.llm.scheduler import Span, Step
from marc_kernels.ops import PAGE, Rows, SampledRows, Setting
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


class Runner:
    def __init__(self, model: Transformer, capacity: Capacity) -> None:
        self.model, self.kernels, self.capacity = model, model.kernels, capacity
        self.on_gpu = self.kernels.device.type == "cuda"
        zeros = partial(torch.zeros, dtype=torch.int32, device=self.kernels.device)
        rows, slots = capacity.rows, capacity.slots
        self._tokens = zeros(slots, capacity.context + 1)
        self._masks = zeros(slots, -(-model.config.vocabulary // 32))
        self._drawn, self._normalizer = zeros(slots), zeros(slots, dtype=torch.float32)
        self._plan = self.kernels.empty_plan(model.config.heads, rows, slots, -(-capacity.context // PAGE))
        self._slot_settings = np.zeros((slots, len(Setting)), np.float32)
        self._recordings: dict[tuple[int, int], Callable[[], None]] = {}

        # A step's inputs lie in one buffer, so that one copy uploads them. Each part starts on 16 bytes.
        sizes = [-(-size // 4) * 4 for size in (1, 1, rows, rows, rows, slots, slots * len(Setting))]
        self._staged = np.zeros(sum(sizes), np.int32)
        self._staged_parts = np.split(self._staged, np.cumsum(sizes[:-1]))
        self._inputs = zeros(sum(sizes))
        self._input_parts = self._inputs.split(sizes)

    def launch(self, step: Step, page_table: NDArray[np.int32]) -> Launch:
        for source, target in step.copies:
            self.kernels.copy_page(self.model.cache, source, target)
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
        kv_index = page_table[slot, position // PAGE] * PAGE + position % PAGE
        settings = self._slot_settings[slot[sampled_index]]
        settings[:, Setting.UNIFORM] = uniforms
        words = settings.view(np.int32).ravel()
        inputs: tuple[Any, ...] = (
            [len(slot)],
            [len(sampled_index)],
            slot,
            position,
            kv_index,
            sampled_index,
            words,
        )
        for part, values in zip(self._staged_parts, inputs, strict=True):
            part[: len(values)] = values
        upload(self._staged, self._inputs)
        self.kernels.plan_attention(self._plan, page_table, slot, position)

        launched, recorded = time.perf_counter(), len(self._recordings)
        self._recording(len(slot), len(sampled_index))()
        captured = self.on_gpu and len(self._recordings) > recorded  # a GPU runs a new shape call by call
        replayed, attended = self.kernels.replays and not captured, sum(positions) + len(positions)
        return Launch(step, launched, attended, replayed, self._fetch(len(sampled_index), askers, given))

    def _refresh(self, span: Span) -> None:
        """Brings a slot's tokens, mask and settings up to date."""
        request, slot = span.request, span.request.slot
        sampling, constraint = request.sampling, request.reply.constraint
        start = len(request.tokens) if request.stale_from is None else request.stale_from
        tokens = np.array([*request.tokens[start:], *span.draft], np.int32)
        upload(tokens, self._tokens[slot, start:])
        if request.stale_from is None:
            return
        request.stale_from = None
        if constraint.mask is not None:
            upload(constraint.mask, self._masks[slot])
        self._slot_settings[slot, : Setting.UNIFORM] = (
            sampling.temperature,
            sampling.top_p,
            min(sampling.top_k, self.model.config.vocabulary),
            sampling.repetition_penalty if constraint.penalized else 1,
            constraint.mask is not None,
            bool(constraint.watched) or sampling.logprobs is not None,
        )

    def _recording(self, rows: int, sampled: int) -> Callable[[], None]:
        key = self.kernels.padded(rows, self.capacity.rows), self.kernels.padded(sampled, self.capacity.slots)
        if key not in self._recordings:
            self._recordings[key] = self.kernels.record(partial(self._run, *key))
        return self._recordings[key]

    def _run(self, row_count: int, sampled_count: int) -> None:
        live_rows, live_sampled, slot, position, kv_index, sampled_index, settings = self._input_parts
        rows = Rows(live_rows[:1], slot[:row_count], position[:row_count], kv_index[:row_count])
        settings = (
            settings[: sampled_count * len(Setting)].view(torch.float32).view(sampled_count, len(Setting))
        )
        sampled = SampledRows(live_sampled[:1], sampled_index[:sampled_count], settings)
        logits = self.model.forward(self._tokens, rows, self._plan, sampled)
        drawn, normalizer = self._drawn[:sampled_count], self._normalizer[:sampled_count]
        self.kernels.sample(logits, rows, sampled, self._masks, self._tokens, drawn, normalizer)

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
        logits, wanted = self.model.logits, {"drawn": self._drawn[:sampled]}
        if watching:
            at = self._indices([index for index, ids in watching.items() for _ in ids])
            tokens = self._indices([token for ids in watching.values() for token in ids])
            wanted["watched"] = logits[at, tokens] - self._normalizer[at]
        if ranking:
            at = self._indices(list(ranking))
            top = logits[at].topk(min(max(ranking.values()), logits.shape[1])).indices
            known = self._indices([given.get(index, -1) for index in ranking])
            chosen = torch.where(known < 0, self._drawn[at].clamp(min=0), known)
            wanted["ids"] = torch.cat([chosen[:, None], top], dim=1)
            wanted["logprobs"] = logits[at[:, None], wanted["ids"]] - self._normalizer[at, None]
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
