"""Three ways to run a step's rows through a transformers module, and the trial that picks one."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from transformers import BatchFeature
from transformers.generation.utils import ALL_CACHE_NAMES

from marc_engine.llm.fallback.caches import KvPool, PagedCache, state_bytes
from marc_engine.llm.images import ImagePrefix, ImagePrompt
from marc_engine.llm.replay import Indices
from marc_kernels.ops import PAGE

PASS_TOKENS = 65_536
"""The most tokens that one pass attends to, padding included, since a layer's are copied side by side."""


@dataclass(frozen=True)
class Segment:
    """One sequence's part of a step: `tokens[start:end]`, of which the last few need logits."""

    slot: int
    tokens: Sequence[int]
    start: int
    end: int
    logits: Tensor
    """[rows that need them, vocabulary], to be filled."""
    images: ImagePrompt | None = None

    @property
    def rows(self) -> int:
        return self.end - self.start

    def part(self, start: int, end: int) -> "Segment":
        first = self.end - len(self.logits)
        return replace(
            self, start=start, end=end, logits=self.logits[max(start - first, 0) : max(end - first, 0)]
        )


class Passes:
    """Any module: each sequence by itself, on the cache that the module makes, as in `generate`."""

    shares_prefixes = False
    usual_slots: int | None = 16
    """More at once would take memory and gain nothing."""

    def __init__(self, module: Any, pages: int) -> None:
        self.module, self.pool = module, KvPool(pages)
        self._accepts = inspect.signature(module.forward).parameters
        self._cache_name = next((name for name in ALL_CACHE_NAMES if name in self._accepts), None)
        self._done: dict[int, int] = {}  # by slot: how many tokens its state has taken in
        self._states: dict[int, Any] = {}
        # Qwen-VL gives an image fewer positions than tokens, which shifts the positions after it.
        self._shifts: WeakKeyDictionary[ImagePrefix, int] = WeakKeyDictionary()

    def run(self, segments: Sequence[Segment], page_table: Indices) -> None:
        for at_once in self._rounds(segments):
            for segment in at_once:
                self._run_alone(segment)

    def release(self, slot: int) -> None:
        """The slot's sequence has ended, or is preempted."""
        self._done.pop(slot, None)
        self._states.pop(slot, None)

    def sizes(self) -> tuple[int, int]:
        """The bytes that a token takes, and those that a sequence takes besides. Call it after a trial."""
        caches = [(getattr(state, "layers", ()), self._done[slot]) for slot, state in self._states.items()]
        layers, length = min(caches, key=lambda each: each[1])
        kept = (getattr(layer, name, None) for layer in layers for name in ("keys", "values"))
        return sum(each.nbytes for each in kept if isinstance(each, Tensor)) // length, 0

    def _rounds(self, segments: Sequence[Segment]) -> Iterator[list[Segment]]:
        """A state is only sure to take a whole prompt and then single tokens, so chunks wait for the last."""
        rounds = defaultdict(list)
        for segment in segments:
            if len(segment.logits):
                done = self._done.get(segment.slot, 0)
                # Images go with their prompt alone, since a reply may hold their placeholder too.
                first_end = done + 1 if done else len(segment.images) if segment.images else segment.end
                for index, span in enumerate(pairwise([done, *range(first_end, segment.end + 1)])):
                    rounds[index].append(segment.part(*span))
                self._done[segment.slot] = segment.end
        yield from rounds.values()

    def _run_alone(self, segment: Segment) -> None:
        state, device = self._states.get(segment.slot), self.module.device
        segment = replace(segment, start=0) if state is None else segment
        positions = torch.arange(segment.start, segment.end, device=device)[None]
        output = self._call([segment], state, position_ids=positions)
        self._states[segment.slot] = next((output[name] for name in ALL_CACHE_NAMES if name in output), None)

    def _call(self, segments: Sequence[Segment], cache: Any, position_ids: Tensor, **inputs: Any) -> Any:
        """One forward pass over segments of one length. One that starts with images comes alone."""
        first, device = segments[0], self.module.device
        ids = torch.tensor([each.tokens[each.start : each.end] for each in segments], device=device)
        shown = first.images.prefix if first.images and not first.start else None
        if shown is None:
            shifts = [[self._shifts[each.images.prefix] if each.images else 0] for each in segments]
            inputs["position_ids"] = position_ids + position_ids.new_tensor(shifts)
        inputs |= {"use_cache": True, "logits_to_keep": max(1, *(len(each.logits) for each in segments))}
        inputs = {name: value for name, value in inputs.items() if name in self._accepts}
        if self._cache_name:
            inputs[self._cache_name] = cache
        if shown:
            inputs |= BatchFeature(shown.inputs).to(device, dtype=self.module.dtype)
            for name, kinds in shown.token_kinds.items():
                inputs[name] = ids.new_tensor([[kinds.get(each, 0) for each in first.tokens[: first.end]]])
        output = self.module(input_ids=ids, **inputs)
        if shown:
            shift = getattr(self.module.base_model, "rope_deltas", None)
            self._shifts[shown] = 0 if shift is None else int(shift)
        for segment, logits in zip(segments, output.logits, strict=True):
            segment.logits.copy_(logits[len(logits) - len(segment.logits) :])
        return output


