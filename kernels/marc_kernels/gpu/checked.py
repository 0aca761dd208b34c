"""The GPU's kernels, with each result compared with the plain reference as it is computed.

The reference is given the very inputs that the kernel had, so errors do not add up from layer to layer,
and a mismatch belongs to one operation. This looks for wrong results, not for a lost bit or two.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marc_kernels import reference
from marc_kernels.gpu import fp8
from marc_kernels.gpu.attention import stored_kv
from marc_kernels.gpu.backend import AttentionPlan, Matrix
from marc_kernels.gpu.experts import unstack_expert
from marc_kernels.mixture import PackedExperts, Routes
from marc_kernels.ops import (
    PAGE,
    PLAIN_SUM,
    Activation,
    DeltaWeights,
    HeadNorm,
    Heads,
    Join,
    Rotary,
    Rows,
    SampledRows,
    Setting,
)
from marc_kernels.quantized import FP8

TOLERANCE = 2**-5
"""The share of its size by which a value may be off: eight times the worst rounding to bfloat16."""
SLICE = 1 << 23
"""The most weights that are held in float32 at once."""

Multiply = Callable[[Callable[[Tensor], Tensor], Tensor, Tensor], None]
"""Runs a matmul, given a function that picks its rows out of an input, and `out` and `count`."""


class MismatchError(Exception):
    """An operation's result is further from the reference than rounding explains."""


