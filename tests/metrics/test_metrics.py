import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, d2_brier_score, roc_auc_score, roc_curve

from marc_engine import metrics
from marc_engine.errors import InputError
from marc_engine.metrics import aurc, auroc, brier, ece
from tests.kernels.scores.reference import resamples


def answers(seed, rows=200, decimals=15):
    random = np.random.default_rng(seed)
    confidence = random.random(rows).round(decimals)
    return confidence, random.random(rows) < confidence**2


@pytest.mark.parametrize(
    ("confidence", "correct", "expected"),
    [([0.9, 1.0], [1, 0], 0.45), ([0.0, 1.0], [1, 1], 0.5), ([0.6, 0.7], [1, 0], 0.15)],
)
def test_ece_bins_have_exact_decimal_edges_and_hold_both_ends(confidence, correct, expected):
    assert ece(confidence, correct) == pytest.approx(expected)


@pytest.mark.parametrize("bins", [10, 20, 100])
def test_each_decimal_edge_opens_its_own_bin(bins):
    edges = [float(f"{step / bins:.2f}") for step in range(bins)]
    assert metrics.reliability(edges, [1] * bins, bins).count.tolist() == [1] * bins


def test_one_class_has_no_auroc_curve_or_skill():
    for measure in auroc, metrics.roc, metrics.brier_skill:
        assert measure([0.9, 0.8, 0.7], [1, 1, 1]) is None
        assert measure([0.9, 0.8, 0.7], [0, 0, 0]) is None


def test_ties_give_one_result_in_any_row_order():
    for rows in itertools.permutations([(0.9, 1), (0.8, 1), (0.9, 0), (0.8, 0)]):
        confidence, correct = zip(*rows, strict=True)
        assert (auroc(confidence, correct), aurc(confidence, correct)) == (0.5, 0.5)
        assert ece(confidence, correct, 4, "mass") == pytest.approx(0.35)


def test_confidences_near_one_stay_apart():
    assert auroc([0.99999999, 0.999999999], [0, 1]) == 1


