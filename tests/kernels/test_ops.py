"""Every back end, on every instruction set that this machine runs, against one reference."""

import random

import numpy as np
import pytest
import torch

from marc_kernels import reference
from marc_kernels.ops import PAGE, HeadNorm, Heads, Join, Setting
from marc_kernels.transfer import upload
from tests.kernels.steps import Forest, ints, make_rows, make_sampled, padded, poisoned, rounded

TOLERANCE = {torch.float32: 5e-6, torch.float16: 2e-3, torch.bfloat16: 1.2e-2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_rows_match(kernels, got, expected, slack=1):
    got, expected = got[: len(expected)].cpu().double().flatten(1), expected.double().flatten(1)
    error = (got - expected).norm(dim=1) / expected.norm(dim=1)
    assert error.max() < TOLERANCE[kernels.dtype] * slack


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 64, 96), (7, 37, 50), (29, 576, 160)])
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
def test_linear(kernels, rows, inputs, outputs, stored):
    x, weight = rounded(kernels, rows, inputs), rounded(kernels, outputs, inputs).to(stored)
    for bias, dtype in [(rounded(kernels, outputs), None), (None, torch.float32)]:
        out = poisoned(kernels, rows, outputs, dtype=dtype)
        kernels.linear(padded(kernels, x), kernels.pack(weight, bias), out, ints(kernels, [rows]))
        assert_rows_match(kernels, out, reference.linear(x, weight, bias))


@pytest.mark.parametrize(("rows", "inputs", "outputs", "size"), [(1, 64, 48, 0.125), (14, 37, 104, 8)])
@pytest.mark.parametrize("activation", ["silu", "gelu"])
def test_gated_linear(kernels, rows, inputs, outputs, size, activation):
    x = rounded(kernels, rows, inputs)
    gate, up = rounded(kernels, outputs, inputs) * size, rounded(kernels, outputs, inputs)
    out = poisoned(kernels, rows, outputs)
    kernels.gated_linear(
        padded(kernels, x), kernels.pack_gated(gate, up), out, ints(kernels, [rows]), activation
    )
    assert_rows_match(kernels, out, reference.gated_linear(x, gate, up, activation))


def test_embed(kernels):
    weight, tokens = rounded(kernels, 77, 50), torch.randint(77, (3, 9), dtype=torch.int32)
    slot, position = [2, 2, 0, 1], [7, 8, 0, 4]
    out = poisoned(kernels, 4, 50, dtype=torch.float32)
    rows = make_rows(kernels, slot, position, [0] * 4)
    kernels.embed(tokens.to(kernels.device), rows, kernels.pack(weight), out)
    assert torch.equal(out[:4].cpu(), weight[tokens[slot, position]])


@pytest.mark.parametrize(("rows", "width"), [(1, 576), (19, 50)])
@pytest.mark.parametrize("add", [False, True])
def test_add_norm(kernels, rows, width, add):
    before, delta, scale = torch.randn(rows, width), rounded(kernels, rows, width), torch.randn(width)
    residual, out = padded(kernels, before, torch.float32), poisoned(kernels, rows, width)
    given = padded(kernels, delta) if add else None
    kernels.add_norm(given, residual, scale.to(kernels.device), 0.1, out, ints(kernels, [rows]))
    after = before + delta if add else before
    assert torch.equal(residual[:rows].cpu(), after)
    assert_rows_match(kernels, out, reference.rms_norm(after, scale, 0.1))


@pytest.mark.parametrize(("add", "norm_before", "norm_after"), [(0, 0, 1), (1, 0, 1), (1, 1, 1), (1, 1, 0)])
def test_a_branch_joins_with_its_own_norm_and_gains(kernels, add, norm_before, norm_after):
    before, delta, (first, second) = torch.randn(11, 50), rounded(kernels, 11, 50), torch.randn(2, 50)
    residual, out = padded(kernels, before, torch.float32), poisoned(kernels, 11, 50)
    join = Join(first.to(kernels.device) if norm_before else None, residual_gain=3, delta_gain=0.25)
    scale = second.to(kernels.device) if norm_after else None
    kernels.add_norm(
        padded(kernels, delta) if add else None, residual, scale, 0.1, out, ints(kernels, [11]), join
    )
    after = 3 * before + 0.25 * add * (reference.rms_norm(delta, first, 0.1) if norm_before else delta)
    torch.testing.assert_close(residual.cpu(), torch.cat([after.float(), torch.ones(3, 50)]))
    assert_rows_match(kernels, out, reference.rms_norm(after, second, 0.1) if norm_after else after)


