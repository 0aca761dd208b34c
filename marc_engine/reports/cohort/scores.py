"""The scores of a task's decisions, and the paired bootstrap test between two sets of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.metrics.bootstrap import TAIL, Difference, ScoreEstimate, differs, resample_statistic
from marc_engine.metrics.proportions import wilson
from marc_engine.reports.cohort.cohort import Answers, Column
from marc_engine.reports.scorecard import Method

RATES = ("f1", "recall", "specificity", "precision", "npv", "accuracy")
SCORES = ("auroc", *RATES)
TESTED = ("auroc", "f1")
EXACT_CASES = 1000
"""Up to this many cases with different decisions, a change in F1 has an exact test."""
_UNDEFINED = {
    "auroc": "AUROC is undefined unless both positive and negative cases have a decision.",
    "f1": "F1 is undefined where no case is positive, or decided to be.",
    "recall": "Recall is undefined where no case is positive.",
    "specificity": "Specificity is undefined where no case is negative.",
    "precision": "Precision is undefined where no case is decided to be positive.",
    "npv": "NPV is undefined where no case is decided to be negative.",
    "accuracy": "Accuracy is undefined where no case has a label.",
}


@dataclass(frozen=True)
class TaskScores:
    n: int
    positives: int
    undecided: int
    scores: dict[str, ScoreEstimate]


def card(answers: Answers, method: Method) -> TaskScores:
    answers = answers.of(answers.labelled)
    undecided = int(np.isnan(answers.probability).sum())
    return TaskScores(len(answers.label), int(answers.label.sum()), undecided, _estimates(answers, method))


def scores(answers: Answers) -> dict[str, float | None]:
    """Each of `SCORES` over the labelled cases, or None where its divisor is 0."""
    answers = answers.of(answers.labelled)
    decided = answers.of(~np.isnan(answers.probability))
    area = metrics.auroc(decided.probability, decided.label) if len(decided.label) else None
    rates = zip(RATES, _rates(_cells(answers)).tolist(), strict=True)
    return {"auroc": area} | {name: None if np.isnan(rate) else rate for name, rate in rates}


def changes(answers: Answers, reference: Answers, method: Method) -> dict[str, Difference]:
    """For each of `TESTED`, on the cases that both were given."""
    shared = answers.labelled & reference.labelled
    old, new = reference.of(shared), answers.of(shared)
    before, after = _estimates(old, method), _estimates(new, method)
    discordant = int((old.wrong != new.wrong).sum())
    area = Difference.of(
        before["auroc"], after["auroc"], int(differs(old.probability, new.probability).sum())
    )
    f1 = Difference.of(before["f1"], after["f1"], discordant)
    if f1.value is not None and 0 < discordant <= EXACT_CASES:
        f1 = replace(f1, p=(p := _f1_permutation_p(old, new)))
        if p > 2 * TAIL and f1.interval and not f1.interval.low <= 0 <= f1.interval.high:
            f1 = replace(f1, interval=None, why="A range that the exact test contradicts is not shown.")
    return {"auroc": area, "f1": f1}


def _f1_permutation_p(old: Answers, new: Answers) -> float:
    """Two-sided, over every way to swap the two decisions within cases: McNemar's argument, for F1."""
    from scipy.stats import binom

    positive, discordant, both_wrong = old.label == 1, old.wrong != new.wrong, old.wrong & new.wrong
    positives, negatives = (discordant & positive).sum(), (discordant & ~positive).sum()

    def f1(fn: Any, fp: Any) -> Any:
        """With these errors among the discordant cases."""
        tp = positive.sum() - (both_wrong & positive).sum() - fn
        return 2 * tp / np.maximum(2 * tp + fn + fp + both_wrong.sum(), 1)

    fn, fp = np.ogrid[: positives + 1, : negatives + 1]
    gaps = np.abs(f1(fn, fp) - f1(positives - fn, negatives - fp))
    observed = gaps[(discordant & positive & new.wrong).sum(), (discordant & ~positive & new.wrong).sum()]
    chances = binom.pmf(fn, positives, 0.5) * binom.pmf(fp, negatives, 0.5)
    return min(float(chances[gaps >= observed - 1e-12].sum()), 1.0)


def _cells(answers: Answers) -> NDArray[np.int8]:
    """Each case's cell of the confusion matrix: TN, FP, TP or FN, from 0."""
    return (2 * answers.label + answers.wrong).astype(np.int8)


def _counts(cells: NDArray[np.int8], axis: int = -1) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The numerator and the denominator of each of `RATES`."""
    tn, fp, tp, fn = ((cells == cell).sum(axis) for cell in range(4))
    right = np.array([2 * tp, tp, tn, tp, tn, tp + tn])
    return right, right + np.array([fp + fn, fn, fp, fp, fn, fp + fn])


def _rates(cells: NDArray[np.int8], axis: int = -1) -> Column:
    with np.errstate(invalid="ignore"):
        return np.divide(*_counts(cells, axis))


def _estimates(answers: Answers, method: Method) -> dict[str, ScoreEstimate]:
    """One seed draws the same cases for any two sets of answers to them."""
    draws = dict.fromkeys(SCORES, np.empty(0))
    if len(answers.label) > 1:
        rates = resample_statistic(_rates, _cells(answers), draws=method.draws, seed=method.seed)
        resampled = metrics.resample(answers.probability, answers.label, draws=method.draws, seed=method.seed)
        draws = {"auroc": resampled["auroc"], **dict(zip(RATES, rates, strict=True))}
    found = {
        name: ScoreEstimate.of(value, draws[name], _UNDEFINED[name])
        for name, value in scores(answers).items()
    }
    for name, count, n in zip(RATES, *_counts(_cells(answers)), strict=True):
        if name != "f1":  # The others are proportions.
            found[name] = replace(found[name], interval=wilson(int(count), int(n)), undefined_draws=0)
    return found
