"""Builds the inputs of a step, with padding after the live rows, for any back end."""

import numpy as np
import torch

from marc_kernels import reference
from marc_kernels.ops import PAGE, Rotary, Rows, SampledRows, Setting

PADDING = 3


def ints(kernels, values):
    return torch.tensor(values, dtype=torch.int32, device=kernels.device)


def padded(kernels, x, dtype=None):
    x = torch.cat([x, torch.ones(PADDING, *x.shape[1:], dtype=x.dtype)])
    return x.to(kernels.device, dtype or kernels.activation_dtype)


def poisoned(kernels, rows, *shape, dtype=None):
    return padded(kernels, torch.full((rows, *shape), torch.nan), dtype)


def rounded(kernels, *shape):
    """Random values that the back end's precision holds exactly."""
    return torch.randn(*shape).to(kernels.dtype).float()


def make_rows(kernels, slot, position, kv_index):
    columns = (ints(kernels, [*values, *[0] * PADDING]) for values in (slot, position, kv_index))
    return Rows(ints(kernels, [len(slot)]), *columns)


def make_sampled(kernels, rows, settings):
    """The settings that a row leaves out are 0."""
    settings = [[*each, *[0] * (len(Setting) - len(each))] for each in settings]
    settings = padded(kernels, torch.tensor(settings, dtype=torch.float32), torch.float32)
    return SampledRows(ints(kernels, [len(rows)]), ints(kernels, [*rows, *[0] * PADDING]), settings)


class Forest:
    """Sequences in a paged cache. Each is (parent, pages shared with it, length), parents first."""

    def __init__(
        self, kernels, heads, sequences, norm=None, spread=1.0, window=None, scale=None, rotated=None
    ):
        self.window, self.scale, self.query_gain, self.sinks = window, scale, None, None
        self.kernels, self.heads, self.norm = kernels, heads, norm
        width = (heads.query + 2 * heads.kv) * heads.size
        longest = max(length for _, _, length in sequences)
        free = np.random.default_rng(0).permutation(sum(n // PAGE + 1 for _, _, n in sequences)).tolist()
        self.cache = kernels.empty_cache(1, len(free), heads)[0]
        self.cache.copy_(torch.randn(self.cache.shape))  # stale values
        self.table = np.zeros((len(sequences), longest // PAGE + 2), np.int32)
        angles = torch.arange(longest)[:, None] * torch.rand((rotated or heads.size) // 2)
        self.rotary = torch.cat([angles.cos(), angles.sin()], dim=1)
        self.qkv = []
        for slot, (parent, shared, length) in enumerate(sequences):
            self.qkv.append(rounded(kernels, length, width) * spread)
            self.table[slot, :shared] = self.table[parent, :shared]
            self.qkv[slot][: shared * PAGE] = self.qkv[parent][: shared * PAGE]
            for page in range(shared, -(-length // PAGE)):
                self.table[slot, page] = free.pop()
        self.plan = kernels.empty_plan(heads, sum(map(len, self.qkv)) + PADDING, *self.table.shape, window)

    def step(self, spans):
        """Stores and attends with the rows of each (slot, start, end). Returns queries and outputs."""
        kernels, heads = self.kernels, self.heads
        slot = np.array([slot for slot, start, end in spans for _ in range(start, end)], np.int32)
        position = np.array([p for _, start, end in spans for p in range(start, end)], np.int32)
        kv_index = self.table[slot, position // PAGE] * PAGE + position % PAGE
        rows = make_rows(kernels, slot.tolist(), position.tolist(), kv_index.tolist())
        qkv = padded(kernels, torch.cat([self.qkv[slot][start:end] for slot, start, end in spans]))
        query = poisoned(kernels, len(slot), heads.query, heads.size)
        out = poisoned(kernels, len(slot), heads.query * heads.size)
        kernels.plan_attention(self.plan, self.table, slot, position)
        gain = None if self.query_gain is None else self.query_gain.to(kernels.device)
        kernels.rope_store(
            qkv, Rotary(self.rotary.to(kernels.device), gain), self.norm, rows, query, self.cache
        )
        sinks = None if self.sinks is None else self.sinks.to(kernels.device)
        kernels.attention(query, self.cache, self.plan, out, self.scale, sinks)
        return query[: len(slot)].cpu(), out[: len(slot)].cpu()

    def expected(self, spans):
        rotary, queries, outputs = Rotary(self.rotary, self.query_gain), [], []
        for slot, start, end in spans:
            query, key, value = reference.query_key_value(
                self.qkv[slot][:end], self.heads, rotary, self.norm, torch.arange(end)
            )
            queries.append(query[start:])
            outputs.append(
                reference.attention(query, key, value, self.scale, self.window, self.sinks)[start:]
            )
        return torch.cat(queries), torch.cat(outputs)
