"""Maps from a confidence to the chance of being right, fitted on labels. Each is a few plain numbers."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marc_engine.errors import InputError
from marc_engine.metrics.inputs import checked, on_host

MIN_ROWS = 10
END_ROWS = 20
"""The lowest and the highest step of an isotonic line each rest on this many labels, never on a lucky one."""
EDGE = 1e-6
"""Keeps the logit of a confidence of 0 or 1 finite."""


@dataclass(frozen=True)
class Platt:
    """A logistic curve over the confidence's logit (Platt 1999).

    >>> round(Platt(slope=0.5, intercept=0.0)(0.9), 9)
    0.75
    """

    slope: float
    intercept: float
    highest: float = 1.0
    """The curve is level above this confidence, since too few labels showed what a higher one is worth."""

    @classmethod
    def fit(cls, confidence: ArrayLike, correct: ArrayLike, support: int = 1) -> Self:
        """A confidence that is constant, or that ranks the wrong way, gets a slope of 0.

        The curve rises only as far as `support` labels reach.
        """
        values, hits = labelled(confidence, correct, MIN_ROWS)
        return cls(*logistic_curve(values, hits), highest=float(np.sort(values)[-support:][0]))

    def __call__(self, confidence: float) -> float:
        log_odds = self.slope * float(logit(min(confidence, self.highest))) + self.intercept
        return (1 + math.tanh(log_odds / 2)) / 2


@dataclass(frozen=True)
class Isotonic:
    """A rising line through these points, and level beyond them (Zadrozny and Elkan 2002).

    >>> Isotonic((0.25, 0.75), (0.5, 1.0))(0.5)
    0.75
    """

    confidence: tuple[float, ...]
    chance: tuple[float, ...]

    @classmethod
    def fit(cls, confidence: ArrayLike, correct: ArrayLike) -> Self:
        from sklearn.isotonic import IsotonicRegression

        values, hits = labelled(confidence, correct, MIN_ROWS)
        ranked, end = np.sort(values), min(END_ROWS, len(values) // 2)
        line = IsotonicRegression().fit(values.clip(ranked[end - 1], ranked[-end]), _targets(hits))
        return cls(tuple(line.X_thresholds_.tolist()), tuple(line.y_thresholds_.tolist()))

    def __call__(self, confidence: float) -> float:
        return float(np.interp(confidence, self.confidence, self.chance))


def labelled(
    confidence: ArrayLike, correct: ArrayLike, least: int, *, both: bool = True
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The two columns, if they hold `least` rows, and with `both`, right and wrong ones."""
    values, hits = map(on_host, checked(confidence, correct))
    if len(hits) < least:
        raise InputError(f"too few labels: there are {len(hits):,}, and this needs at least {least:,}")
    if both and (hits.all() or not hits.any()):
        outcome = "right" if hits.any() else "wrong"
        raise InputError(f"all {len(hits):,} answers are {outcome}, and this needs both right and wrong ones")
    return values, hits == 1


def logistic_curve(values: NDArray[np.float64], hits: NDArray[np.bool_]) -> tuple[float, float]:
    """Platt's slope and intercept, for any rows."""
    from sklearn.linear_model import LogisticRegression

    x, targets = logit(values), _targets(hits)
    if np.ptp(x) > 1e-9:
        scaled = (x - x.mean()) / x.std()
        # Heavy rows make the penalty negligible.
        curve = LogisticRegression(solver="newton-cholesky").fit(
            np.tile(scaled, 2)[:, None], np.repeat([1, 0], len(x)), 1e6 * np.r_[targets, 1 - targets]
        )
        if (slope := curve.coef_[0, 0] / x.std()) > 0:
            return float(slope), float(curve.intercept_[0] - slope * x.mean())
    return 0.0, float(logit(targets.mean()))


def _targets(hits: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Platt's smoothed outcomes, with which no number of labels gives a certainty."""
    right, wrong = hits.sum(), (~hits).sum()
    return np.where(hits, (right + 1) / (right + 2), 1 / (wrong + 2))


def logit(confidence: Any) -> Any:
    inside = np.clip(confidence, EDGE, 1 - EDGE)
    return np.log(inside / (1 - inside))