def test_soft_cap(kernels):
    x = torch.randn(3, 2101) * torch.tensor([[0.1], [30], [1e5]])
    x[0, 5] = torch.nan
    given = padded(kernels, x, torch.float32)
    kernels.soft_cap(given, 30.0, ints(kernels, [3]))
    expected = torch.cat([30 * (x.double() / 30).tanh(), torch.ones(3, 2101)]).float()
    torch.testing.assert_close(given.cpu(), expected, rtol=0, atol=2e-5, equal_nan=True)


def test_gather(kernels):
    x, out = rounded(kernels, 9, 50), poisoned(kernels, 3, 50)
    kernels.gather(padded(kernels, x), ints(kernels, [8, 0, 3, 0, 0, 0]), out, ints(kernels, [3]))
    assert torch.equal(out[:3].cpu().float(), x[[8, 0, 3]])


def test_page_copies_take_effect_in_order_in_every_layer(kernels):
    cache, rng = kernels.empty_cache(3, 9, Heads(3, 3, 16)).normal_(), random.Random(0)
    count = 400 if kernels.device.type == "cuda" else 3
    pairs = [(0, 1), (1, 2), (3, 1), (4, 4), (5, 0), *(rng.sample(range(3, 8), 2) for _ in range(count))]
    expected = cache.clone()
    for source, target in pairs:
        expected[:, target] = expected[:, source]
    kernels.copy_pages(cache, ints(kernels, pairs))
    assert torch.equal(cache, expected)


def test_uploads_that_go_together_each_reach_their_own_place(kernels):
    numbers, floats = ints(kernels, [[-1] * 5000] * 2), torch.zeros(4, device=kernels.device)
    values = np.arange(4500)
    with kernels.one_upload():
        upload(values, numbers, 3)
        values += 1
        upload(values[:6].reshape(2, 3), numbers[1], 4994)
        upload(values[:0], numbers[1])
        upload(np.array([0.5, -2]), floats, 1)
        with pytest.raises(ValueError, match="do not fit"):
            upload(values[:2], floats, 3)
    assert numbers.tolist() == [[-1] * 3 + [*range(4500)] + [-1] * 497, [-1] * 4994 + [*range(1, 7)]]
    assert floats.tolist() == [0, 0.5, -2, 0]


NESTED = [(0, 0, 3 * PAGE + 5), (0, 1, 2 * PAGE), (0, 3, 4 * PAGE + 1), (2, 4, 5 * PAGE - 1), (0, 0, 2)]


@pytest.mark.parametrize(
    ("heads", "normed"), [(Heads(9, 3, 64), False), (Heads(7, 1, 128), False), (Heads(2, 2, 16), True)]
)
def test_rope_and_attention_over_nested_prefixes(kernels, heads, normed):
    scales = (torch.rand(2, heads.size) + 0.5).to(kernels.device)
    assert_nested_steps_match(Forest(kernels, heads, NESTED, HeadNorm(*scales, 1e-3) if normed else None))


@pytest.mark.parametrize("window", [1, PAGE, 45])
def test_attention_within_a_window(kernels, window):
    assert_nested_steps_match(Forest(kernels, Heads(2, 1, 16), NESTED, window=window))


def test_heads_of_512_with_normed_values_and_a_scale_of_their_own(kernels):
    query, key, value = (torch.rand(3, 512) + 0.5).to(kernels.device)
    norm = HeadNorm(query, key, 1e-3, value)
    assert_nested_steps_match(Forest(kernels, Heads(2, 1, 512), NESTED, norm, window=70, scale=0.03))


