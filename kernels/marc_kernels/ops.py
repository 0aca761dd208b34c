"""The operations of a transformer step, with one signature for every back end.

A step is a flat list of rows, one token each. Every operation writes into a buffer that it is given,
and reads the number of live rows from a tensor when it runs, so that a recorded step can be replayed
on other data. Rows past that count are padding: their outputs are unspecified, and they never touch
the KV cache or the token table.

Unless a shape comment says otherwise, activations have the back end's `activation_dtype`, indices are
int32, and tensors are contiguous.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marc_kernels.mixture import HostExpert, Mixture, PackedExperts, Routes
from marc_kernels.quantized import FP8, Coding, HostMatrix

PAGE = 32
"""Tokens in a KV page."""

HEAD_SIZES = range(16, 513, 16)
DELTA_HEAD_SIZES = (32, 64, 128)

DELTA_LAG = 8
"""The most tokens whose updates a recurrent state keeps beside its matrices, not yet applied."""

Activation = Literal["silu", "gelu"]
"""GELU is the tanh form."""


@dataclass(frozen=True)
class Rows:
    """The tokens of a step. A sequence's rows are adjacent, at consecutive positions."""

    count: Tensor  # [1]
    slot: Tensor  # [rows], the sequence's line in the token and page tables
    position: Tensor  # [rows]
    kv_index: Tensor  # [rows], the token's place in the KV pool: page * PAGE + position % PAGE, all distinct


class Setting(IntEnum):
    """The columns of `SampledRows.settings`."""

    TEMPERATURE = 0  # 0 takes the largest logit, the lowest id among equals
    TOP_P = 1
    TOP_K = 2  # 0 keeps every token
    PENALTY = 3  # the repetition penalty
    MASK = 4  # not 0: only the tokens in this line of the masks can be drawn
    NORMALIZE = 5  # not 0: report the log-sum-exp of the raw logits
    UNIFORM = 6  # the request's random draw for this position, in [0, 1)
    MIN_P = 7  # drops the tokens whose probability is under this share of the likeliest one's
    FREQUENCY = 8  # taken from a token's score for each time that the reply holds it
    PRESENCE = 9  # taken once, if the reply holds it
    REPLY_START = 10  # the position of the reply's first token
    BIASES = 11  # how many of the slot's biases are added to the logits


@dataclass(frozen=True)
class SampledRows:
    """The rows of a step that sample a token."""

    count: Tensor  # [1]
    row: Tensor  # [sampled rows], an index into `Rows`
    settings: Tensor  # [sampled rows, len(Setting)], float32


@dataclass(frozen=True)
class Heads:
    query: int
    kv: int
    size: int


@dataclass(frozen=True)
class HeadNorm:
    """The float32 scales of RMS norms before RoPE.

    A scale as long as a head norms each head by itself. One as long as all the heads norms them together.
    """

    query: Tensor
    key: Tensor
    eps: float
    value: Tensor | None = None


@dataclass(frozen=True)
class Rotary:
    """RoPE on the first `rotated` elements of a head. Element i pairs with i + rotated / 2."""

    table: Tensor  # [positions, rotated], float32: cosines, then sines
    query_gain: Tensor | None = None  # [positions], float32: a factor on the whole query


