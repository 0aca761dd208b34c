"""Puts a transformers module in the native model's place."""

from typing import Any

import torch
from torch import Tensor

from marc_engine.llm.fallback.loading import Blueprint
from marc_engine.llm.fallback.passes import Passes, Segment
from marc_engine.llm.memory import Capacity
from marc_engine.llm.replay import Indices
from marc_engine.llm.request import Request
from marc_engine.llm.runner import Launch, Runner
from marc_engine.llm.scheduler import Step
from marc_kernels.ops import Kernels, Rows, SampledRows


class ModuleModel:
    """It reads tokens on the host, so its steps are never replayed, overlapped or filled with drafts."""

    def __init__(
        self,
        kernels: Kernels[Any, Any],
        config: Blueprint,
        passes: Passes,
        capacity: Capacity,
        threads: int | None,
    ) -> None:
        self.kernels, self.config, self.passes, self._threads = kernels, config, passes, threads
        self.logits = torch.empty(capacity.slots, config.vocabulary, device=kernels.device)
        self.states = torch.empty(0)  # its passes keep their own
        self._owners: dict[int, tuple[Request, list[Any]]] = {}
        self._segments: list[Segment] = []

    def take(self, step: Step) -> None:
        # A request gets a new list of pages whenever it leaves its slot or is admitted.
        for slot, (request, pages) in list(self._owners.items()):
            if request.pages is not pages:
                del self._owners[slot]
                self.passes.release(slot)
        self._segments, at = [], 0
        for span in step.spans:
            request, end = span.request, span.start + span.rows
            logits = self.logits[at : at + span.sampled_rows]
            assert request.slot is not None
            self._owners[request.slot] = request, request.pages
            self._segments.append(
                Segment(request.slot, request.tokens, span.start, end, logits, request.images)
            )
            at += span.sampled_rows

    @torch.inference_mode()
    def copy_pages(self, pairs: Tensor) -> None:
        for source, target in pairs.tolist():
            self.passes.pool.copy_page(source, target)

    def plan_attention(self, page_table: Indices, slot: Indices, position: Indices) -> None:
        self._page_table = page_table

    @torch.inference_mode()
    def forward(self, tokens: Tensor, rows: Rows) -> None:
        if self._threads and self._threads != torch.get_num_threads():
            torch.set_num_threads(self._threads)
        self.passes.run(self._segments, self._page_table)

    def compute_logits(self, sampled: SampledRows) -> Tensor:
        return self.logits[: len(sampled.row)]


class ModuleRunner(Runner):
    model: ModuleModel

    def launch(self, step: Step, page_table: Indices) -> Launch:
        self.model.take(step)
        return super().launch(step, page_table)
