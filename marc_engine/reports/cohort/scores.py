"""The scores of a task's decisions, and the paired bootstrap test between two sets of them."""

from dataclasses import dataclass
from warnings import catch_warnings

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.reports.cohort.cohort import Answers, Column
from marc_engine.reports.scorecard import Estimate, Method

RATES = ("f1", "recall", "specificity", "precision", "npv", "accuracy")
SCORES = ("auroc", *RATES)
TESTED = ("auroc", "f1")
BATCH = 2_000_000
"""Resampled cases in memory at once."""


@dataclass(frozen=True)
class Card:
    n: int
    positives: int
    undecided: int
    scores: dict[str, Estimate]


@dataclass(frozen=True)
class Change:
    """A score less its reference's, on the same cases."""

    value: float | None
    interval: metrics.Interval | None
    p: float | None


def card(answers: Answers, method: Method) -> Card:
    answers = answers.of(answers.labelled)
    values, draws = scores(answers), _draws(answers, method)
    estimates = {name: Estimate.of(values[name], draws[name]) for name in SCORES}
    return Card(
        len(answers.label), int(answers.label.sum()), int(np.isnan(answers.probability).sum()), estimates
    )


def scores(answers: Answers) -> dict[str, float | None]:
    """Each of `SCORES` over the labelled cases, or None where its divisor is 0."""
    answers = answers.of(answers.labelled)
    decided = answers.of(~np.isnan(answers.probability))
    area = metrics.auroc(decided.probability, decided.label) if len(decided.label) else None
    rates = zip(RATES, _rates(_cells(answers)).tolist(), strict=True)
    return {"auroc": area} | {name: None if np.isnan(rate) else rate for name, rate in rates}


def changes(answers: Answers, reference: Answers, method: Method) -> dict[str, Change]:
    """For each of `TESTED`. The p-value is two-sided, from the share of resamples on each side of 0."""
    shared = answers.labelled & reference.labelled
    pair = answers.of(shared), reference.of(shared)
    (new, old), (new_draws, old_draws) = map(scores, pair), (_draws(each, method) for each in pair)
    found = {}
    for name in TESTED:
        after, before, draws = new[name], old[name], new_draws[name] - old_draws[name]
        value, interval = Estimate.of(None if after is None or before is None else after - before, draws)
        draws = draws[np.isfinite(draws)]
        tail = (min((draws <= 0).sum(), (draws >= 0).sum()) + 1) / (len(draws) + 1)
        found[name] = Change(value, interval, min(2 * float(tail), 1.0) if interval else None)
    return found


def _cells(answers: Answers) -> NDArray[np.int8]:
    """Each case's cell of the confusion matrix: TN, FP, TP or FN, from 0."""
    return (2 * answers.label + answers.wrong).astype(np.int8)


def _rates(cells: NDArray[np.int8], axis: int = -1) -> Column:
    tn, fp, tp, fn = ((cells == cell).sum(axis) for cell in range(4))
    right = np.array([2 * tp, tp, tn, tp, tn, tp + tn])
    wrong = np.array([fp + fn, fn, fp, fp, fn, fp + fn])
    with np.errstate(invalid="ignore"):
        return right / (right + wrong)


def _draws(answers: Answers, method: Method) -> dict[str, Column]:
    """One seed picks the same cases for any two sets of answers to them."""
    from scipy import stats

    if (n := len(answers.label)) < 2:
        return dict.fromkeys(SCORES, np.full(1, np.nan))
    area = metrics.resample(answers.probability, answers.label, draws=method.draws, seed=method.seed)["auroc"]
    # SciPy's own interval is not used, and is undefined for a NaN draw.
    with catch_warnings(action="ignore"):
        rates = stats.bootstrap(
            (_cells(answers),),
            _rates,
            n_resamples=method.draws,
            batch=max(BATCH // n, 1),
            method="percentile",
            rng=method.seed,
        ).bootstrap_distribution
    return {"auroc": area, **dict(zip(RATES, rates, strict=True))}
