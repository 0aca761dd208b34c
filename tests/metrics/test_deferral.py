import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import beta, binom

from bench.confidence.promises import WORLDS, simulate
from marc_engine.errors import InputError
from marc_engine.metrics import Isotonic, Platt, conformal_cutoff, risk_threshold
from marc_engine.metrics.deferral import expected_share

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")  # users would see it

MEETABLE = ("Calibrated, mostly sure", "A step from 45% to 94% right", "Four tied levels")


@pytest.mark.parametrize(
    "name", [*MEETABLE, "One level, just too risky", "A useless confidence, just too risky"]
)
def test_in_simulated_calibrations_the_guarantees_hold_and_most_of_the_best_is_answered(name):
    kept = simulate(WORLDS[name], calibrations=200)
    assert min(kept.risk, kept.coverage) >= binom.ppf(0.01, 200, 0.9) / 200
    assert (kept.best > 0) == (name in MEETABLE)
    assert kept.answered >= 0.7 * kept.best


@pytest.mark.parametrize("wrong", range(4, 9))
def test_one_level_passes_just_when_the_clopper_pearson_bound_does(wrong):
    pilot = [0.7] * 20, [1] * 19 + [0]
    found = risk_threshold([0.7] * 100, np.arange(100) >= wrong, 0.1, 0.9, pilot=pilot)
    assert found == (0.7 if beta.ppf(0.9, wrong + 1, 100 - wrong) <= 0.1 else None)


def test_the_cutoff_is_the_highest_rank_whose_coverage_is_likely_enough():
    scores = np.random.default_rng(0).random(500)
    rank = int((scores <= conformal_cutoff(scores, 0.8, 0.95)).sum())
    assert beta.cdf(0.2, rank, 501 - rank) >= 0.95 > beta.cdf(0.2, rank + 1, 500 - rank)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: risk_threshold([0.9] * 20, [1, 0] * 10), "too few labels: there are 20"),
        (lambda: risk_threshold([0.9] * 99, [1] * 99), "all 99 answers are right"),
        (lambda: risk_threshold([0.9] * 100, [1, 0] * 50, risk=10), "risk must be above 0"),
        (lambda: conformal_cutoff([0.5] * 21), "at least 22"),
        (lambda: Platt.fit([0.9] * 40, [0] * 40), "all 40 answers are wrong"),
        (lambda: Isotonic.fit([0.1, 0.9], [0, 1]), "too few labels"),
    ],
)
def test_too_few_labels_or_one_class_is_refused_with_the_reason(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_both_scalings_recover_a_known_curve():
    dice = np.random.default_rng(0)
    confidence = dice.random(20_000)
    correct = dice.random(20_000) < expit(0.5 * logit(confidence) - 1)
    platt, isotonic = Platt.fit(confidence, correct), Isotonic.fit(confidence, correct)
    assert (platt.slope, platt.intercept) == pytest.approx((0.5, -1), abs=0.04)
    assert [isotonic(each) for each in (0.1, 0.5, 0.9)] == pytest.approx([0.109, 0.269, 0.525], abs=0.05)


@pytest.mark.parametrize("scaling", [Platt, Isotonic])
def test_a_scaling_is_never_certain_and_never_reverses_the_ranking(scaling):
    outcomes = [0] * 10 + [1] * 10
    separable = scaling.fit([0.0] * 10 + [1.0] * 10, outcomes)
    assert (separable(0), separable(1)) == pytest.approx((1 / 12, 11 / 12), abs=1e-3)
    for confidence in ([0.9] * 20, [0.9] * 10 + [0.2] * 10):
        flat = scaling.fit(confidence, outcomes)
        assert flat(0.1) == flat(1.0) == pytest.approx(0.5)


@pytest.mark.parametrize("scaling", [Platt, Isotonic])
def test_a_guessing_models_few_lucky_labels_do_not_make_a_higher_confidence_sure(scaling):
    confidence = np.r_[np.linspace(0.25, 0.30, 128), 0.31, 0.32]
    correct = np.r_[np.arange(128) % 4 == 0, True, True]
    fitted = scaling.fit(confidence, correct)
    assert fitted(0.9) == fitted(0.32) < 0.5


def test_the_expected_share_is_the_largest_whose_errors_a_binomial_test_would_pass():
    confidence = np.repeat([0.9, 0.6, 0.3], 100)
    correct = np.concatenate([np.arange(100) >= wrong for wrong in (2, 14, 60)])
    shares = [expected_share(confidence, correct, 0.1, 0.9, tested) for tested in (30, 300, 3000)]
    assert shares == [0, 1 / 3, 2 / 3]  # 2 of 100 show a risk of 0.1, and 8% takes 2,000 answers, not 200
    assert expected_share([], [], 0.1, 0.9, 0) == 0
