import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from marc_kernels import scores
from marc_kernels.jaccard_words import word_ids
from tests.devices import TRITON_DEVICE
from tests.kernels.gpu.compiling import SHARED_MEMORY, compile_launches
from tests.kernels.scores import reference

EDGES = np.array([[0.2, 0.4, 0.6, 0.8], [0.0, 0.5, 0.5, 1.0]])


@pytest.fixture(params=["numba", pytest.param("triton", marks=pytest.mark.gpu_or_interpreter)])
def put(request):
    """Puts an array where this form of the kernels takes it."""
    if request.param == "numba":
        return np.asarray
    pytest.importorskip("triton")
    import torch

    return lambda array: torch.tensor(array, device=TRITON_DEVICE)


def answers(rows, decimals):
    random = np.random.default_rng([rows, decimals])
    confidence = random.random(rows).round(decimals)
    correct = random.random(rows) < confidence
    correct[:2] = [True, False][:rows]
    return confidence, correct


@pytest.mark.parametrize("rows", [1, 7, 1024, 2500])
@pytest.mark.parametrize("decimals", [0, 1, 15])
@pytest.mark.parametrize("edges", [*EDGES, np.empty(0)], ids=["even", "tied", "one bin"])
def test_bin_totals_match_scipy(put, rows, decimals, edges):
    confidence, correct = answers(rows, decimals)
    found = scores.bin_totals(put(confidence), put(correct), edges)
    assert_allclose(found, reference.bin_totals(confidence, correct, edges), atol=1e-9)


@pytest.mark.parametrize("rows", [2, 7, 1024, 2500])
@pytest.mark.parametrize("decimals", [0, 1, 15])
def test_auroc_matches_scikit_learn(put, rows, decimals):
    confidence, correct = answers(rows, decimals)
    assert scores.auroc(put(confidence), put(correct)) == pytest.approx(
        roc_auc_score(correct, confidence), 1e-12
    )


def test_auroc_ties_the_two_zeros_and_separates_neighbouring_floats(put):
    correct = put(np.array([True, False]))
    assert scores.auroc(put(np.array([0.0, -0.0])), correct) == 0.5
    assert scores.auroc(put(np.array([1.0, np.nextafter(1, 0)])), correct) == 1
    assert np.isnan(scores.auroc(put(np.array([0.1, 0.2])), put(np.array([True, True]))))


@pytest.mark.parametrize(
    ("rows", "decimals", "missing"), [(1, 1, 0), (5, 1, 1), (40, 1, 0.3), (300, 0, 0), (1100, 15, 0.1)]
)
@pytest.mark.parametrize("seed", [1, 2**63 - 1])
def test_bootstrap_equals_scoring_each_resample(put, rows, decimals, missing, seed):
    confidence, correct = answers(rows, decimals)
    confidence[np.random.default_rng(0).random(rows) < missing] = np.nan
    found = scores.bootstrap(put(confidence), put(correct), EDGES, 3, seed)
    assert_allclose(found, reference.bootstrap(confidence, correct, EDGES, 3, seed), atol=1e-8)


def test_bootstrap_does_not_depend_on_how_the_draws_are_split(put, monkeypatch):
    arguments = *map(put, answers(50, 2)), EDGES, 5, 0
    whole = scores.bootstrap(*arguments)
    monkeypatch.setattr(scores.cpu, "_THREAD_WORK", 1)
    if put is not np.asarray:
        monkeypatch.setattr("marc_kernels.scores.gpu.COUNTS_AT_ONCE", 200)
    assert np.array_equal(scores.bootstrap(*arguments), whole)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 768), (2, 5, 300), (1, 13, 17)])
def test_conflict_matches_scipy(put, shape):
    embeddings = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    assert_allclose(scores.conflict(put(embeddings)).tolist(), reference.conflict(embeddings), atol=1e-6)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_zero_vector_has_no_conflict(put):
    found = scores.conflict(put(np.array([[[1, 0], [0, 0]]], np.float32)))
    assert np.isnan(found.tolist()).tolist() == [[[False, True], [True, True]]]


def test_jaccard_matches_python_sets(put):
    random, words = np.random.default_rng(0), [f"{stem}{n}" for stem in ("k", "renal") for n in range(25)]
    lengths = [(0, 0), (0, 3), (3, 0), (1, 1), (32, 33), (70, 5), (20, 100)]
    texts = [[" ".join(random.choice(words, n)) for n in side] for side in zip(*lengths, strict=True)]
    first, second = (tuple(map(put, word_ids(side))) for side in texts)
    assert scores.jaccard(first, second).tolist() == reference.jaccard(*texts)


def test_numba_compiles_once():
    code = (
        "import numpy as np; from marc_kernels import scores; "
        "scores.auroc(np.array([0.1, 0.2]), np.array([True, False])); "
        "print(len(scores.cpu._sorted_auroc.stats.cache_hits))"
    )
    scores.auroc(*answers(5, 1))
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


def launch_every_kernel(arch):
    import torch

    confidence, correct = map(torch.tensor, answers(50, 2))
    scores.bin_totals(confidence, correct, EDGES[0])
    scores.auroc(confidence, correct)
    scores.bootstrap(confidence, correct, EDGES, 2, 0)
    scores.conflict(torch.ones(2, 3, 768))
    scores.jaccard(*[tuple(map(torch.tensor, word_ids(["renal failure"])))] * 2)


@pytest.mark.triton
@pytest.mark.parametrize("arch", SHARED_MEMORY)
def test_every_kernel_compiles_and_fits(arch):
    pytest.importorskip("triton")
    kernels = compile_launches(launch_every_kernel, arch)
    names = {"_bin_totals", "_outranked", "_count", "_level_sums", "_gaps", "_conflict", "_jaccard"}
    assert {kernel.name for kernel in kernels} == names
    assert all(kernel.shared <= SHARED_MEMORY[arch] for kernel in kernels)
