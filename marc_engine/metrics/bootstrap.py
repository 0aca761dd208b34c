"""Every score at once, with percentile bootstrap intervals (Efron 1979).

Here a confidence may be NaN or None. Such a row counts toward accuracy, and toward nothing else.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marc_engine.metrics.calibration import brier, brier_skill, ece, inner_edges
from marc_engine.metrics.inputs import checked, whole
from marc_engine.metrics.ranking import aurc, auroc
from marc_kernels import scores as kernels
from marc_kernels.scores.layout import Sum

SCORES = ("accuracy", "ece", "ece_equal_mass", "auroc", "brier", "brier_skill", "mean_confidence", "aurc")
MAX_DRAWS = 100_000
LEVEL = 0.95


class Interval(NamedTuple):
    low: float
    high: float


def scores(confidence: ArrayLike, correct: ArrayLike, bins: int = 5) -> dict[str, float | None]:
    """Each of `SCORES`, by name."""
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

    One seed picks the same rows for any two sets of answers to the same questions, so the difference of two
    results is a paired bootstrap. Equal-mass bins keep the edges of the sample itself.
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


def interval(draws: NDArray[np.float64]) -> Interval | None:
    """The middle 95% of the draws that have a value.

    Draws that are all the same, as of one answer or of five wrong ones, say nothing of the error: None.
    """
    defined = draws[np.isfinite(draws)]
    if not len(defined) or np.ptp(defined) < 1e-12:
        return None
    tail = (1 - LEVEL) / 2
    return Interval(*np.quantile(defined, [tail, 1 - tail]).tolist())


def _nonzero(divisor: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(divisor > 0, divisor, np.nan)
