"""The scores of a task's decisions, and the paired bootstrap test between two sets of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.metrics.bootstrap import Difference, ScoreEstimate, resample_statistic
from marc_engine.reports.cohort.cohort import Answers, Column
from marc_engine.reports.scorecard import Method

RATES = ("f1", "recall", "specificity", "precision", "npv", "accuracy")
SCORES = ("auroc", *RATES)
TESTED = ("auroc", "f1")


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
    before, after = (_estimates(each.of(shared), method) for each in (reference, answers))
    return {name: Difference.of(before[name], after[name]) for name in TESTED}


def _cells(answers: Answers) -> NDArray[np.int8]:
    """Each case's cell of the confusion matrix: TN, FP, TP or FN, from 0."""
    return (2 * answers.label + answers.wrong).astype(np.int8)


def _rates(cells: NDArray[np.int8], axis: int = -1) -> Column:
    tn, fp, tp, fn = ((cells == cell).sum(axis) for cell in range(4))
    right = np.array([2 * tp, tp, tn, tp, tn, tp + tn])
    wrong = np.array([fp + fn, fn, fp, fp, fn, fp + fn])
    with np.errstate(invalid="ignore"):
        return right / (right + wrong)


def _estimates(answers: Answers, method: Method) -> dict[str, ScoreEstimate]:
    """One seed draws the same cases for any two sets of answers to them."""
    draws = dict.fromkeys(SCORES, np.full(1, np.nan))
    if len(answers.label) > 1:
        rates = resample_statistic(_rates, _cells(answers), draws=method.draws, seed=method.seed)
        resampled = metrics.resample(answers.probability, answers.label, draws=method.draws, seed=method.seed)
        draws = {"auroc": resampled["auroc"], **dict(zip(RATES, rates, strict=True))}
    return {name: ScoreEstimate.of(value, draws[name]) for name, value in scores(answers).items()}
