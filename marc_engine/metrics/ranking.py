"""Whether right answers get more confidence than wrong ones. No result depends on the order of the rows."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marc_engine.metrics.inputs import checked, on_host
from marc_kernels import scores as kernels

Curve = tuple[NDArray[np.float64], NDArray[np.float64]]


def auroc(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """The chance that a right answer outranks a wrong one, a tie counting half. None for one class.

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.

    >>> auroc([0.9, 0.8, 0.9, 0.8], [1, 1, 0, 0])
    0.5
    """
    area = kernels.auroc(*checked(confidence, correct))
    return None if math.isnan(area) else area


def roc(confidence: ArrayLike, correct: ArrayLike) -> Curve | None:
    """The shares of wrong and of right answers kept, as the threshold falls. None for one class.

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.
    """
    kept, wrong = _kept(confidence, correct)
    right = kept - wrong
    return (wrong / wrong[-1], right / right[-1]) if wrong[-1] and right[-1] else None


def risk_coverage(confidence: ArrayLike, correct: ArrayLike) -> Curve:
    """The share of answers kept, and the error rate among them, at each threshold from the highest down.

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.
    """
    kept, wrong = _kept(confidence, correct)
    return kept[1:] / kept[-1], wrong[1:] / kept[1:]


def aurc(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The area under the risk-coverage curve: the mean over k of the error rate of the k surest answers.

    Tied answers count as their mean over every order.

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.

    >>> aurc([0.9, 0.1], [1, 0])
    0.25
    """
    kept, wrong = _kept(confidence, correct)
    k = np.arange(1, kept[-1] + 1)
    return float((np.interp(k, kept, wrong) / k).mean())


def _kept(confidence: ArrayLike, correct: ArrayLike) -> Curve:
    """How many answers, and how many wrong ones, each threshold keeps. The first keeps none."""
    values, hits = map(on_host, checked(confidence, correct))
    _, level = np.unique(-values, return_inverse=True)
    return np.r_[0, np.bincount(level).cumsum()], np.r_[0, np.bincount(level, hits == 0).cumsum()]
