"""The scores of one set of answers with their intervals, and the difference between two such sets."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.metrics.bootstrap import Difference, ScoreEstimate
from marc_engine.runs.scores import Decisions

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Method:
    """ECE has `bins` bins, and each interval comes from `draws` bootstrap resamples under `seed`."""

    bins: int = 5
    draws: int = 1000
    seed: int = 0


@dataclass(frozen=True)
class Scorecard:
    confidence: NDArray[np.float64]
    correct: NDArray[np.bool_]
    """These two are of the answers that have a confidence."""
    n: int
    chance: float | None
    scores: dict[str, ScoreEstimate]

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
            scores={name: ScoreEstimate.of(value, draws[name]) for name, value in values.items()},
        )

    @property
    def constant(self) -> dict[str, float | None]:
        """The scores of the same answers, had each stated the accuracy as its confidence."""
        if not len(self.correct):
            return dict.fromkeys(metrics.SCORES)
        flat = metrics.scores(np.full(len(self.correct), self.correct.mean()), self.correct)
        exact = {name: value and round(value, 9) + 0.0 for name, value in flat.items()}
        return exact | {"accuracy": self.scores["accuracy"].value}


def difference(before: Scorecard, after: Scorecard) -> dict[str, Difference]:
    """For each score, and `ece_relative`: ECE's change as a share of what it was."""
    changes = {name: Difference.of(before.scores[name], after.scores[name]) for name in metrics.SCORES}
    return changes | {"ece_relative": Difference.of(before.scores["ece"], after.scores["ece"], relative=True)}