def test_heads_of_96_normed_together_and_partly_rotated_with_a_gain_by_position(kernels):
    query, key = (torch.rand(9 * 96) + 0.5).to(kernels.device).split([6 * 96, 3 * 96])
    forest = Forest(kernels, Heads(6, 3, 96), NESTED, HeadNorm(query, key, 1e-3), rotated=72)
    forest.query_gain = torch.rand(len(forest.rotary)) + 0.5
    assert_nested_steps_match(forest)


def test_pages_before_the_window_are_not_read(kernels):
    forest = Forest(kernels, Heads(2, 1, 16), [(0, 0, 4 * PAGE + 9), (0, 3, 4 * PAGE)], window=PAGE + 9)
    forest.step([(0, 0, 4 * PAGE + 8), (1, 3 * PAGE, 4 * PAGE - 1)])
    forest.cache[forest.table[0, :2].tolist()] = torch.nan
    spans = [(0, 4 * PAGE + 8, 4 * PAGE + 9), (1, 4 * PAGE - 1, 4 * PAGE)]
    assert_rows_match(kernels, forest.step(spans)[1], forest.expected(spans)[1])


def assert_nested_steps_match(forest):
    steps = [
        [(0, 0, 41), (1, PAGE, PAGE + 3), (4, 0, 1)],  # a child in the same step as its parent
        [
            (1, PAGE + 3, 2 * PAGE - 1),
            (0, 41, 3 * PAGE + 4),
            (2, 3 * PAGE, 4 * PAGE),
            (3, 4 * PAGE, 5 * PAGE - 2),
        ],
        [(slot, NESTED[slot][2] - 1, NESTED[slot][2]) for slot in (3, 4, 1, 0, 2)],  # decode, on page edges
    ]
    for spans in steps:
        for got, expected in zip(forest.step(spans), forest.expected(spans), strict=True):
            assert_rows_match(forest.kernels, got, expected)


@pytest.mark.parametrize("window", [None, 40])
def test_a_sink_takes_its_share_of_each_heads_attention(kernels, window):
    forest = Forest(kernels, Heads(6, 2, 16), NESTED, window=window, scale=0.4)
    forest.sinks = torch.tensor([0, 3, -2, 6, -200, 1.5])
    assert_nested_steps_match(forest)


