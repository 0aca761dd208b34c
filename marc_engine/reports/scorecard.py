"""The scores of one set of answers with their intervals, and the difference between two such sets."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.metrics import Interval
from marc_engine.runs.scores import Decisions

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Method:
    bins: int = 5
    draws: int = 1000
    seed: int = 0


class Estimate(NamedTuple):
    value: float | None
    interval: Interval | None

    @classmethod
    def of(cls, value: float | None, draws: NDArray[np.float64]) -> Self:
        return cls(value, None if value is None else metrics.interval(draws))


@dataclass(frozen=True)
class Scorecard:
    confidence: NDArray[np.float64]
    correct: NDArray[np.bool_]
    """These two are of the answers that have a confidence."""
    n: int
    chance: float | None
    scores: dict[str, Estimate]
    draws: dict[str, NDArray[np.float64]]

    @classmethod
    def of(cls, decisions: Decisions, chance: NDArray[np.float64], rows: Rows, method: Method) -> Self:
        confidence, correct = decisions.confidence[rows], decisions.correct[rows]
        values: dict[str, float | None] = dict.fromkeys(metrics.SCORES)
        draws = dict.fromkeys(metrics.SCORES, np.full(1, np.nan))
        guessing = math.nan
        if len(rows):
            values = metrics.scores(confidence, correct, method.bins)
            draws = metrics.resample(confidence, correct, method.bins, method.draws, method.seed)
            guessing = float(chance[rows].mean())
        stated = ~np.isnan(confidence)
        return cls(
            confidence=confidence[stated],
            correct=correct[stated],
            n=len(rows),
            chance=None if math.isnan(guessing) else guessing,
            scores={name: Estimate.of(value, draws[name]) for name, value in values.items()},
            draws=draws,
        )

    @property
    def constant(self) -> dict[str, float | None]:
        """The scores of the same answers, had each stated the accuracy as its confidence."""
        if not len(self.correct):
            return dict.fromkeys(metrics.SCORES)
        flat = metrics.scores(np.full(len(self.correct), self.correct.mean()), self.correct)
        exact = {name: value and round(value, 9) + 0.0 for name, value in flat.items()}
        return exact | {"accuracy": self.scores["accuracy"].value}


def difference(before: Scorecard, after: Scorecard) -> dict[str, Estimate]:
    """After less before, for each score, and `ece_relative`: ECE's change as a share of what it was.

    The intervals are paired if both were resampled with one seed from the same questions in one order.
    """
    changes = {}
    for name in metrics.SCORES:
        old, new = before.scores[name].value, after.scores[name].value
        change = None if old is None or new is None else new - old
        changes[name] = Estimate.of(change, after.draws[name] - before.draws[name])
    change, old = changes["ece"].value, before.scores["ece"].value
    relative = change / old if change is not None and old and old > 1e-9 else None
    with np.errstate(divide="ignore", invalid="ignore"):
        return changes | {"ece_relative": Estimate.of(relative, after.draws["ece"] / before.draws["ece"] - 1)}