@dataclass(frozen=True)
class DeltaHeads:
    """Of the gated delta rule. Each key head has a query, and serves adjacent value heads."""

    key: int
    value: int
    size: int
    taps: int
    """The tokens that the convolution spans."""

    @property
    def channels(self) -> int:
        """What is convolved: queries, keys and values."""
        return (2 * self.key + self.value) * self.size

    @property
    def state_size(self) -> int:
        """The floats of a sequence's state in one layer: matrices, recent inputs and recent updates."""
        update = (self.key + self.value) * self.size + self.value
        return -(-(self.value * self.size**2 + self.taps * self.channels + DELTA_LAG * update + 1) // 64) * 64


@dataclass(frozen=True)
class DeltaWeights:
    """All float32."""

    heads: DeltaHeads
    convolution: Tensor  # [taps, channels], the oldest token first
    rate: Tensor  # [value heads]
    time_bias: Tensor  # [value heads]
    norm: Tensor  # [head size]
    eps: float


@dataclass(frozen=True)
class Join:
    """How a branch's result joins the residual stream."""

    norm: Tensor | None = None  # [width], float32: the scale of an RMS norm of the result
    residual_gain: float = 1.0
    delta_gain: float = 1.0


PLAIN_SUM = Join()


class Kernels[Weight, Plan](ABC):
    """A back end. `dtype` is the precision of its matmuls and of its KV cache."""

    name: str
    device: torch.device
    dtype: torch.dtype
    activation_dtype: torch.dtype
    replays: bool
    """Whether `record` gives a real replay, or just the step."""
    fp8_cache: bool = False
    quantize: Coding | None = None
    """The coding that packing gives to a float matrix. A `Quantized` one keeps its own."""
    spared_bytes: int = 0
    """What packing has saved so far of the weights' size, with nothing lost."""

    def empty_cache(self, layers: int, pages: int, heads: Heads) -> Tensor:
        """Zeroed KV pages, [layers, pages, kv heads, 2, PAGE * head size].

        The order within the last axis is the back end's own. Entries that a row cannot see hold stale,
        finite values.
        """
        shape = (layers, pages, heads.kv, 2, PAGE * heads.size)
        return torch.zeros(shape, dtype=self.cache_dtype, device=self.device)

    def empty_states(self, layers: int, count: int, size: int) -> Tensor:
        """Zeroed recurrent states, [layers, count, size]. `copy_pages` copies them as it does pages."""
        return torch.zeros(layers, count, size, dtype=torch.float32, device=self.device)

    @abstractmethod
    def copy_pages(self, cache: Tensor, pairs: Tensor) -> None:
        """Copies pages in every layer of a whole cache. This is never recorded.

        pairs: [copies, 2], each a source and a target. They take effect in order.
        """

    def one_upload(self) -> AbstractContextManager[None]:
        """The `upload`s within it may reach the device together at its end. They must not overlap."""
        return nullcontext()

    @property
    def cache_dtype(self) -> torch.dtype:
        return FP8 if self.fp8_cache else self.dtype

    def weight_bits(self, coding: Coding) -> float:
        """What a packed weight of this coding takes, with its share of the scales."""
        return torch.finfo(self.dtype).bits

    @abstractmethod
    def pack(self, weight: HostMatrix, bias: Tensor | None = None) -> Weight:
        """Copies a host matrix [outputs, inputs], quantized or of any float type, for `linear`."""

    @property
    def vocabulary_coding(self) -> Coding | None:
        """`quantize` for the embedding and the head, where 4 bits, or FP8's 3, would cost the most."""
        return "int8" if self.quantize in ("int4", "int8") else None

    def pack_vocabulary(self, weight: HostMatrix) -> Weight:
        """`pack` for the embedding and the head, for `embed` and `linear`."""
        return self.pack(weight)

    @property
    def sensitive_coding(self) -> Coding | None:
        """`quantize` for the few matrices of the layers whose errors cost the most."""
        return "int8" if self.quantize == "int4" else self.quantize

    @abstractmethod
    def pack_sensitive(self, weight: HostMatrix, bias: Tensor | None = None) -> Weight:
        """`pack` for those matrices."""

    @abstractmethod
    def pack_gated(self, gate: HostMatrix, up: HostMatrix) -> Weight:
        """Copies two host matrices [outputs, inputs] for `gated_linear`. They are `quantized.alike`."""

    def pack_router(self, weight: Tensor, bias: Tensor | None = None) -> Weight:
        """`pack`, but never quantized: a small change in the scores can choose another expert."""
        return self.pack(weight, bias)

    @abstractmethod
    def pack_experts(
        self, mixture: Mixture, experts: Iterable[HostExpert], gains: Tensor | None = None
    ) -> PackedExperts:
        """Copies a layer's experts for `experts`. `gains` has a factor for each one's results."""

    def operand(self, buffer: Tensor, weight: Weight) -> Tensor:
        """A view of activations in the form that `weight` multiplies fastest, for `add_norm` to write to."""
        return buffer

    def to_operand(self, x: Tensor, weight: Weight, count: Tensor) -> Tensor:
        """Brings `x` into that form, in place. Only a matmul with `weight` may read it afterwards."""
        return x

    @abstractmethod
    def embed(self, tokens: Tensor, rows: Rows, weight: Weight, out: Tensor) -> None:
        """out[r] = weight[tokens[slot[r], position[r]]]. `out` is float32."""

    @abstractmethod
    def add_norm(
        self,
        delta: Tensor | None,
        residual: Tensor,
        scale: Tensor | None,
        eps: float,
        out: Tensor,
        count: Tensor,
        join: Join = PLAIN_SUM,
    ) -> None:
        """residual = residual_gain * residual + delta_gain * delta, then out = RMSNorm(residual) * scale.

        With no `scale`, out = residual. `residual` and `scale` are float32.
        """

    @abstractmethod
    def linear(self, x: Tensor, weight: Weight, out: Tensor, count: Tensor) -> None:
        """out = x @ weight.T + bias. `out` is an activation, or float32 for logits."""

    @abstractmethod
    def gated_linear(
        self, x: Tensor, weight: Weight, out: Tensor, count: Tensor, activation: Activation = "silu"
    ) -> None:
        """out = activation(x @ gate.T) * (x @ up.T)."""

    @abstractmethod
    def experts(
        self,
        x: Tensor,
        scores: Tensor,
        weights: PackedExperts,
        routes: Routes,
        out: Tensor,
        count: Tensor,
        shared: Tensor | None = None,
    ) -> None:
        """Each row goes through its best experts, and their results are summed by the softmax of the scores.

        Among equal scores the lowest number is best. Each expert's weights are read once for all its rows.
        scores: [rows, at least the experts], float32. `shared` is the result of an expert that every row
        goes through. It is added too, times the logistic function of the score after the last expert's.
        """

    @abstractmethod
    def soft_cap(self, x: Tensor, cap: float, count: Tensor) -> None:
        """x = cap * tanh(x / cap), in place. `x` is float32."""

    def rectified_linear(self, x: Tensor, weight: Weight, out: Tensor, count: Tensor) -> None:
        """out = relu(x @ weight.T + bias)."""
        self.linear(x, weight, out, count)
        out.relu_()

    def patches(self, images: Tensor, kernel: int, stride: int, out: Tensor, count: Tensor) -> None:
        """Makes a convolution a `linear`: each row of `out` is what one output sees, as [y, x, channel].

        images: [images, side, side, channels], float32 or activations, of which `count` are live. They are
        padded with kernel // 2 zeros, and `kernel` is odd. out: [images * ceil(side / stride) ** 2, ...].
        """
        padded = torch.nn.functional.pad(images, (0, 0, *[kernel // 2] * 4))
        windows = padded.unfold(1, kernel, stride).unfold(2, kernel, stride).permute(0, 1, 2, 4, 5, 3)
        out.view(windows.shape).copy_(windows)

    @abstractmethod
    def rope_store(
        self,
        qkv: Tensor,
        rotary: Rotary | None,
        norm: HeadNorm | None,
        rows: Rows,
        query: Tensor,
        cache: Tensor,
    ) -> None:
        """Rotates queries into `query`, and writes rotated keys and values to each row's `kv_index`.

        qkv: [rows, (query heads + 2 * kv heads) * head size]. query: [rows, query heads, head size].
        cache: one layer of `empty_cache`. With no `rotary`, nothing is rotated.
        """

    @abstractmethod
    def store_kv(self, kv: Tensor, rows: Rows, cache: Tensor) -> None:
        """Writes keys and values, [rows, 2 * kv heads * head size], unchanged to each row's `kv_index`."""

    @abstractmethod
    def empty_plan(
        self, heads: Heads, max_rows: int, slots: int, max_pages: int, window: int | None = None
    ) -> Plan:
        """Room for attention's work list, for sequences of up to `max_pages` pages.

        With a `window`, a row sees only that many tokens, its own among them, and earlier pages are not read.
        """

    @abstractmethod
    def plan_attention(
        self, plan: Plan, page_table: NDArray[np.int32], slot: NDArray[np.int32], position: NDArray[np.int32]
    ) -> None:
        """Fills `plan` for the next step's live rows, so that a shared page is read once for all its rows.

        A sequence's positions never fall. In an encoder, all its rows have the last one, and see it whole.
        The arguments are host arrays that the caller may change once this returns. page_table is
        [slots, max_pages], stale past a sequence's end. Sequences that share a page share all the pages
        before it. This is called for every step, outside any recording, and never waits for the device.
        """

    @abstractmethod
    def attention(
        self,
        query: Tensor,
        cache: Tensor,
        plan: Plan,
        out: Tensor,
        scale: float | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        """Each row attends to its sequence up to its own position, with float32 scores.

        `scale` multiplies the scores, and is 1 / sqrt(head size) by default.
        out: [rows, query heads * head size]. sinks: [query heads], float32: one more score in each head's
        softmax, which is not scaled and has no value.
        """

    @abstractmethod
    def sigmoid_gate(self, x: Tensor, gate: Tensor, count: Tensor) -> None:
        """x *= sigmoid(gate), in place."""

    @abstractmethod
    def delta_rule(
        self,
        x: Tensor,
        gates: Tensor,
        weights: DeltaWeights,
        rows: Rows,
        states: Tensor,
        scratch: Tensor,
        out: Tensor,
    ) -> None:
        """The gated delta rule, with the short convolution before it and the gated norm after it.

        q, k and v are SiLU of a causal convolution of their channels. k is scaled to length 1, and q to
        1 / sqrt(head size). Each value head has a matrix S, and for each token:

            S *= exp(-rate * softplus(a + time_bias))
            S += outer(k, sigmoid(b) * (v - k @ S))
            out = RMSNorm(q @ S) * norm * SiLU(z)

        A sequence's state is states[slot], which position 0 starts afresh. Later rows must go on where the
        state's last step ended, or one token before that: the last token can be taken back.

        x: [rows, channels + value heads * size], as q, k, v, z. gates: [rows, 2 * value heads], as b, a.
        states: [states, state_size], float32, in the back end's own order. scratch: [rows, channels].
        """

    @abstractmethod
    def gather(self, x: Tensor, index: Tensor, out: Tensor, count: Tensor) -> None:
        """out[r] = x[index[r]]."""

    @abstractmethod
    def sample(
        self,
        logits: Tensor,
        rows: Rows,
        sampled: SampledRows,
        masks: Tensor,
        biases: Tensor,
        tokens: Tensor,
        drawn: Tensor,
        normalizer: Tensor,
    ) -> None:
        """Draws a token for each sampled row into drawn[p] and into tokens[slot, position + 1].

        The order is biases, repetition penalty, frequency and presence penalties, mask, temperature, min-p,
        top-k, top-p. The repetition penalty falls once on each distinct token of
        tokens[slot, : position + 1], and the reply is the end of those. Top-k and top-p
        keep every token that ties with the last one kept. The draw is the first token, in order of id,
        at which the kept tokens' cumulative probability exceeds the row's uniform number. Where the
        logits hold a NaN or no finite allowed value, drawn[p] is -1 and the table gets 0. A slot may have
        several sampled rows, and all read its tokens as they were before the call.

        logits: [sampled rows, vocabulary], float32, left unchanged. normalizer: [sampled rows], float32.
        masks: [lines, ceil(vocabulary / 32)]; bit t % 32 of word t // 32 allows token t. Line 0 is not read.
        biases: [slots, any, 2], float32: distinct tokens, each with what is added to its logit.
        """

    @abstractmethod
    def padded(self, count: int, capacity: int) -> int:
        """The buffer length, from `count` to `capacity`, of the recording that serves `count` rows."""

    @abstractmethod
    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """Returns a quick replay of the operations that `step` calls, and `step` calls nothing else.

        Each call runs the operations once, and recording runs none, since they may advance a state.
        """