class PagedPasses(Passes):
    """A module of attention layers: segments of one length share a pass, and prompts share their pages."""

    shares_prefixes, usual_slots = True, None

    def __init__(self, module: Any, pages: int) -> None:
        super().__init__(module, pages)
        self._image_pools: dict[int, KvPool] = {}  # by slot

    def run(self, segments: Sequence[Segment], page_table: Indices) -> None:
        texts = [self._after_images(each, page_table) for each in segments]
        for batch in _batches([each for each in texts if each.rows], page_table):
            self._run_together(batch, self._cache(batch, page_table))

    def release(self, slot: int) -> None:
        super().release(slot)
        self._image_pools.pop(slot, None)

    def _after_images(self, segment: Segment, page_table: Indices) -> Segment:
        """An image prefix is run whole, into a pool of its own, and reaches the pages chunk by chunk."""
        length = len(segment.images.prefix.tokens) if segment.images else 0
        if segment.start >= length:
            return segment
        if (pool := self._image_pools.pop(segment.slot, None)) is None:
            pages = np.arange(-(-length // PAGE), dtype=np.int32)
            pool, whole = KvPool(len(pages)), replace(segment, start=0, end=length, logits=segment.logits[:0])
            self._run_together(
                [whole], PagedCache(self.module.config, pool, pages[None], [0], length, self.module.device)
            )
        end = min(segment.end, length)
        positions = np.arange(segment.start, end, dtype=np.int32)
        self.pool.copy_from(
            pool, positions, page_table[segment.slot, positions // PAGE] * PAGE + positions % PAGE
        )
        if end < length:
            self._image_pools[segment.slot] = pool
        return segment.part(end, segment.end)

    def sizes(self) -> tuple[int, int]:
        return self.pool.token_bytes, max(map(state_bytes, self._states.values()), default=0)

    def _cache(self, batch: Sequence[Segment], page_table: Indices) -> PagedCache:
        pages, starts = page_table[[each.slot for each in batch]], [each.start for each in batch]
        return PagedCache(self.module.config, self.pool, pages, starts, batch[0].rows, self.module.device)

    def _run_together(self, batch: Sequence[Segment], cache: PagedCache) -> None:
        self._call(batch, cache, attention_mask=cache.attention_mask, position_ids=cache.position_ids)


class RecurrentPasses(PagedPasses):
    """A module with recurrent layers decodes in batches too. A state cannot be cut, so none is shared."""

    shares_prefixes = False

    def run(self, segments: Sequence[Segment], page_table: Indices) -> None:
        for at_once in self._rounds(segments):
            prompts = [[each] for each in at_once if not each.start]
            for batch in prompts + _batches([each for each in at_once if each.start], page_table):
                cache = self._cache(batch, page_table)
                if batch[0].start:
                    cache.restore([self._states[each.slot] for each in batch])
                self._run_together(batch, cache)
                self._states |= {each.slot: cache.state_of(index) for index, each in enumerate(batch)}


def _batches(segments: Sequence[Segment], page_table: Indices) -> list[list[Segment]]:
    """Segments of one length, in an order in which no page is read before the pass that writes it."""
    batches: list[list[Segment]] = []
    written: dict[int, int] = {}  # by page: the batch that writes it
    for segment in segments:
        pages = page_table[segment.slot, : -(-segment.end // PAGE)].tolist()
        index = max(written.get(page, 0) for page in pages)
        while index < len(batches) and not _may_join(segment, batches[index]):
            index += 1
        if index == len(batches):
            batches.append([])
        batches[index].append(segment)
        written |= dict.fromkeys(pages[segment.start // PAGE :], index)
    return batches


def _may_join(segment: Segment, batch: list[Segment]) -> bool:
    longest = max(each.end for each in (segment, *batch))
    return segment.rows == batch[0].rows and longest * (len(batch) + 1) <= PASS_TOKENS


@torch.inference_mode()
def tried_passes(module: Any, vocabulary: int) -> Passes:
    """The fastest way that gives the module's own logits on two short sequences, after that trial.

    Modules differ in how they use a cache and in what padding does to their positions, and say neither.
    """
    tokens = np.random.default_rng(0).integers(min(vocabulary, 1000) // 4, min(vocabulary, 1000), (2, 12))
    alone = Passes(module, 2)
    wanted = _trial(alone, tokens.tolist())
    tolerance = 1e-3 if module.dtype == torch.float32 else 0.1
    with suppress(Exception):  # one that cannot take our cache fails in its own way
        is_recurrent = (
            PagedPasses(module, 1)._cache([Segment(0, [], 0, 1, wanted)], _TRIAL_PAGES).recurrent_layers
        )
        passes = (RecurrentPasses if is_recurrent else PagedPasses)(module, 2)
        errors = (_trial(passes, tokens.tolist()) - wanted).norm(dim=1) / wanted.norm(dim=1)
        if errors.max() < tolerance:
            return passes
    return alone


_TRIAL_PAGES = np.array([[0], [1]], np.int32)


def _trial(passes: Passes, tokens: list[list[int]]) -> Tensor:
    """Two prompts of unlike lengths, and then two more tokens of both. Gives the logits, centred."""
    vocabulary = len(passes.module.get_output_embeddings().weight)
    logits = torch.zeros(2, 2, 1, vocabulary, device=passes.module.device)
    for spans, out in zip([[(0, 2), (0, 10)], [(2, 4), (10, 12)]], logits, strict=True):
        passes.run([Segment(slot, tokens[slot], *spans[slot], out[slot]) for slot in range(2)], _TRIAL_PAGES)
    return (logits - logits.mean(-1, keepdim=True)).flatten(0, 2)