def test_attention_of_many_sequences_under_one_long_prefix(kernels):
    """Their 72 query heads fill more than a tile. The interpreter is slow, so it has them in fewer rows."""
    count = 9 if (kernels.device.type, kernels.dtype) == ("cpu", torch.float16) else 36
    sequences = [(0, 0, 18 * PAGE)] + [(0, 18 - i % 2, 18 * PAGE + 1 + i) for i in range(count)]
    forest = Forest(kernels, Heads(72 // count, 1, 16), sequences)
    forest.step([(slot, shared * PAGE, n - (slot > 0)) for slot, (_, shared, n) in enumerate(sequences)])
    spans = [(slot, n - 1, n) for slot, (_, _, n) in enumerate(sequences) if slot]
    assert_rows_match(kernels, forest.step(spans)[1], forest.expected(spans)[1])


def test_attention_scores_far_past_the_range_of_exp(kernels):
    forest = Forest(kernels, Heads(2, 1, 32), [(0, 0, 100)], spread=8)
    forest.rotary[:] = torch.tensor([1.0] * 16 + [0.0] * 16)  # no rounding, which such scores would magnify
    spans = [(0, 0, 100)]
    assert_rows_match(kernels, forest.step(spans)[1], forest.expected(spans)[1], slack=10)


def test_stored_keys_and_values_serve_queries_from_elsewhere(kernels):
    heads, length = Heads(4, 2, 16), PAGE + 7
    kv, query = (
        rounded(kernels, length, 2, heads.kv, heads.size),
        rounded(kernels, length, heads.query, heads.size),
    )
    cache, table = kernels.empty_cache(1, 3, heads)[0], np.array([[2, 0]], np.int32)
    slot, position = np.zeros(length, np.int32), np.arange(length, dtype=np.int32)
    rows = make_rows(kernels, slot, position, table[0, position // PAGE] * PAGE + position % PAGE)
    kernels.store_kv(padded(kernels, kv.flatten(1)), rows, cache)
    plan, out = kernels.empty_plan(heads, len(rows.slot), *table.shape), poisoned(kernels, length, 64)
    kernels.plan_attention(plan, table, slot, position)
    kernels.attention(padded(kernels, query), cache, plan, out)
    assert_rows_match(kernels, out, reference.attention(query, *kv.unbind(1)))


def test_padding_rows_leave_the_cache_alone(kernels):
    forest = Forest(kernels, Heads(2, 1, 16), [(0, 0, 5), (0, 0, 70)])
    forest.table[0, 0] = 1
    before = forest.cache.clone()
    forest.step([(0, 0, 5)])
    changed = (forest.cache != before).flatten(1).any(dim=1)
    assert changed.nonzero().flatten().tolist() == [1]


def draw(kernels, logits, allowed, tokens, position, settings, biases=None):
    """Each masked row gets a line of its own, in another order than the slots'."""
    sampled, vocabulary = logits.shape
    settings = [[*each[:4], each[4] and sampled - i, *each[5:]] for i, each in enumerate(settings)]
    lines = np.pad(allowed.numpy()[::-1], ((1, 0), (0, -vocabulary % 32)))
    bits = np.packbits(lines, axis=1, bitorder="little")
    masks = torch.from_numpy(bits.view(np.int32)).to(kernels.device)
    rows = make_rows(kernels, range(sampled), position, [0] * sampled)
    order = list(reversed(range(sampled)))
    given, tokens = padded(kernels, logits[order], torch.float32), tokens.to(kernels.device, copy=True)
    drawn, normalizer = ints(kernels, [-7] * len(given)), poisoned(kernels, sampled, dtype=torch.float32)
    sampled_rows = make_sampled(kernels, order, [settings[i] for i in order])
    biases = (torch.zeros(sampled, 1, 2) if biases is None else biases).to(kernels.device)
    kernels.sample(given, rows, sampled_rows, masks, biases, tokens, drawn, normalizer)
    torch.testing.assert_close(given[:sampled].cpu(), logits[order], rtol=0, atol=0, equal_nan=True)
    return drawn[order].tolist(), normalizer[order].cpu(), tokens.cpu()


@pytest.mark.parametrize("vocabulary", [37, 5003])
def test_sample(kernels, vocabulary):
    rng, sampled = random.Random(vocabulary), 48
    logits = torch.randn(sampled, vocabulary) * torch.tensor([0.3, 3, 10]).repeat(sampled // 3)[:, None]
    logits[::4] = logits[::4].round()  # ties
    allowed = torch.rand(sampled, vocabulary) < torch.rand(sampled, 1) ** 2
    allowed[:, 5] = True
    tokens = logits.topk(6).indices.repeat(1, 2).int()  # the likeliest tokens, each seen twice
    position = [rng.randrange(11) for _ in range(sampled)]
    choices = [(0, 0.2, 1, 2), (1, 0.9, 0.31, 1e-9), (0, 0, 1, 20, 9999), (1, 1.3, 0.7), (0, 1), (1,)]
    settings = [
        [*map(rng.choice, choices), rng.choice([0, rng.random(), rng.random()])] for _ in range(sampled)
    ]

    others = [(0, 0, 0.05, 0.4, 1), (0, 0.7, -2), (0, 0, 2, -0.5), (0, 1, 4, 11), (0, 0, 3, 8)]
    for i, each in enumerate(settings):
        each += map(rng.choice, others) if i % 5 > 1 else [0] * len(others)
    biased = logits.topk(8).indices.flip(1)
    biases = torch.stack([biased.float(), torch.randn(sampled, 8) * 5], dim=2)

    drawn, normalizer, table = draw(kernels, logits, allowed, tokens, position, settings, biases)

    torch.testing.assert_close(normalizer, logits.double().logsumexp(1).float(), rtol=1e-6, atol=1e-5)
    for i, each in enumerate(settings):
        history, uniform = tokens[i, : position[i] + 1].long(), each[Setting.UNIFORM]
        free = allowed[i] | (not each[Setting.MASK])
        weights = reference.probabilities(logits[i], history, free, biases[i], each)
        assert weights[drawn[i]] > 0
        assert weights[: drawn[i]].sum() - 1e-5 <= uniform <= weights[: drawn[i] + 1].sum() + 1e-5
        tokens[i, position[i] + 1] = drawn[i]
    assert torch.equal(table, tokens)


def test_the_sampled_rows_of_one_sequence_all_see_its_tokens_as_they_were(kernels):
    """As when a prompt is scored. A token replaced under a row would also stay penalised in later calls."""
    length = 1500 if kernels.device.type == "cuda" else 6
    logits = torch.linspace(2, 1, length + 2).repeat(length, 1)
    rows = make_rows(kernels, [0] * length, range(length), [0] * length)
    sampled = make_sampled(kernels, range(length), [[0, 1, 0, 9, 0, 0, 0]] * length)
    masks = ints(kernels, [[0] * -(-logits.shape[1] // 32)])
    for first, best in (1, 0), (2, 0), (0, None):
        tokens, drawn = ints(kernels, [range(first, first + length + 1)]), ints(kernels, [-7] * (length + 3))
        normalizer = poisoned(kernels, length, dtype=torch.float32)
        given, biases = padded(kernels, logits, torch.float32), torch.zeros(1, 1, 2, device=kernels.device)
        kernels.sample(given, rows, sampled, masks, biases, tokens, drawn, normalizer)
        expected = [*range(1, length + 1)] if best is None else [best] * length
        assert drawn[:length].tolist() == tokens[0, 1:].tolist() == expected


def test_min_p_comes_after_the_temperature_and_before_top_p(kernels):
    """The weights are 16, 9, 4 and 1. Min-p leaves two, and of those the first has 64%; of all, 53%."""
    logits, allowed = torch.tensor([4.0, 3, 2, 1]).log().repeat(3, 1), torch.ones(3, 4, dtype=torch.bool)
    settings = [[0.5, top_p, 0, 1, 0, 0, 0.999, min_p] for top_p, min_p in [(1, 0.3), (0.6, 0.3), (0.6, 0)]]
    assert draw(kernels, logits, allowed, torch.zeros(3, 2).int(), [0] * 3, settings)[0] == [1, 0, 1]


@pytest.mark.parametrize("min_p", [0, 0.1])
def test_sample_reports_logits_that_it_cannot_draw_from(kernels, min_p):
    logits, allowed = torch.randn(3, 70), torch.ones(3, 70, dtype=torch.bool)
    logits[0, 69], allowed[1] = torch.nan, False
    tokens, settings = (
        torch.ones(3, 2, dtype=torch.int32),
        [[t, 1, 0, 1, 1, 0, 0.5, min_p] for t in (1, 1, 0)],
    )
    drawn, _, table = draw(kernels, logits, allowed, tokens, [0] * 3, settings)
    assert drawn == [-1, -1, logits[2].argmax()]
    assert table[:, 1].tolist() == [0, 0, drawn[2]]


def test_a_recording_replays_on_new_data_and_a_new_count(kernels):
    x, weight = rounded(kernels, 5, 64), rounded(kernels, 32, 64)
    given, out, count = padded(kernels, x * 0), poisoned(kernels, 5, 32), ints(kernels, [1])
    packed, index, gathered, runs = kernels.pack(weight), ints(kernels, [0] * 8), poisoned(kernels, 5, 32), []

    def step():
        runs.append(kernels.linear(given, packed, out, count))
        kernels.gather(out, index, gathered, count)

    replay = kernels.record(step)
    gathered[:5] = torch.nan
    for rows in 2, 4, 5:  # On a GPU, the first call runs the step and captures it, and the others replay it.
        given[:5], count[0], index[:rows] = x * rows, rows, torch.arange(rows).flip(0)
        replay()
        assert_rows_match(kernels, out, reference.linear(x * rows, weight)[:rows])
        assert torch.equal(gathered[:rows], out[:rows].flip(0)) and gathered[rows:5].isnan().all()
    assert len(runs) == 1 + (kernels.device.type == "cuda") or not kernels.replays
