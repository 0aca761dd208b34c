"""What the Triton back end does beyond the shared tests. Sizes are real on a GPU, and small elsewhere."""

import random
import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from marc_kernels import reference
from marc_kernels.ops import PAGE, Heads, Setting
from tests.devices import ON_GPU
from tests.kernels.gpu.taping import record_on_tapes
from tests.kernels.steps import Forest, poisoned
from tests.kernels.test_ops import assert_rows_match, draw

pytest.importorskip("triton")

from marc_kernels.gpu import TritonKernels

DEVICE, DTYPE = (torch.device("cuda"), torch.bfloat16) if ON_GPU else (torch.device("cpu"), torch.float16)
HEADS = Heads(28, 4, 128) if ON_GPU else Heads(2, 1, 16)
pytestmark = pytest.mark.gpu_or_interpreter


@pytest.fixture
def kernels():
    torch.manual_seed(0)
    return TritonKernels(DEVICE, DTYPE)


def assert_attention_matches(forest, spans):
    assert_rows_match(forest.kernels, forest.step(spans)[1], forest.expected(spans)[1])


def test_few_padded_sizes_serve_every_step_and_waste_little(kernels):
    sizes = {count: kernels.padded(count, 8000) for count in range(8001)}
    assert all(count <= size <= min(max(count * 1.25, count + 31), 8000) for count, size in sizes.items())
    assert len(set(sizes.values())) < 50


def test_sampling_from_flat_and_peaked_logits_of_a_large_vocabulary(kernels):
    """There are more sampled rows than programs, so each program's working memory is used again."""
    rng, (sampled, vocabulary) = random.Random(0), (720, 152_064) if ON_GPU else (6, 20_000)
    logits = torch.randn(sampled, vocabulary) * torch.tensor([0.05, 1.2, 4]).repeat(sampled // 3)[:, None]
    allowed, tokens = torch.rand(sampled, vocabulary) < 0.9, logits.topk(4).indices.int()
    settings = [[0.4, 0.9, 20 * (i % 4 == 3), 1.05, i % 2, 0, rng.random()] for i in range(sampled)]
    for i, each in enumerate(settings):
        each += [0.02, 0.5, 0.5, 1, 600] if i % 5 == 1 else [0] * 5
    biases = torch.stack([logits.topk(600).indices.float(), torch.randn(sampled, 600)], dim=2)
    drawn, _, _ = draw(kernels, logits, allowed, tokens, [2] * sampled, settings, biases)
    for i, each in enumerate(settings):
        free, uniform = allowed[i] | (not each[Setting.MASK]), each[Setting.UNIFORM]
        weights = reference.probabilities(logits[i], tokens[i, :3], free, biases[i], each)
        assert weights[drawn[i]] > 0
        assert weights[: drawn[i]].sum() - 2e-4 <= uniform <= weights[: drawn[i] + 1].sum() + 2e-4


@pytest.mark.gpu
def test_attention_under_the_panels_tree_is_right_and_the_same_every_time(kernels):
    """The interpreter runs programs one by one, so only a GPU can show a race."""
    sequences = [(0, 0, 9 * PAGE + 1)]
    for question in range(8):
        stem = len(sequences)
        sequences.append((0, 9, 15 * PAGE + question))
        sequences += [(stem, 14, 16 * PAGE + 67 * role + question) for role in range(3)]
    forest = Forest(kernels, HEADS, sequences)
    prefill = [(slot, shared * PAGE, length - 1) for slot, (_, shared, length) in enumerate(sequences)]
    decode = [(slot, length - 1, length) for slot, (_, _, length) in enumerate(sequences)]
    for spans in prefill, decode:
        assert_attention_matches(forest, spans)
        first = forest.step(spans)[1]
        assert all(torch.equal(forest.step(spans)[1], first) for _ in range(10))


@pytest.mark.gpu
def test_pages_past_the_range_of_32_bit_offsets(kernels):
    forest = Forest(kernels, HEADS, [(0, 0, 3 * PAGE)])
    first = 2**31 // forest.cache[0].numel()
    forest.cache = kernels.empty_cache(1, first + len(forest.cache), HEADS)[0]
    forest.table += first
    assert_attention_matches(forest, [(0, 0, 3 * PAGE)])


def plain_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale, causal):
    """flash-attn's `flash_attn_varlen_func`, from the reference. Rows of no sequence are undefined."""
    assert causal and cu_seqlens_q.dtype == torch.int32 and torch.equal(cu_seqlens_q, cu_seqlens_k)
    out = torch.full_like(q, torch.nan)
    for start, end in pairwise(cu_seqlens_q.tolist()):
        assert 0 <= end - start <= min(max_seqlen_q, max_seqlen_k)
        if end > start:
            out[start:end].flatten(1)[:] = reference.attention(
                *(x[start:end].cpu() for x in (q, k, v)), softmax_scale
            )
    return out


@pytest.mark.parametrize("library", ["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def test_flash_attn_takes_new_sequences_and_leaves_the_rest(library, monkeypatch):
    if library == "real":
        pytest.importorskip("flash_attn")
    else:
        monkeypatch.setitem(sys.modules, "flash_attn", SimpleNamespace(flash_attn_varlen_func=plain_varlen))
    torch.manual_seed(0)
    sequences = [(0, 0, PAGE + 3), (0, 1, PAGE + 4), (0, 0, 3), (0, 0, 2), (0, 0, 2)]
    forest = Forest(TritonKernels(DEVICE, DTYPE, flash_attn=True), HEADS, sequences, scale=0.05)
    assert_attention_matches(forest, [(1, PAGE, PAGE + 3), (0, 0, PAGE + 2), (2, 0, 2), (3, 0, 2)])
    assert_attention_matches(forest, [(4, 0, 1)])  # nothing for the paged kernel
    assert_attention_matches(forest, [(0, PAGE + 2, PAGE + 3), (2, 2, 3)])  # nothing for flash-attn


def test_flash_attn_is_called_only_for_new_sequences_and_at_their_size(kernels, monkeypatch):
    """A step with none is replayed, and the next with some is not."""
    calls = []

    def varlen(q, k, v, edges, _, longest, *rest, **options):
        calls.append((len(q), edges.tolist(), longest))
        return q

    monkeypatch.setitem(sys.modules, "flash_attn", SimpleNamespace(flash_attn_varlen_func=varlen))
    if not ON_GPU:
        record_on_tapes(monkeypatch)
    kernels = TritonKernels(DEVICE, DTYPE, flash_attn=True)
    plan, cache = kernels.empty_plan(HEADS, 64, 2, 1), kernels.empty_cache(1, 2, HEADS)[0]
    query, out = (poisoned(kernels, 5, HEADS.query, HEADS.size).zero_() for _ in range(2))
    step, replayed = kernels.record(lambda: kernels.attention(query, cache, plan, out.flatten(1))), []
    for rows in [[0, 0, 0, 1], [0, 1, 2, 0]], [[0], [3]], [[0], [4]], [[0, 1, 1], [5, 0, 1]]:
        kernels.plan_attention(plan, np.array([[0], [1]], np.int32), *np.array(rows, np.int32))
        step()
        replayed.append(kernels.replays)
    assert calls == [(4, [0, 3, 4], 3), (2, [0, 2], 2)] and replayed == [False, True, True, False]
