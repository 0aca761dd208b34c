"""Fused inference: each stage of a model is recorded once, and replayed as one C++ call or one CUDA graph.

A few examinations at a time are encoded, so that their activations stay in the cache, and each leaves its
cross-attention keys and values in pages. Then the whole batch decodes, and a finished row leaves the step.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marc_engine.errors import ModelError
from marc_engine.llm.replay import Draws, Indices, Replayer
from marc_engine.specialists.calls import Attended, Calls, ImageCalls, Workspace
from marc_engine.specialists.eager import Input, Written, batch_of
from marc_engine.specialists.inputs.echo import MAX_TOKENS
from marc_engine.specialists.inputs.images import SIDE
from marc_engine.specialists.network import Network, Session, rotary
from marc_engine.specialists.shapes import GRID
from marc_engine.specialists.vocabulary import END, START
from marc_kernels.ops import PAGE, Heads, Kernels, Rotary, Rows, SampledRows, Setting
from marc_kernels.transfer import download, upload

ENCODED_ROWS = {"cpu": 256, "cuda": 8192}


def _pages(tokens: Any) -> Any:
    return -(-tokens // PAGE)


def _numbers(*shape: int) -> Indices:
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def _spread(lengths: Sequence[int] | Indices) -> tuple[Indices, Indices]:
    """The slot and the position of each token of sequences with these lengths."""
    slot = np.repeat(_numbers(len(lengths)), lengths)
    return slot, _numbers(len(slot)) - (np.cumsum(lengths) - lengths).astype(np.int32)[slot]


def _attended(space: Workspace, layers: int, slots: int, length: int, rows: int, rotates: bool) -> Attended:
    """Room for `slots` sequences, each with its own run of pages."""
    k, shape = space.kernels, space.shape
    heads = Heads(shape.heads, shape.heads, shape.head_size)
    angles = Rotary(rotary(shape).to(k.device)) if rotates else None
    plan = k.empty_plan(heads, rows, slots, _pages(length))
    return Attended(k.empty_cache(layers, slots * _pages(length), heads), plan, angles)


def _run_session(session: Session, reports: Sequence[Tensor]) -> None:
    """In place, and one report at a time, so that the batch changes nothing."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More would go on spinning beside the kernels' threads.
    try:
        for report in reports:
            real = torch.ones(1, len(report), dtype=torch.bool, device=report.device)
            report.copy_(session(report[None].float(), real)[0])
    finally:
        torch.set_num_threads(threads)


class ImageEncoder:
    """Pictures to tokens, in the order of the encoder's rows."""

    def __init__(self, network: Network, space: Workspace, capacity: int) -> None:
        self.network, self.space, self.capacity = network, space, capacity
        views, device = len(network.image_encoders), space.kernels.device
        self.features = space.buffer("features", views, capacity * GRID**2, space.shape.width)
        order = _numbers(views, capacity, GRID**2).transpose(1, 0, 2).ravel()
        self._order = torch.from_numpy(order.copy()).to(device)
        self._pixels = space.buffer("pixels", views, capacity, SIDE, SIDE, 1, dtype=torch.float32)
        self._sides = np.array([1, *(GRID << shift for shift in range(4))])
        self._counts = torch.zeros(len(self._sides), 4, dtype=torch.int32, device=device)
        self._replayer = Replayer(space.kernels, capacity)
        if space.shape.encoder != "paper":
            network.image_encoders.to(device)

    def encode(self, inputs: Sequence[Input]) -> None:
        if self.space.shape.encoder != "paper":
            batch = batch_of(inputs, self.features.device)
            views = batch.unbind(1) if self.space.shape.views else [batch]
            for cnn, view, features in zip(self.network.image_encoders, views, self.features, strict=True):
                features[: len(inputs) * GRID**2] = cnn(view).flatten(0, 1)
            return
        for view, pixels in zip(np.stack(inputs, axis=1), self._pixels, strict=True):
            upload(view[..., None] / np.float32(255), pixels)
        upload((len(inputs) * self._sides**2).repeat(4), self._counts)
        self._replayer.load(_numbers(len(inputs), 1), *_spread([1] * len(inputs)))  # A row is an examination.
        self._replayer.run(self._convolve)

    def _convolve(self, images: Rows, _: SampledRows) -> None:
        counts, length = dict(zip(self._sides.tolist(), self._counts[:, :1], strict=True)), len(images.slot)
        for cnn, pixels, features in zip(
            self.network.image_encoders, self._pixels, self.features, strict=True
        ):
            cnn(ImageCalls(self.space, self.capacity, counts, features[: length * GRID**2]), pixels[:length])

    def tokens(self, rows: Rows) -> Tensor:
        out = self.space.buffer("joined", len(self._order), self.space.shape.width)[: len(rows.slot)]
        self.space.kernels.gather(self.features.flatten(0, 1), self._order[: len(out)], out, rows.count)
        return out


