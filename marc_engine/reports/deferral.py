"""What passed without review, and whether a calibrator's guarantees held on these questions."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from marc_engine.metrics import Interval
from marc_engine.metrics.proportions import wilson
from marc_engine.reports.section import present
from marc_engine.reports.source import AnswerSource
from marc_engine.runs.scores import Scores


@dataclass(frozen=True)
class Proportion:
    count: int
    n: int
    value: float | None
    interval: Interval | None

    @classmethod
    def of(cls, flags: NDArray[np.bool_]) -> Self:
        count, n = int(flags.sum()), len(flags)
        return cls(count, n, count / n if n else None, wilson(count, n))


@dataclass(frozen=True)
class Guarantee:
    target: float
    observed: Proportion
    held: bool | None
    """Whether the observed share meets the target. None where no question tested it."""
    conclusive: bool
    """Whether the target lies outside the interval, so that sampling error does not explain the gap."""

    @classmethod
    def of(cls, target: float, observed: Proportion, *, at_most: bool) -> Self:
        if observed.value is None or observed.interval is None:
            return cls(target, observed, None, False)
        excess = round(observed.value - target, 12)
        held = excess <= 0 if at_most else excess >= 0
        return cls(target, observed, held, not observed.interval.low <= target <= observed.interval.high)


@dataclass(frozen=True)
class Deferrals:
    passed: Proportion
    """Of the labelled questions."""
    error: Proportion
    """The wrong ones among those that passed."""
    reasons: dict[str, int]
    """How many questions each reason deferred. A question may have several."""
    risk: Guarantee | None
    coverage: Guarantee | None

    @classmethod
    def of(cls, source: AnswerSource) -> Self:
        scores, calibrator = source.scores, source.scoring and source.scoring.calibrator
        labelled = present(scores.gold)
        passed = ~scores.deferred & present(scores.verdict.answer)
        error = Proportion.of(~scores.verdict.correct[labelled & passed])
        reasons = Counter(
            name for each in (() if scores.reasons is None else scores.reasons) for name in each
        )
        risk = coverage = None
        if calibrator and calibrator.risk is not None:
            risk = Guarantee.of(calibrator.risk, error, at_most=True)
        if calibrator and calibrator.coverage is not None:
            coverage = Guarantee.of(calibrator.coverage, _covered(scores), at_most=False)
        return cls(Proportion.of(passed[labelled]), error, dict(reasons.most_common()), risk, coverage)


def _covered(scores: Scores) -> Proportion:
    """Of the labelled questions with an answer set, those whose set holds a right option."""
    assert scores.answer_set is not None
    pairs = zip(scores.answer_set, scores.accepted, strict=True)
    held = [not set(letters).isdisjoint(right) for letters, right in pairs if right and letters is not None]
    return Proportion.of(np.array(held, bool))
