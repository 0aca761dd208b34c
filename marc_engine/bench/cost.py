"""The least that a trace can cost: its arithmetic and its memory traffic, at the machine's best rates."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from marc_engine.bench.machine import Rates
from marc_engine.bench.workload import TraceCall

if TYPE_CHECKING:
    from marc_engine.llm.config import ModelConfig
    from marc_engine.llm.engine import Engine


def matmul_shapes(config: "ModelConfig") -> dict[str, tuple[int, int]]:
    """The (outputs, inputs) of the first layer's matrices, and of the output head."""
    return config.layers[0].matrices(config.width) | {"head": (config.vocabulary, config.width)}


@dataclass(frozen=True)
class Prices:
    """What one of each unit of `Work` costs on a model."""

    row_flops: int
    sampled_row_flops: int
    attended_flops: int
    step_bytes: int
    """The weights that one row goes through."""
    kv_bytes: int
    windows: tuple[tuple[int, int, int], ...] = ()
    """Each windowed layer's window, and its parts of `attended_flops` and `kv_bytes`."""
    experts: tuple[tuple[int, float], ...] = ()
    """For each layer that has experts: the bytes of them all, and the share of them that a row chooses."""
    state_bytes: int = 0
    """A sequence's recurrent matrices. Each token that it draws must read them, but need not write them."""

    @classmethod
    def of(cls, engine: "Engine") -> "Prices":
        config, info = engine.config, engine.info
        head = config.vocabulary * config.width
        body = sum(
            math.prod(shape) for layer in config.layers for shape in layer.matrices(config.width).values()
        )
        # Only rows that sample go through the last feed-forward part.
        last = sum(map(math.prod, config.layers[-1].feed_forward.matrices(config.width).values()))
        attention = list(config.attention_layers.values())
        flops = [4 * each.heads.query * each.heads.size for each in attention]
        keys = [each.heads.kv * each.heads.size for each in attention]
        kv_bytes = info.kv_bytes // info.kv_tokens
        mixtures = [each.mixture for each in config.expert_layers.values()]
        weight_bytes = info.weight_bytes / config.parameters
        cells = sum(heads.value * heads.size**2 for heads in config.recurrent_layers.values())
        return cls(
            row_flops=2 * (body - last) + 6 * cells,  # two reads and an update, of two operations each
            state_bytes=4 * cells,
            sampled_row_flops=2 * (last + head),
            attended_flops=sum(flops),
            step_bytes=round((body + head) * weight_bytes),
            kv_bytes=kv_bytes,
            windows=tuple(
                (each.window, flops[index], kv_bytes * keys[index] // sum(keys))
                for index, each in enumerate(attention)
                if each.window
            ),
            experts=tuple(
                (
                    round(3 * config.width * each.width * each.experts * weight_bytes),
                    each.chosen / each.experts,
                )
                for each in mixtures
            ),
        )

    def up_to(self, longest: int) -> "Prices":
        """For contexts of up to `longest` tokens. A windowed layer sees at least window / longest of one."""
        unseen = [(max(longest - window, 0), flops, read) for window, flops, read in self.windows]
        return replace(
            self,
            attended_flops=self.attended_flops - sum(count * flops for count, flops, _ in unseen) // longest,
            kv_bytes=self.kv_bytes - sum(count * read for count, _, read in unseen) // longest,
            windows=(),
        )

    def flops(self, rows: int, sampled_rows: int, attended_tokens: int) -> int:
        return (
            rows * self.row_flops
            + sampled_rows * self.sampled_row_flops
            + attended_tokens * self.attended_flops
        )

    def weights_read(self, rows: float) -> int:
        """In a step of this many rows, if they choose their experts evenly and each by itself."""
        more = (size * (1 - share - (1 - share) ** max(rows, 1)) for size, share in self.experts)
        return self.step_bytes + round(sum(more))

    def bytes(self, steps: int, sampled_rows: int, kv_reads: int) -> int:
        weights = steps * self.weights_read(sampled_rows / max(steps, 1))
        return weights + kv_reads * self.kv_bytes + sampled_rows * self.state_bytes


@dataclass(frozen=True)
class Work:
    """What an engine with perfect sharing and a batch of any size would do."""

    rows: int
    """Distinct prompt tokens, and sampled tokens that are fed back."""
    sampled_rows: int
    attended_tokens: int
    steps: int
    """The longest chain of tokens that wait for each other. Each step reads the weights anew."""
    kv_reads: int
    """Cached tokens that decoding reads, with a shared token read once a step."""

    @classmethod
    def of(cls, calls: Sequence[TraceCall]) -> "Work":
        rows = attended = reads = 0
        for start, end, under in prompt_nodes(calls):
            rows += end - start
            attended += sum(range(start + 1, end + 1))
            reads += (end - start) * _longest_chain(calls, under, less=1)
        for call in calls:
            fed = call.max_tokens - 1
            rows += fed
            attended += fed * len(call.prompt) + sum(range(fed + 1))
            reads += sum(range(fed))
        sampled_rows = sum(call.max_tokens for call in calls)
        return cls(rows, sampled_rows, attended, _longest_chain(calls, range(len(calls)), less=0), reads)


def prompt_nodes(calls: Sequence[TraceCall]) -> Iterator[tuple[int, int, list[int]]]:
    """Each node of the prompts' tree: its start and end positions, and the calls under it."""
    stack = [(0, list(range(len(calls))))]
    while stack:
        start, indices = stack.pop()
        branches = defaultdict(list)
        for index in indices:
            if len(calls[index].prompt) > start:
                branches[calls[index].prompt[start]].append(index)
        for under in branches.values():
            prompts = [calls[index].prompt for index in under]
            first, last = min(prompts), max(prompts)  # In sorted order, all share what these two do.
            end = next((at for at in range(start, len(first)) if first[at] != last[at]), len(first))
            yield start, end, under
            stack.append((end, under))


def _longest_chain(calls: Sequence[TraceCall], among: Sequence[int], less: int) -> int:
    """Output tokens, `less` for each call, on the longest line of parents. A parent precedes its children."""
    lengths: dict[int | None, int] = {}
    for index in among:
        lengths[index] = lengths.get(calls[index].parent, 0) + calls[index].max_tokens - less
    return max(lengths.values())


@dataclass(frozen=True)
class Limit:
    """Arithmetic and traffic can overlap, so the limit is the longer of their two times."""

    work: Work
    prices: Prices
    rates: Rates

    @property
    def flops(self) -> int:
        return self.prices.flops(self.work.rows, self.work.sampled_rows, self.work.attended_tokens)

    @property
    def bytes(self) -> int:
        return self.prices.bytes(self.work.steps, self.work.sampled_rows, self.work.kv_reads)

    @property
    def seconds(self) -> float:
        return max(self.flops / self.rates.flops, self.bytes / self.rates.bytes)

    def __str__(self) -> str:
        arithmetic = f"{self.flops / 1e12:.3g} TFLOP ÷ {self.rates.flops / 1e9:,.0f} GFLOP/s"
        traffic = f"{self.bytes / 1e9:,.1f} GB ÷ {self.rates.bytes / 1e9:,.1f} GB/s"
        return f"{f'max({arithmetic}, {traffic})' if self.bytes else arithmetic} = {self.seconds:.2f} s"
