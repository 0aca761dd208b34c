"""The scores of one set of answers with their intervals, and the difference between two such sets."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.metrics.bootstrap import Difference, ScoreEstimate, differs, resample_statistic
from marc_engine.metrics.proportions import mcnemar, newcombe, wilson
from marc_engine.questions.kinds import LETTERS, f1_over_options
from marc_engine.runs.progress import commonest_answer
from marc_engine.runs.scores import Decisions, Scores

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Method:
    """ECE has `bins` bins, and a bootstrap's interval comes from `draws` resamples under `seed`."""

    bins: int = 5
    draws: int = 1000
    seed: int = 0


class Majority(NamedTuple):
    """The commonest gold answer, and the accuracy of always giving it."""

    answer: str
    accuracy: float


@dataclass(frozen=True)
class Scorecard:
    stated: NDArray[np.float64]
    right: NDArray[np.bool_]
    """These two have a row for each question. A missing confidence is NaN."""
    chance: float | None
    majority: Majority | None
    scores: dict[str, ScoreEstimate]
    """Each of `SCORES`, and `f1` if some questions have several right answers."""
    f1: NDArray[np.float64]
    """For each question; NaN but for those."""
    f1_of_every_option: float | None = None

    @classmethod
    def of(cls, decisions: Decisions, rows: Rows, method: Method, source: Scores | None = None) -> Self:
        """`source` holds the questions, from which the baselines come."""
        confidence, correct = decisions.confidence[rows], decisions.correct[rows]
        values: dict[str, float | None] = dict.fromkeys(metrics.SCORES)
        draws = dict.fromkeys(metrics.SCORES, np.empty(0))
        chance, majority = math.nan, None
        if len(rows):
            values = metrics.scores(confidence, correct, method.bins)
            draws = metrics.resample(confidence, correct, method.bins, method.draws, method.seed)
            if source:
                chance = float(source.chance[rows].mean())
                answer, count = commonest_answer(Counter(source.accepted[rows].tolist()))
                majority = Majority(answer, count / len(rows))
        why = _why_undefined(correct, ~np.isnan(confidence))
        scores = {name: ScoreEstimate.of(value, draws[name], why) for name, value in values.items()}
        scores["accuracy"] = replace(scores["accuracy"], interval=wilson(int(correct.sum()), len(rows)))
        f1 = np.full(len(rows), np.nan) if decisions.f1 is None else decisions.f1[rows]
        of_every_option = None
        if (several := ~np.isnan(f1)).any():
            scores["f1"] = _mean(f1[several], method)
            if source:
                sets = zip(source.n_options[rows[several]], source.accepted[rows[several]], strict=True)
                of_every_option = fmean(f1_over_options(LETTERS[:n], right) or 0 for n, right in sets)
        return cls(
            confidence, correct, None if math.isnan(chance) else chance, majority, scores, f1, of_every_option
        )

    @property
    def n(self) -> int:
        return len(self.right)

    @cached_property
    def confidence(self) -> NDArray[np.float64]:
        """Of the answers that have one."""
        return self.stated[~np.isnan(self.stated)]

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        """Of the answers that have a confidence."""
        return self.right[~np.isnan(self.stated)]

    @property
    def constant(self) -> dict[str, float | None]:
        """The scores of the same answers, had each stated the accuracy as its confidence."""
        if not len(self.correct):
            return dict.fromkeys(metrics.SCORES)
        flat = metrics.scores(np.full(len(self.correct), self.correct.mean()), self.correct)
        exact = {name: value and round(value, 9) + 0.0 for name, value in flat.items()}
        return exact | {"accuracy": self.scores["accuracy"].value}


def difference(before: Scorecard, after: Scorecard, *, paired: bool = True) -> dict[str, Difference]:
    """For each score, and `ece_relative`: ECE's change as a share of what it was.

    A pair holds the same questions in one order, and was resampled with one seed.
    """
    count = (
        int((differs(before.stated, after.stated) | (before.right != after.right)).sum()) if paired else None
    )
    changes = {name: Difference.of(before.scores[name], after.scores[name], count) for name in metrics.SCORES}
    if before.n and after.n:
        changes["accuracy"] = (mcnemar if paired else newcombe)(before.right, after.right)
    if "f1" in before.scores and "f1" in after.scores:
        aligned = paired and np.array_equal(np.isnan(before.f1), np.isnan(after.f1))
        if aligned or not paired:
            differing = int(differs(before.f1, after.f1).sum()) if paired else None
            changes["f1"] = Difference.of(before.scores["f1"], after.scores["f1"], differing)
    return changes | {
        "ece_relative": Difference.of(before.scores["ece"], after.scores["ece"], count, relative=True)
    }


def _mean(values: NDArray[np.float64], method: Method) -> ScoreEstimate:
    sample = values if len(values) > 1 else values.repeat(2)  # SciPy refuses a sample of one.
    draws = resample_statistic(np.mean, sample, draws=method.draws, seed=method.seed)
    return ScoreEstimate.of(float(values.mean()), draws, "")


def _why_undefined(correct: NDArray[np.bool_], has_confidence: NDArray[np.bool_]) -> str:
    if not len(correct):
        return "No score is defined where no question has a gold answer."
    if not has_confidence.any():
        return "Only accuracy is defined where no answer has a confidence."
    outcome = "right" if correct[has_confidence].all() else "wrong"
    return f"AUROC and Brier skill are undefined where every answer with a confidence is {outcome}."
