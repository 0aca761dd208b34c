"""Every score at once, and the percentile bootstrap (Efron 1979) of a score or of a paired difference."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self
from warnings import catch_warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marc_engine.metrics.calibration import brier, brier_skill, ece, inner_edges
from marc_engine.metrics.inputs import checked, whole
from marc_engine.metrics.ranking import aurc, auroc
from marc_kernels import scores as kernels
from marc_kernels.scores.layout import Sum

SCORES = ("accuracy", "ece", "ece_equal_mass", "auroc", "brier", "brier_skill", "mean_confidence", "aurc")
MAX_DRAWS = 100_000
TAIL = 0.025
"""Every interval is one of 95%."""
MIN_DIFFERING = 6
"""With m rows that differ, an exact paired test of any score gives a p of at least 2 / 2^m."""
BATCH = 2_000_000
"""Resampled rows in memory at once."""


class Interval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class ScoreEstimate:
    value: float | None
    interval: Interval | None
    draws: NDArray[np.float64] = field(compare=False, repr=False)
    undefined_draws: int = 0
    """The draws that have no value, and that the interval leaves out."""
    why: str | None = None
    """A sentence on why there is no value."""

    @classmethod
    def of(cls, value: float | None, draws: NDArray[np.float64], why: str) -> Self:
        if value is None:
            return cls(None, None, draws, why=why)
        return cls(value, interval(draws), draws, int(np.isnan(draws).sum()))


@dataclass(frozen=True)
class Difference:
    value: float | None
    interval: Interval | None
    p: float | None
    """Two-sided."""
    undefined_draws: int = 0
    why: str | None = None
    """A sentence on why there is no value, or no interval."""

    @classmethod
    def of(
        cls, before: ScoreEstimate, after: ScoreEstimate, differing: int | None = None, relative: bool = False
    ) -> Self:
        """After less before, or with `relative` that as a share of before.

        It is paired if both drew the same rows, and `differing` is then the number of rows on which they
        differ. The p-value is from the share of the draws on each side of 0.
        """
        if before.value is None or after.value is None:
            return cls(None, None, None, why=before.why or after.why)
        if relative and before.value <= 1e-9:
            return cls(None, None, None, why="A relative change from 0 is undefined.")
        value = (after.value - before.value) / (before.value if relative else 1)
        if differing and differing < MIN_DIFFERING:
            why = f"Answers that differ in under {MIN_DIFFERING} rows are too few for a bootstrap's range."
            return cls(value, None, None, why=why)
        with np.errstate(divide="ignore", invalid="ignore"):
            draws = after.draws / before.draws - 1 if relative else after.draws - before.draws
        ends, defined = interval(draws), draws[np.isfinite(draws)]
        tail = (min((defined <= 0).sum(), (defined >= 0).sum()) + 1) / (len(defined) + 1)
        return cls(value, ends, min(2 * float(tail), 1.0) if ends else None, len(draws) - len(defined))


def differs(before: NDArray[np.float64], after: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The rows whose values differ. Two missing values do not."""
    return (before != after) & ~(np.isnan(before) & np.isnan(after))


def scores(confidence: ArrayLike, correct: ArrayLike, bins: int = 5) -> dict[str, float | None]:
    """Each of `SCORES`, by name. A score that the data leave undefined is None.

    Args:
        confidence: From 0 to 1, for each answer. A row with NaN or None counts toward accuracy alone.
        correct: Whether each answer was right.
        bins: The number of ECE's bins.
    """
    values, hits = checked(confidence, correct, missing=True)
    stated = values == values
    measures: dict[str, Callable[[Any, Any], float | None]] = {
        "ece": partial(ece, bins=bins),
        "ece_equal_mass": partial(ece, bins=bins, binning="mass"),
        "auroc": auroc,
        "brier": brier,
        "brier_skill": brier_skill,
        "mean_confidence": lambda values, _: float(values.mean()),
        "aurc": aurc,
    }
    return {"accuracy": int(hits.sum()) / len(hits)} | {
        name: measure(values[stated], hits[stated]) if stated.any() else None
        for name, measure in measures.items()
    }


def resample(
    confidence: ArrayLike, correct: ArrayLike, bins: int = 5, draws: int = 1000, seed: int = 0
) -> dict[str, NDArray[np.float64]]:
    """Each of `SCORES` on each resample of the rows; NaN where a resample leaves it undefined.

    Args:
        confidence: From 0 to 1, for each answer. A row with NaN or None counts toward accuracy alone.
        correct: Whether each answer was right.
        bins: The number of ECE's bins. Equal-mass bins keep the edges of the sample itself.
        draws: The number of resamples.
        seed: One seed draws the same rows from any two samples of one size, which pairs their results.
    """
    values, hits = checked(confidence, correct, missing=True)
    stated = values[values == values]
    width = inner_edges(stated, bins, "width")
    edges = np.stack([width, inner_edges(stated, bins, "mass") if len(stated) else width])
    draws, seed = whole("draws", draws, 1, MAX_DRAWS), whole("seed", seed, 0, 2**63 - 1)
    sums = kernels.bootstrap(values, hits, edges, draws, seed).T
    rows = _nonzero(sums[Sum.RIGHT] + sums[Sum.WRONG])
    pairs = _nonzero(sums[Sum.RIGHT] * sums[Sum.WRONG])
    return {
        "accuracy": sums[Sum.ALL_RIGHT] / len(values),
        "ece": sums[Sum.GAPS] / rows,
        "ece_equal_mass": sums[Sum.GAPS + 1] / rows,
        "auroc": sums[Sum.PAIRS] / pairs,
        "brier": sums[Sum.SQUARED_ERROR] / rows,
        "brier_skill": 1 - sums[Sum.SQUARED_ERROR] * rows / pairs,
        "mean_confidence": sums[Sum.CONFIDENCE] / rows,
        "aurc": sums[Sum.RISK] / rows,
    }


def resample_statistic(statistic: Callable[..., Any], *columns: Any, draws: int, seed: int) -> Any:
    """As `resample`, for a `statistic(*columns, axis)` that has no kernel. The draws are the last axis."""
    from scipy.stats import bootstrap

    batch = max(BATCH // len(columns[0]), 1)
    with catch_warnings(action="ignore"):  # SciPy's own interval, which is not used, fails on a NaN draw.
        return bootstrap(
            columns, statistic, n_resamples=draws, batch=batch, paired=True, method="percentile", rng=seed
        ).bootstrap_distribution


def interval(draws: NDArray[np.float64]) -> Interval | None:
    """The middle 95% of the draws; None if they are all the same, which says nothing of the error.

    Args:
        draws: One score on each resample, as `resample` gives it. Those that are NaN are left out.
    """
    defined = draws[np.isfinite(draws)]
    if not len(defined) or np.ptp(defined) < 1e-12:
        return None
    return Interval(*np.quantile(defined, [TAIL, 1 - TAIL]).tolist())


def _nonzero(divisor: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(divisor > 0, divisor, np.nan)