class CheckedKernels:
    """Stands in for `kernels`, and records nothing. Whatever has no method here is passed on unchecked.

    Matmuls pick their tiles by the count of rows, so each kind also runs once with each of `row_counts`.
    """

    replays = False

    def __init__(self, kernels: Any, row_counts: Sequence[int] = ()) -> None:
        self._kernels, self._row_counts = kernels, row_counts
        self._kinds: set[object] = set()
        self._first_experts: dict[object, PackedExperts] = {}
        self._first_states: Tensor | None = None
        self._recurrent_inputs: dict[int, Tensor] = {}  # of the tokens in each of those states

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def record[Step](self, step: Step) -> Step:
        return step

    def copy_pages(self, cache: Tensor, pairs: Tensor) -> None:
        if cache.ndim == 3:  # states, which are large; `delta_rule` notices a bad copy
            for source, target in pairs.tolist():
                self._recurrent_inputs[target] = self._recurrent_inputs[source]
            return self._kernels.copy_pages(cache, pairs)
        expected = {page: cache[:, page].to(torch.float32, copy=True) for page in pairs.unique().tolist()}
        for source, target in pairs.tolist():
            expected[target] = expected[source]
        self._kernels.copy_pages(cache, pairs)
        for page, values in expected.items():
            _compare("copy_pages", cache[:, page], values)

    def embed(self, tokens: Tensor, rows: Rows, weight: Matrix, out: Tensor) -> None:
        self._kernels.embed(tokens, rows, weight, out)
        live = int(rows.count)
        ids = tokens[rows.slot[:live], rows.position[:live]].tolist()
        _compare("embed", out, torch.cat([weight.dequantized(token, token + 1) for token in ids]))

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
        live = int(count)
        total = residual[:live].double() * join.residual_gain
        if delta is not None:
            added = delta[:live] if join.norm is None else reference.rms_norm(delta[:live], join.norm, eps)
            total += added.double() * join.delta_gain
        self._kernels.add_norm(delta, residual, scale, eps, out, count, join)
        _compare("add_norm", residual, total)
        _compare_operand("add_norm", out, total if scale is None else reference.rms_norm(total, scale, eps))

    def to_operand(self, x: Tensor, weight: Matrix, count: Tensor) -> Tensor:
        expected = x[: int(count)].clone()
        operand = self._kernels.to_operand(x, weight, count)
        _compare_operand("to_operand", operand, expected)
        return operand

    def linear(self, x: Tensor, weight: Matrix, out: Tensor, count: Tensor) -> None:
        def multiply(rows_of: Callable[[Tensor], Tensor], out: Tensor, count: Tensor) -> None:
            self._kernels.linear(rows_of(x), weight, out, count)

        expected = _matmul(x[: int(count)], weight, out.shape[1])
        self._compare_matmul("linear", _kind(weight), multiply, out, count, *expected)

    def gated_linear(
        self, x: Tensor, weight: Matrix, out: Tensor, count: Tensor, activation: Activation = "silu"
    ) -> None:
        def multiply(rows_of: Callable[[Tensor], Tensor], out: Tensor, count: Tensor) -> None:
            self._kernels.gated_linear(rows_of(x), weight, out, count, activation)

        sums, terms = _matmul(x[: int(count)], weight, 2 * out.shape[1])
        (gate, up), (gate_size, up_size) = sums.chunk(2, dim=1), (sums.abs() + terms).chunk(2, dim=1)
        product = reference.activate(gate, activation) * up
        self._compare_matmul(
            "gated_linear", _kind(weight), multiply, out, count, product, gate_size * up_size
        )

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
        """Only the first layer of a kind is compared, since the reference takes one expert at a time."""

        def multiply(rows_of: Callable[[Tensor], Tensor], out: Tensor, count: Tensor) -> None:
            rest = out, count, None if shared is None else rows_of(shared)
            self._kernels.experts(rows_of(x), rows_of(scores), weights, routes, *rest)

        kind, live = (_kind(weights.gate_up), _kind(weights.down)), int(count)
        if self._first_experts.setdefault(kind, weights) is not weights:
            return self._kernels.experts(x, scores, weights, routes, out, count, shared)
        weights_of = partial(unstack_expert, weights, x.shape[1])
        mix = partial(reference.experts, x[:live], scores[:live], weights.mixture, weights_of, weights.gains)
        expected, terms = mix(None if shared is None else shared[:live]), mix(expert=_expert_sizes).abs()
        self._compare_matmul("experts", kind, multiply, out, count, expected, terms)

    def _compare_matmul(
        self,
        operation: str,
        kind: object,
        multiply: Multiply,
        out: Tensor,
        count: Tensor,
        expected: Tensor,
        terms: Tensor,
    ) -> None:
        multiply(lambda x: x, out, count)
        _compare(operation, out, expected, terms)
        if (kind, out.dtype) in self._kinds or not len(expected):
            return
        self._kinds.add((kind, out.dtype))
        for rows in (rows for rows in self._row_counts if rows * out.shape[1] <= 8 * SLICE):
            index = torch.arange(rows, device=out.device) % len(expected)
            repeated = out.new_full((rows, out.shape[1]), torch.nan)
            multiply(partial(_rows_at, index), repeated, torch.full_like(count, rows))
            for got, some in zip(repeated.split(256), index.split(256), strict=True):
                _compare(f"{operation} of {rows:,} rows", got, expected[some], terms[some])

    def soft_cap(self, x: Tensor, cap: float, count: Tensor) -> None:
        expected = cap * (x[: int(count)] / cap).tanh()
        self._kernels.soft_cap(x, cap, count)
        _compare("soft_cap", x, expected)

    def rope_store(
        self,
        qkv: Tensor,
        rotary: Rotary | None,
        norm: HeadNorm | None,
        rows: Rows,
        query: Tensor,
        cache: Tensor,
    ) -> None:
        self._kernels.rope_store(qkv, rotary, norm, rows, query, cache)
        live, heads = int(rows.count), Heads(query.shape[1], cache.shape[1], query.shape[2])
        expected = reference.query_key_value(qkv[:live], heads, rotary, norm, rows.position[:live])
        for got, each in zip((query, *stored_kv(cache, rows.kv_index[:live])), expected, strict=True):
            _compare("rope_store", got, each)

    def plan_attention(
        self,
        plan: AttentionPlan,
        page_table: NDArray[np.int32],
        slot: NDArray[np.int32],
        position: NDArray[np.int32],
    ) -> None:
        self._kernels.plan_attention(plan, page_table, slot, position)
        self._sequences = []  # each one's rows, and the places in the pool of all its tokens
        for each in np.unique(slot):
            rows = np.flatnonzero(slot == each)
            token = np.arange(position[rows[-1]] + 1)
            places = torch.from_numpy(page_table[each, token // PAGE] * PAGE + token % PAGE)
            self._sequences.append((slice(rows[0], rows[-1] + 1), places))

    def attention(
        self,
        query: Tensor,
        cache: Tensor,
        plan: AttentionPlan,
        out: Tensor,
        scale: float | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        self._kernels.attention(query, cache, plan, out, scale, sinks)
        window = plan.paged.planner.window
        for rows, places in self._sequences:
            key, value = (each.float() for each in stored_kv(cache, places.to(cache.device)))
            expected, terms = (
                reference.attention(query[rows], key, each, scale, window, sinks)
                for each in (value, value.abs())
            )
            # A score is summed in float32, and Qwen2.5's are so large that this moves the weights.
            largest_score = query[rows].float().norm(dim=2).max() * key.norm(dim=2).max() * (scale or 1)
            _compare("attention", out[rows], expected, terms * (1 + largest_score * 2**-16))

    def sigmoid_gate(self, x: Tensor, gate: Tensor, count: Tensor) -> None:
        expected = x[: int(count)].double() * gate[: int(count)].double().sigmoid()
        self._kernels.sigmoid_gate(x, gate, count)
        _compare("sigmoid_gate", x, expected)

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
        """Only the first such layer is compared, since the reference takes a sequence token by token."""
        self._kernels.delta_rule(x, gates, weights, rows, states, scratch, out)
        self._first_states = states if self._first_states is None else self._first_states
        if states is not self._first_states:
            return
        slots, inputs = rows.slot[: int(rows.count)], torch.cat([x, gates], dim=1)
        for slot in slots.unique().tolist():
            own = (slots == slot).nonzero()[:, 0]
            start = int(rows.position[own[0]])
            whole = torch.cat([self._recurrent_inputs.get(slot, inputs)[:start], inputs[own]])
            self._recurrent_inputs[slot] = whole
            parts = whole[:, : x.shape[1]], whole[:, x.shape[1] :]
            expected, terms = reference.delta_rule(*parts, weights), _read_sizes(*parts, weights)
            _compare("delta_rule", out[own], expected[start:], terms[start:])

    def gather(self, x: Tensor, index: Tensor, out: Tensor, count: Tensor) -> None:
        self._kernels.gather(x, index, out, count)
        _compare("gather", out, x[index[: int(count)]])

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
        self._kernels.sample(logits, rows, sampled, masks, biases, tokens, drawn, normalizer)
        ids = torch.arange(logits.shape[1], device=logits.device)
        for index, row in enumerate(sampled.row[: int(sampled.count)].tolist()):
            if not logits[index].isfinite().all():
                continue
            settings = sampled.settings[index].tolist()
            line, normalize, uniform = settings[Setting.MASK : Setting.UNIFORM + 1]
            slot, length, token = int(rows.slot[row]), int(rows.position[row]) + 1, int(drawn[index])
            allowed = (masks[int(line), ids // 32] >> ids % 32 & 1 != 0) | (not line)
            source = logits[index], tokens[slot, :length], allowed, biases[slot]
            draws = (reference.probabilities(*source, _nudged(settings, by)) for by in (-1e-4, 1e-4))
            if not (
                0 <= token < len(ids)
                and any(p[token] > 0 and -1e-3 < uniform - p[:token].sum() < p[token] + 1e-3 for p in draws)
                and tokens[slot, length] == token
            ):
                raise MismatchError(f"sample drew the token {token}, which plain torch does not")
            if normalize and not abs(normalizer[index] - logits[index].logsumexp(0)) < 1e-2:
                raise MismatchError("sample gave probabilities that do not add up to 1")


def _nudged(settings: list[float], by: float) -> list[float]:
    """Rounding may put the token at the edge of top-p or min-p on either side of it."""
    nudged = settings.copy()
    nudged[Setting.TOP_P] += by
    nudged[Setting.MIN_P] = min(settings[Setting.MIN_P] * (1 - by), 1)
    return nudged


def _kind(weight: Matrix) -> object:
    return weight.weight.shape, weight.coding, weight.bias is None, weight.gated


def _rows_at(index: Tensor, x: Tensor) -> Tensor:
    return fp8.codes_in(fp8.whole_rows(x, torch.int16)[index]) if x.dtype == FP8 else x[index]


def _term_sizes(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For each output of a matmul, the root of its squared terms, and its bias."""
    return (x.float().square() @ weight.square().T).sqrt_() + (0 if bias is None else bias.abs())


def _expert_sizes(x: Tensor, weights: Any, _: object) -> Tensor:
    """Likewise for an expert. They are infinite where its own values may overflow."""
    both = torch.cat([weights.gate, weights.up]), weights.gate_up_bias
    gate, up = (reference.linear(x, *both).abs() + _term_sizes(x, *both)).chunk(2, dim=1)
    sizes = _term_sizes(gate * up, weights.down, weights.down_bias)
    largest = torch.maximum((gate * up).amax(1, keepdim=True), 4 * sizes)
    return sizes.masked_fill(largest > torch.finfo(x.dtype).max, torch.inf)


def _read_sizes(x: Tensor, gates: Tensor, weights: DeltaWeights) -> Tensor:
    """And for the delta rule. Where a query all but misses the keys, the norm magnifies the rounding."""
    sizes = []
    for query, matrix in reference.delta_states(x, gates, weights):
        read, squares = (query @ matrix).square(), query.square() @ matrix.square()
        spread = squares + squares.mean(-1, keepdim=True) + torch.finfo(x.dtype).tiny ** 2
        sizes.append((spread / (read.mean(-1, keepdim=True) + weights.eps)).sqrt() * weights.norm)
    gate = reference.activate(x[:, weights.heads.channels :].float(), "silu")
    return (torch.stack(sizes).flatten(1) * gate).abs()


def _matmul(x: Tensor, weight: Matrix, outputs: int) -> tuple[Tensor, Tensor]:
    """The sums, and the sizes of their terms. In float32, since most cards are slow in float64."""
    values, step = fp8.values(x), max(SLICE // x.shape[1], 1)
    sums, terms = values.new_empty(2, len(x), outputs)
    for start in range(0, outputs, step):
        part = weight.dequantized(start, min(start + step, outputs))
        sums[:, start : start + step] = values @ part.T
        terms[:, start : start + step] = _term_sizes(values, part)
    if x.dtype == FP8:  # An H100 cuts these sums to 14 bits after every 32 terms.
        terms += (terms + sums.abs()) * (x.shape[1] / 32 * 2**-14 / TOLERANCE)
    return (sums, terms) if weight.bias is None else (sums + weight.bias, terms + weight.bias.abs())


def _compare_operand(operation: str, got: Tensor, expected: Tensor) -> None:
    if got.dtype == FP8:  # It keeps 3 bits of a value, where the tolerance stands for 5.
        return _compare(operation, fp8.values(got), expected, 2 * expected.abs())
    _compare(operation, got, expected)


def _compare(operation: str, got: Tensor, expected: Tensor, terms: Tensor | float = 0.0) -> None:
    """Compares the live rows. What the type of `got` cannot hold is no kernel's fault, and is left out.

    A value's size counts that of its row, and of the `terms` that it sums: with a real model's outliers,
    huge terms may cancel, and their rounding stays.
    """
    limits, got, expected = torch.finfo(got.dtype), got[: len(expected)].float(), expected.float()
    size = expected.abs() + expected.square().mean(-1, keepdim=True).sqrt() + terms + limits.tiny
    allowed = size * max(TOLERANCE, 2 * limits.eps)
    wrong = ~((got - expected).abs() <= allowed) & (expected.abs() + allowed < limits.max)
    if wrong.any():
        first = tuple(wrong.nonzero()[0])
        raise MismatchError(
            f"{operation} gave {got[first]:.4g} where plain torch gives {expected[first]:.4g}"
            f" ({wrong.sum():,} of {wrong.numel():,} values are wrong)"
        )
