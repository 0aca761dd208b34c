"""The gated delta rule and attention's gate, on every back end, against the plain reference."""

import random

import pytest
import torch

from marc_kernels import reference
from marc_kernels.ops import DeltaHeads, DeltaWeights
from tests.kernels.steps import ints, make_rows, padded, poisoned, rounded
from tests.kernels.test_ops import assert_rows_match

QWEN_4B = DeltaHeads(16, 32, 128, 4)


class Sequences:
    """Each slot's inputs so far, and a state that starts out as rubbish."""

    def __init__(self, kernels, heads, slots):
        torch.manual_seed(0)
        self.kernels, self.heads = kernels, heads
        convolution, norm = torch.randn(heads.taps, heads.channels) / 2, torch.rand(heads.size) + 0.5
        rate, time_bias = torch.logspace(-2.5, 0.5, heads.value), torch.randn(heads.value)
        floats = (each.to(kernels.device) for each in (convolution, rate, time_bias, norm))
        self.weights = DeltaWeights(heads, *floats, 1e-6)
        self.states = torch.full((slots, heads.state_size), torch.nan, device=kernels.device)
        self.widths = [heads.channels + heads.value * heads.size, 2 * heads.value]
        self.inputs = [torch.empty(0, sum(self.widths))] * slots

    def step(self, spans):
        """Runs each (slot, start, the rows' inputs), and returns the live rows."""
        kernels, heads = self.kernels, self.heads
        for slot, start, new in spans:
            self.inputs[slot] = torch.cat([self.inputs[slot][:start], new])
        slots = [slot for slot, _, new in spans for _ in new]
        positions = [start + at for _, start, new in spans for at in range(len(new))]
        x, gates = (padded(kernels, each) for each in torch.cat([s[2] for s in spans]).split(self.widths, 1))
        scratch, out = (poisoned(kernels, len(slots), n) for n in (heads.channels, heads.value * heads.size))
        rows = make_rows(kernels, slots, positions, [0] * len(slots))
        kernels.delta_rule(x, gates, self.weights, rows, self.states, scratch, out)
        return out[: len(slots)]

    def random(self, rows):
        return rounded(self.kernels, rows, sum(self.widths))

    def check(self, spans):
        got = self.step([(slot, start, self.random(rows)) for slot, start, rows in spans])
        whole = (self.inputs[slot].to(got.device).split(self.widths, 1) for slot, _, _ in spans)
        expected = [
            reference.delta_rule(*inputs, self.weights)[start:]
            for inputs, (_, start, _) in zip(whole, spans, strict=True)
        ]
        assert_rows_match(self.kernels, got, torch.cat(expected).cpu(), slack=2)


def interpreted(kernels):
    return kernels.name == "triton" and kernels.device.type == "cpu"


def test_a_sequence_goes_on_is_taken_back_is_copied_and_starts_afresh(kernels):
    sequences = Sequences(kernels, DeltaHeads(1, 2, 32, 4), slots=3)
    sequences.check([(2, 0, 7), (0, 0, 30)])
    sequences.check([(0, 30, 1), (2, 7, 1)])
    sequences.check([(2, 8, 1), (0, 30, 3)])  # 30 again, with another input
    sequences.states[1], sequences.inputs[1] = sequences.states[2], sequences.inputs[2]
    sequences.check([(1, 9, 1), (2, 8, 2), (0, 0, 1)])
    sequences.check([(0, 1, 1), (2, 10, 1)])


def test_a_token_that_repeats_with_full_strength_and_no_decay(kernels):
    """Its keys overlap wholly, which is the hardest case for a chunk's triangular system."""
    sequences = Sequences(kernels, DeltaHeads(1, 1, 32, 4), slots=1)
    inputs = sequences.random(1).repeat(24, 1)
    inputs[:, -2:] = torch.tensor([8.0, -8.0])
    expected = reference.delta_rule(*inputs.to(kernels.device).split(sequences.widths, 1), sequences.weights)
    assert_rows_match(kernels, sequences.step([(0, 0, inputs)]), expected.cpu(), slack=2)


@pytest.mark.parametrize("heads", [DeltaHeads(2, 6, 64, 2), DeltaHeads(3, 3, 32, 5), QWEN_4B], ids=str)
def test_random_steps(kernels, heads):
    if interpreted(kernels) or (heads == QWEN_4B and kernels.device.type == "cpu"):
        pytest.skip("too slow here")
    # A card gets more sequences than its recurrence has programs, and then a long prompt beside them.
    slots, steps = (300, 2) if kernels.device.type == "cuda" and heads.size == 32 else (4, 8)
    rng, sequences = random.Random(0), Sequences(kernels, heads, slots)
    for _ in range(steps):
        starts = [rng.choice([n, n, n, max(n - 1, 0)]) for n in map(len, sequences.inputs)]
        spans = [(slot, start, rng.choice([1, 1, 1, 2, 9])) for slot, start in enumerate(starts)]
        sequences.check(rng.sample(spans, slots - 1))
    sequences.check([(1, len(sequences.inputs[1]), 1), (0, 0, 300 if kernels.device.type == "cuda" else 20)])


def test_on_a_cpu_no_bit_depends_on_the_steps(cpu_kernels):
    sequences = Sequences(cpu_kernels, DeltaHeads(2, 4, 128, 4), slots=2)
    inputs, pieces = sequences.random(12), []
    for start, end in (0, 1), (1, 2), (2, 9), (9, 12):
        sequences.step([(1, start, sequences.random(1))])  # a row that is then taken back
        pieces.append(sequences.step([(1, start, inputs[start:end]), (0, 0, sequences.random(2))])[:-2])
    assert torch.equal(torch.cat(pieces), sequences.step([(0, 0, inputs)]))


def test_sigmoid_gate(kernels):
    x, gate = rounded(kernels, 5, 50), rounded(kernels, 5, 50) * 64
    gate[:, ::2] /= 32
    out = padded(kernels, x)
    kernels.sigmoid_gate(out, padded(kernels, gate), ints(kernels, [5]))
    assert_rows_match(kernels, out, x.double() * gate.double().sigmoid())