@pytest.mark.parametrize("measure", [auroc, brier, ece, aurc, metrics.brier_skill, metrics.roc])
@pytest.mark.parametrize("value", [float("nan"), 1.2, -0.1, float("inf"), None])
def test_a_bad_confidence_is_refused_by_row(measure, value):
    with pytest.raises(InputError, match=r"row 2 \(index 1\): confidence"):
        measure([0.5, value, 0.5], [1, 0, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "no rows"),
        (([0.5], [1, 0]), "1 rows, but correct has 2"),
        (([0.5, 0.5], [1, 2]), "row 2.*0 or 1"),
        (([0.5], [None]), "row 1.*0 or 1"),
        ((["high"], [1]), "must hold numbers"),
        (([[0.5]], [[1]]), "one value a row"),
        (([0.5], [1], 0), "bins must be"),
        (([0.5], [1], 2.5), "bins must be"),
        (([0.5], [1], 5, "equal"), "binning must be"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        ece(*arguments)


@pytest.mark.parametrize("seed", range(10))
def test_scores_match_scikit_learn(seed):
    confidence, correct = answers(seed, decimals=[1, 15][seed % 2])
    assert auroc(confidence, correct) == pytest.approx(roc_auc_score(correct, confidence))
    assert brier(confidence, correct) == pytest.approx(brier_score_loss(correct, confidence))
    assert metrics.brier_skill(confidence, correct) == pytest.approx(d2_brier_score(correct, confidence))
    assert_allclose(
        metrics.roc(confidence, correct), roc_curve(correct, confidence, drop_intermediate=False)[:2]
    )


@pytest.mark.parametrize(("binning", "strategy"), [("width", "uniform"), ("mass", "quantile")])
@pytest.mark.parametrize("seed", range(5))
def test_reliability_matches_scikit_learn_away_from_the_edges(seed, binning, strategy):
    confidence, correct = answers(seed)
    accuracy, stated = calibration_curve(correct, confidence, n_bins=5, strategy=strategy)
    found = metrics.reliability(confidence, correct, 5, binning)
    assert_allclose([found.accuracy, found.confidence], [accuracy, stated])
    expected = np.average(abs(accuracy - stated), weights=found.count)
    assert ece(confidence, correct, 5, binning) == pytest.approx(expected)


def test_aurc_is_the_mean_over_every_order_of_ties():
    confidence, correct = np.array([0.9, 0.9, 0.5, 0.5, 0.5, 0.1]), np.array([1, 0, 1, 1, 0, 0])
    orders = [list(o) for o in itertools.permutations(range(6)) if (np.diff(confidence[list(o)]) <= 0).all()]
    expected = np.mean([(1 - correct[order]).cumsum() / np.arange(1, 7) for order in orders])
    assert aurc(confidence, correct) == pytest.approx(expected)
    assert_allclose(metrics.risk_coverage(confidence, correct), [[2 / 6, 5 / 6, 1], [1 / 2, 2 / 5, 1 / 2]])


def test_tensors_and_strided_arrays_score_like_lists():
    import torch

    confidence, correct = answers(0)
    expected = metrics.scores(confidence[::2].tolist(), correct[::2].tolist())
    assert metrics.scores(confidence[::2], correct[::2]) == expected
    assert (
        metrics.scores(torch.tensor(confidence[::2], requires_grad=True), torch.tensor(correct[::2]))
        == expected
    )


@pytest.mark.gpu
def test_tensors_on_a_gpu_score_like_arrays():
    import torch

    arrays = answers(0, 5000)
    tensors = [torch.tensor(array, device="cuda") for array in arrays]
    assert metrics.scores(*tensors) == pytest.approx(metrics.scores(*arrays))
    assert_allclose(list(metrics.resample(*tensors).values()), list(metrics.resample(*arrays).values()))


def test_a_missing_confidence_counts_toward_accuracy_alone():
    found = metrics.scores([0.9, None, 0.1], [1, 0, 0])
    assert found == {**metrics.scores([0.9, 0.1], [1, 0]), "accuracy": 1 / 3}
    assert metrics.scores([None], [1]) == {**dict.fromkeys(metrics.SCORES), "accuracy": 1}
    assert metrics.interval(metrics.resample([None], [1])["ece"]) is None


def test_each_draw_holds_the_scores_of_its_resample():
    confidence, correct = answers(1, 60, decimals=1)
    confidence[::7] = np.nan
    draws = metrics.resample(confidence, correct, draws=5, seed=3)
    for draw, rows in enumerate(resamples(60, 5, seed=3)):
        expected = metrics.scores(confidence[rows], correct[rows])
        del expected["ece_equal_mass"]  # its edges come from the sample, not from the resample
        assert {name: draws[name][draw] for name in expected} == pytest.approx(expected)


def test_a_score_that_no_resample_moves_gets_no_interval():
    assert metrics.interval(metrics.resample([0.3], [1])["ece"]) is None
    all_wrong = metrics.resample([0.1, 0.2, 0.7], [0, 0, 0])
    assert metrics.interval(all_wrong["accuracy"]) is None
    assert metrics.interval(all_wrong["brier"]) == pytest.approx((0.01, 0.49))


def test_the_interval_matches_scipy():
    confidence, correct = answers(2)
    statistic = lambda c, y, axis: ((c - y) ** 2).mean(axis)  # noqa: E731
    theirs = stats.bootstrap((confidence, correct), statistic, paired=True, method="percentile", rng=0)
    ours = metrics.interval(metrics.resample(confidence, correct, draws=9999)["brier"])
    assert_allclose(ours, theirs.confidence_interval, atol=0.002)


def test_intervals_hold_the_truth_about_95_times_in_100():
    # With a uniform confidence c that comes true with probability c, accuracy is 1/2 and AUROC 5/6.
    random, held = np.random.default_rng(0), []
    for seed in range(400):
        confidence = random.random(250)
        draws = metrics.resample(confidence, random.random(250) < confidence, draws=400, seed=seed)
        intervals = metrics.interval(draws["accuracy"]), metrics.interval(draws["auroc"])
        held.append(
            [low <= truth <= high for (low, high), truth in zip(intervals, (1 / 2, 5 / 6), strict=True)]
        )
    assert_allclose(np.mean(held, axis=0), 0.95, atol=0.03)


@pytest.mark.parametrize("embeddings", [[[0, 0], [1, 0]], [[np.nan, 1], [1, 0]], [1, 2], np.empty((2, 0))])
def test_embeddings_with_no_cosine_are_refused(embeddings):
    with pytest.raises(InputError, match="embedding"):
        metrics.conflict_matrix(embeddings)


def test_conflict_is_the_same_from_float64_converted_in_parts():
    embeddings = np.random.default_rng(0).normal(size=(7, 50, 3, 768))
    wide, narrow = map(metrics.conflict_matrix, (embeddings, embeddings.astype(np.float32)))
    assert np.array_equal(wide, narrow)
