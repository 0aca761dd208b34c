"""Thresholds with a finite-sample guarantee for new questions from the distribution of the labelled ones.

Each guarantee holds with a stated probability over the sample of labels, for any confidence, tied or not.
"""

import math
from numbers import Real
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marc_engine.errors import InputError
from marc_engine.metrics.inputs import checked, on_host
from marc_engine.metrics.scaling import Platt, labelled, logistic_curve

DEFAULT_PROBABILITY = 0.9
CANDIDATES = 200
PILOT_ROWS = 200
"""Where no pilot is given, the larger of this many rows and a tenth is held out as one, up to a fifth."""


def labels_needed(miss_rate: float, probability: float) -> int:
    """The smallest sample in which no miss at all shows, with `probability`, a rate of at most `miss_rate`.

    >>> labels_needed(0.1, 0.9)
    22
    """
    return math.ceil(math.log1p(-probability) / math.log1p(-miss_rate))


def labels_for_power(risk: float, probability: float) -> int:
    """How many answers must pass for the test to succeed four times in five, if half of `risk` are wrong.

    >>> labels_for_power(0.1, 0.9)
    184
    """
    z, error = NormalDist().inv_cdf, risk / 2
    spread = z((1 + probability) / 2) * math.sqrt(risk * (1 - risk)) + z(0.8) * math.sqrt(error * (1 - error))
    return math.ceil((spread / (risk - error)) ** 2)


def expected_share(
    confidence: ArrayLike, correct: ArrayLike, risk: float, probability: float, tested: float
) -> float:
    """About what share of such answers would pass `risk_threshold`, had it `tested` labels.

    It supposes that those show the error rates that an isotonic fit to these does.
    """
    from scipy.optimize import isotonic_regression
    from scipy.special import betainc

    _, level, counts = np.unique(-np.asarray(confidence, float), return_inverse=True, return_counts=True)
    rates = isotonic_regression(np.bincount(level, np.logical_not(correct)) / counts, weights=counts).x
    share, errors = counts.cumsum() / len(level), (rates * counts).cumsum() / len(level)
    p_values = betainc((share - errors) * tested, errors * tested + 1, 1 - risk)  # The binomial's, smoothed.
    return float(share[p_values <= (1 - probability) / 2].max(initial=0))


def risk_threshold(
    confidence: ArrayLike,
    correct: ArrayLike,
    risk: float = 0.1,
    probability: float = DEFAULT_PROBABILITY,
    *,
    pilot: tuple[ArrayLike, ArrayLike] | None = None,
) -> float | None:
    """A threshold at or above which at most `risk` of the answers are wrong, or None if none is shown to be.

    This is Learn then Test (Angelopoulos et al. 2021). Candidate thresholds are tested in falling order,
    each with an exact binomial test, and the lowest that passes is returned.

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.
        risk: The highest acceptable error rate among the answers that pass.
        probability: The probability, over the sample of labels, with which the guarantee holds.
        pilot: The confidences and outcomes of other questions. They choose the candidates and take no
            part in a test. By default, a part of the rows is held out for this.
    """
    from mapie.risk_control import control_fwer
    from scipy.stats import binom

    check_rates(risk=risk, probability=probability)
    needed = labels_needed(risk, probability)
    if pilot is None:
        values, hits = labelled(confidence, correct, math.ceil(needed * 5 / 4) + 5)
        size = min(len(values) // 5, max(PILOT_ROWS, len(values) // 10))
        apart = np.random.default_rng(0).permutation(len(values)) < size
        pilot, values, hits = (values[apart], hits[apart]), values[~apart], hits[~apart]
    else:
        values, hits = labelled(confidence, correct, needed, both=False)
    pilot_values, pilot_hits = map(on_host, checked(*pilot))
    thresholds, (first, second) = _plan(pilot_values, pilot_hits, risk, len(values))
    answered, wrong = _at_least(values, thresholds), _at_least(values[~hits], thresholds)
    p_values = binom.cdf(wrong, answered, risk)
    # Alpha is split equally between two fixed sequences of tests. If the first rejects every hypothesis up
    # to the start of the second, the second is tested at the whole alpha (the fallback method, Wiens 2003).
    alpha = 1 - probability
    early = first + control_fwer(p_values[first:], alpha / 2, "fixed_sequence")
    second_alpha = alpha if len(early) >= second - first else alpha / 2
    passed = np.r_[early, second + control_fwer(p_values[second:], second_alpha, "fixed_sequence")]
    return float(thresholds[passed.max()]) if len(passed) else None


def conformal_cutoff(
    gold_scores: ArrayLike, coverage: float = 0.9, probability: float = DEFAULT_PROBABILITY
) -> float:
    """The options that score at least this hold the right one for `coverage` of the questions.

    This is split conformal prediction. The cutoff is the order statistic whose coverage holds conditionally
    on the labelled sample (Vovk 2012), and not only on average over samples.

    Args:
        gold_scores: The score, from 0 to 1, of each labelled question's right option.
        coverage: The share of questions whose answer set must hold the right option.
        probability: The probability, over the sample of labels, with which the guarantee holds.
    """
    from scipy.stats import binom

    check_rates(coverage=coverage, probability=probability)
    scores = np.sort(on_host(checked(gold_scores, np.ones(np.shape(gold_scores)))[0]))
    allowed = binom.cdf(np.arange(len(scores)), len(scores), 1 - coverage) <= 1 - probability
    if not allowed.any():
        least = labels_needed(1 - coverage, probability)
        raise InputError(f"too few labels: there are {len(scores):,}, and this needs at least {least:,}")
    return float(scores[allowed][-1])


def check_rates(**rates: float | None) -> None:
    for name, rate in rates.items():
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < 1):
            raise InputError(f"{name} must be above 0 and below 1, such as 0.1 for 10%, not {rate!r}")


def _plan(
    values: NDArray[np.float64], hits: NDArray[np.bool_], risk: float, tested: int
) -> tuple[NDArray[np.float64], list[int]]:
    """The candidate thresholds in falling order, and the two positions at which testing starts.

    The highest thresholds accept too few answers for a test to pass, so testing starts where the pilot
    predicts the most power: once by its empirical error rates, and once by a logistic fit to them, which
    has less variance where it fits.
    """
    thresholds = np.unique(np.quantile(values, np.arange(CANDIDATES) / CANDIDATES, method="lower"))[::-1]
    answered, wrong = _at_least(values, thresholds), _at_least(values[hits == 0], thresholds)
    counted = (risk - (wrong + 0.5) / (answered + 1)) * np.sqrt(answered)

    curve = Platt(*logistic_curve(values, hits == 1))
    rate = np.cumsum([1 - curve(value) for value in np.sort(values)[::-1]])[answered - 1] / answered
    size = answered * tested / len(values)
    room = (risk - rate) * size - np.sqrt(size * risk * (1 - risk))
    fitted = room / np.sqrt(size * rate * (1 - rate) + 1)
    return thresholds, sorted([int(counted.argmax()), int(fitted.argmax())])


def _at_least(values: NDArray[np.float64], thresholds: NDArray[np.float64]) -> NDArray[np.intp]:
    return len(values) - np.searchsorted(np.sort(values), thresholds)
