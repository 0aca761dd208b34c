"""Puts a step on the device, and brings back what it drew. Nothing here waits but `Launch.results`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from marc_engine.llm.memory import Capacity, Dimensions
from marc_engine.llm.readout import Readout, Results
from marc_engine.llm.replay import Draws, Indices, MaskLines, Replayer
from marc_engine.llm.request import Request
from marc_engine.llm.scheduler import Step
from marc_kernels.ops import Kernels, Rows, SampledRows, Setting
from marc_kernels.transfer import to_device, upload

SMALL_STEP = 512
"""Up to this many rows, a step is too short to hide the capture of its graph, so that is done at load."""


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
    states: Tensor
    """[recurrent layers, slots and then snapshots, floats]."""

    @property
    def config(self) -> Dimensions: ...
    def copy_pages(self, pairs: Tensor) -> None: ...
    def plan_attention(self, page_table: Indices, slot: Indices, position: Indices) -> None: ...
    def forward(self, tokens: Tensor, rows: Rows) -> None: ...
    def compute_logits(self, sampled: SampledRows) -> Tensor: ...


class Runner:
    def __init__(self, model: StepModel, capacity: Capacity) -> None:
        self.model, self.kernels, self.capacity = model, model.kernels, capacity
        self.on_gpu = self.kernels.device.type == "cuda"
        self._draws = Draws(self.kernels, capacity.slots, capacity.context, model.config.vocabulary)
        self._mask_lines = MaskLines(self._draws.masks)
        self._replayer = Replayer(self.kernels, capacity.rows, capacity.slots)
        self._slot_settings = np.zeros((capacity.slots, len(Setting)), np.float32)

    def capture_small_steps(self) -> None:
        """Runs an empty step at each of their padded sizes."""
        nothing, table = np.zeros(0, np.int32), np.zeros((0, 0), np.int32)
        with self.kernels.one_upload():
            self.model.plan_attention(table, nothing, nothing)
            self._replayer.load(table, nothing, nothing)
        for size in {self.kernels.padded(count, self.capacity.rows) for count in range(SMALL_STEP + 1)}:
            self._run(size, size)

    def launch(self, step: Step, page_table: NDArray[np.int32]) -> Launch:
        with self.kernels.one_upload():
            for index, draft in step.drafts.items():
                self._refresh(step.requests[index], draft)
            for request in step.requests:
                if request.stale_from is not None:
                    self._refresh(request, ())
            slots = np.array(step.slots, np.int32)
            counts, sampled_counts = np.array(step.row_counts), np.array(step.sampled_counts)
            slot, position = slots.repeat(counts), _ranges(np.array(step.starts), counts)
            sampled = _ranges(counts.cumsum() - sampled_counts, sampled_counts)
            settings = self._slot_settings[slot[sampled]]
            owners = np.arange(len(slots)).repeat(sampled_counts)
            readout = _complete(settings, step.requests, owners, position[sampled])
            readout.upload(self.kernels.device)
            copies, state_copies = (
                to_device(pairs, self.kernels.device) if pairs else None
                for pairs in (step.copies, step.state_copies)
            )
            self.model.plan_attention(page_table, slot, position)
            self._replayer.load(page_table, slot, position, sampled, settings)

        launched, recorded = time.perf_counter(), len(self._replayer.recordings)
        if copies is not None:
            self.model.copy_pages(copies)
        if state_copies is not None:
            self.model.kernels.copy_pages(self.model.states, state_copies)
        self._run(len(slot), len(sampled))
        captured = self.on_gpu and len(self._replayer.recordings) > recorded  # a new size runs call by call
        replayed, attended = self.kernels.replays and not captured, int(position.sum()) + len(position)
        return Launch(step, launched, attended, replayed, readout.fetch(self.model.logits, self._draws))

    def _refresh(self, request: Request, draft: tuple[int, ...]) -> None:
        """Brings a slot's tokens, biases, mask and settings up to date."""
        assert request.slot is not None
        start = len(request.tokens) if request.stale_from is None else request.stale_from
        table, tokens = self._draws.tokens, np.array([*request.tokens[start:], *draft], np.int32)
        upload(tokens, table, request.slot * table.stride(0) + start)
        if request.stale_from is None:
            return
        request.stale_from = None
        sampling, constraint = request.sampling, request.reply.constraint
        if sampling.logit_bias and start == 0:
            biases = self._draws.biases
            upload(np.array(sampling.logit_bias), biases, request.slot * biases.stride(0))
        settings = self._slot_settings[request.slot]
        settings[:] = (
            sampling.temperature,
            sampling.top_p,
            min(sampling.top_k, self.model.config.vocabulary),
            sampling.repetition_penalty if constraint.penalized else 1,
            self._mask_lines.swap(int(settings[Setting.MASK]), constraint),
            bool(constraint.watched) or sampling.logprobs is not None,
            0,  # the random number is each row's own
            sampling.min_p,
            sampling.frequency_penalty * constraint.penalized,
            sampling.presence_penalty * constraint.penalized,
            request.prompt_length,
            len(sampling.logit_bias),
        )

    def _run(self, rows: int, sampled: int) -> None:
        """In two recordings, since one would be needed anew for each pair of sizes."""
        self._replayer.run(self._forward, (rows, 0))
        self._replayer.run(self._sample, (self.capacity.rows, sampled))

    def _forward(self, rows: Rows, _: SampledRows) -> None:
        self.model.forward(self._draws.tokens, rows)

    def _sample(self, rows: Rows, sampled: SampledRows) -> None:
        self._draws.sample(self.model.compute_logits(sampled), rows, sampled)


def _complete(
    settings: NDArray[np.float32], requests: list[Request], owners: NDArray[np.intp], positions: Indices
) -> Readout:
    """Fills in each sampled row's random number, and notes what it must report.

    `owners` are the rows' indices in `requests`.
    """
    readout, at = Readout(len(settings)), np.flatnonzero(settings[:, Setting.NORMALIZE])
    for index, owner, position in zip(at.tolist(), owners[at].tolist(), positions[at].tolist(), strict=True):
        request = requests[owner]
        if watched := request.reply.constraint.watched:
            readout.watched[index] = watched
        if request.sampling.logprobs is not None:
            readout.ranked[index] = request.sampling.logprobs
        if position < request.scored_rows:
            readout.given[index], settings[index, Setting.TEMPERATURE] = request.tokens[position + 1], 0
            if request.stale_from is None:  # the draws overwrite the device's copy
                request.stale_from = position
    at = np.flatnonzero(settings[:, Setting.TEMPERATURE])
    drawing = map(requests.__getitem__, owners[at].tolist())
    settings[at, Setting.UNIFORM] = list(map(Request.uniform, drawing, positions[at].tolist()))
    return readout


def _ranges(starts: NDArray[np.intp], counts: NDArray[np.intp]) -> Indices:
    """range(start, start + count) for each pair, end to end."""
    return (np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)).astype(np.int32)