class Encoder:
    """Examinations to cross-attention keys and values, in the pages of `cross`."""

    def __init__(self, network: Network, space: Workspace, cross: Attended, slots: int) -> None:
        self.network, self.space, self.cross = network, space, cross
        k, visual = space.kernels, space.shape.visual_tokens
        self._length = visual or space.shape.max_length
        self._usual_rows = ENCODED_ROWS[k.device.type]
        if visual:
            segments = min(slots, max(self._usual_rows // visual, 1))
            self._capacity = segments * visual
        else:
            self._capacity = max(self._usual_rows, MAX_TOKENS)
            segments = slots + self._capacity // self._length
        self._images = ImageEncoder(network, space, segments) if visual else None
        self._table = _numbers(segments, _pages(self._length))
        self._tokens = torch.arange(self._length, dtype=torch.int32, device=k.device).repeat(segments, 1)
        self._own = _attended(space, 1, segments, self._length, self._capacity, rotates=not visual)
        self._replayer = Replayer(k, self._capacity)
        if network.session is not None:
            network.session.to(k.device)

    def run(self, inputs: Sequence[Input], lengths: Indices, page_table: Indices) -> None:
        for chunk in self._chunks(lengths):
            self._read(inputs[chunk], lengths[chunk])
            self._replayer.load(page_table[chunk], *_spread(lengths[chunk]))
            self._replayer.run(self._store)

    def _chunks(self, lengths: Indices) -> Iterator[slice]:
        start = 0
        while start < len(lengths):
            count = max(int((lengths[start:].cumsum() <= self._usual_rows).sum()), 1)
            yield slice(start, start := start + count)

    def _read(self, inputs: Sequence[Input], lengths: Indices) -> None:
        segments, size = lengths, self._length
        if self._images:
            self._images.encode(inputs)
        else:
            segments = np.array([min(n - at, size) for n in lengths for at in range(0, n, size)], np.int32)
        slot, position = _spread(segments)
        if not self._images:
            table = np.zeros((len(segments), size), np.int32)
            table[slot, position] = np.concatenate(inputs)
            upload(table, self._tokens)
        self.space.kernels.plan_attention(self._own.plan, self._table, slot, segments[slot] - 1)
        self._replayer.load(self._table, slot, position)
        self._replayer.run(self._encode)
        if self.network.session is not None:
            encoded = self.space.normed(self._capacity)[: len(slot)]
            _run_session(self.network.session, encoded.split(lengths.tolist()))

    def _calls(self, rows: Rows) -> Calls:
        return Calls(self.space, self._capacity, rows, self._tokens, self._own, self.cross)

    def _encode(self, rows: Rows, _: SampledRows) -> None:
        self.network.encoder(self._calls(rows), self._images.tokens(rows) if self._images else None)

    def _store(self, rows: Rows, _: SampledRows) -> None:
        self.network.store_cross_kv(self._calls(rows), self.space.normed(self._capacity)[: len(rows.slot)])


class Fused:
    """Greedy decoding of up to `slots` examinations at once. One thread may use it at a time."""

    def __init__(self, network: Network, kernels: Kernels[Any, Any], slots: int) -> None:
        self.network, self.kernels, self.slots = network.eval(), kernels, slots
        shape, self._space = network.shape, Workspace(network, kernels)
        self._longest = shape.visual_tokens or MAX_TOKENS
        self._own = _attended(self._space, shape.layers, slots, shape.max_length, slots, rotates=True)
        self._cross = _attended(self._space, shape.layers, slots, self._longest, slots, rotates=False)
        self._encoder = Encoder(network, self._space, self._cross, slots)
        self._table = _numbers(slots, _pages(shape.max_length))
        self._step = Replayer(kernels, slots, slots)
        words = network.decoder.table.num_embeddings
        self._draws = Draws(kernels, slots, shape.max_length, words)
        self._draws.tokens.fill_(START)
        self._greedy = np.zeros((slots, len(Setting)), np.float32)
        self._greedy[:, [Setting.TOP_P, Setting.PENALTY, Setting.NORMALIZE]] = 1
        self._logits = self._space.buffer("logits", slots, words, dtype=torch.float32)

    @torch.no_grad()
    def generate(self, inputs: Sequence[Input], limits: Sequence[int] | None = None) -> list[Written]:
        """`limits` may end a row before the model does."""
        k, shape = self.kernels, self.network.shape
        lengths = np.array([shape.visual_tokens or len(each) for each in inputs], np.int32)
        first_pages = (_pages(lengths).cumsum() - _pages(lengths)).astype(np.int32)
        cross_table = first_pages[:, None] + _numbers(_pages(self._longest))
        self._encoder.run(inputs, lengths, cross_table)

        limits = limits or [shape.max_length] * len(inputs)
        tokens: list[list[int]] = [[] for _ in inputs]
        scores: list[list[float]] = [[] for _ in inputs]
        live, slot = list(range(len(inputs))), _numbers(0)
        while live:
            if len(live) != len(slot):
                slot = np.array(live, np.int32)
                k.plan_attention(self._cross.plan, cross_table, slot, lengths[slot] - 1)
            position = np.full_like(slot, len(tokens[live[0]]))
            k.plan_attention(self._own.plan, self._table, slot, position)
            self._step.load(self._table, slot, position, range(len(live)), self._greedy[: len(live)])
            self._step.run(self._decode)
            for row, token, score in zip(live, *self._results(len(live)), strict=True):
                tokens[row].append(token)
                scores[row].append(score)
            live = [row for row in live if tokens[row][-1] != END and len(tokens[row]) < limits[row]]
        return list(map(Written.of, tokens, scores))

    def _decode(self, rows: Rows, sampled: SampledRows) -> None:
        calls = Calls(self._space, self.slots, rows, self._draws.tokens, self._own, self._cross)
        self._draws.sample(self.network.logits(calls), rows, sampled)

    def _results(self, count: int) -> tuple[list[int], list[float]]:
        """Each live row's token, and its log probability."""
        drawn = self._draws.drawn[:count]
        scores = (
            self._logits[torch.arange(count, device=drawn.device), drawn] - self._draws.normalizer[:count]
        )
        arrived = download({"drawn": drawn, "scores": scores}, self.kernels.device)()
        if -1 in arrived["drawn"]:
            raise ModelError(
                "the specialist's outputs are not numbers: its weights are damaged, or overflow this dtype"
            )
        return arrived["drawn"], arrived["scores"]
