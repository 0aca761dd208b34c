"""Whether a confidence of 0.7 comes true 70% of the time."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marc_engine.errors import InputError
from marc_engine.metrics.inputs import checked, on_host, whole
from marc_kernels import scores as kernels

MAX_BINS = 1000

Binning = Literal["width", "mass"]


@dataclass(frozen=True)
class Reliability:
    """A reliability diagram. The confidence and accuracy of an empty bin are NaN."""

    edges: NDArray[np.float64]  # [bins + 1]
    count: NDArray[np.int64]
    confidence: NDArray[np.float64]
    accuracy: NDArray[np.float64]


def inner_edges(confidence: Any, bins: int, binning: Binning) -> NDArray[np.float64]:
    """Equal confidences always share a bin, so ties can leave equal-mass bins uneven or empty."""
    steps = np.arange(1, whole("bins", bins, 1, MAX_BINS))
    if binning == "width":
        return steps / bins  # 3 / 5 is the float 0.6; linspace gives the one above it
    if binning == "mass":
        return np.sort(on_host(confidence))[steps * len(confidence) // bins]
    raise InputError(f"binning must be 'width' or 'mass', not {binning!r}")


def reliability(
    confidence: ArrayLike, correct: ArrayLike, bins: int = 5, binning: Binning = "width"
) -> Reliability:
    """The count, mean confidence and accuracy of the answers in each bin of confidence.

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.
        bins: The number of bins.
        binning: "width" for bins of equal width, or "mass" for bins that hold equally many answers.
    """
    values, hits = checked(confidence, correct)
    edges = inner_edges(values, bins, binning)
    count, total, right = kernels.bin_totals(values, hits, edges).T
    with np.errstate(invalid="ignore"):
        return Reliability(np.r_[0, edges, 1], count.astype(np.int64), total / count, right / count)


def ece(confidence: ArrayLike, correct: ArrayLike, bins: int = 5, binning: Binning = "width") -> float:
    """Expected calibration error (Guo et al. 2017), by default over [0, 0.2), [0.2, 0.4) ... [0.8, 1].

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.
        bins: The number of bins.
        binning: "width" for bins of equal width, or "mass" for bins that hold equally many answers.

    >>> round(ece([0.6, 0.7], [1, 0]), 9)
    0.15
    """
    values, hits = checked(confidence, correct)
    _, total, right = kernels.bin_totals(values, hits, inner_edges(values, bins, binning)).T
    return float(np.abs(total - right).sum() / len(values))


def brier(confidence: ArrayLike, correct: ArrayLike) -> float:
    """The mean squared error of the confidence (Brier 1950).

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.

    >>> brier([1.0, 0.5], [1, 0])
    0.125
    """
    values, hits = checked(confidence, correct)
    return float(((values - hits * 1) ** 2).mean())


def brier_skill(confidence: ArrayLike, correct: ArrayLike) -> float | None:
    """The gain in Brier score over always stating the accuracy: 1 is perfect, and below 0 is worse.

    Args:
        confidence: From 0 to 1, for each answer.
        correct: Whether each answer was right.

    >>> brier_skill([1.0, 0.5], [1, 0])
    0.5
    """
    values, hits = checked(confidence, correct)
    accuracy = int(hits.sum()) / len(hits)
    return 1 - brier(values, hits) / (accuracy * (1 - accuracy)) if 0 < accuracy < 1 else None
