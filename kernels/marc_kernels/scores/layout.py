"""What the two forms of the kernels agree on."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

# SplitMix64 (Steele, Lea and Flood 2014). Its n-th output needs none of the earlier ones.
GAMMA, MIX_1, MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


class Sum(IntEnum):
    """The columns of `bootstrap`. All but the first are over the rows that have a confidence."""

    ALL_RIGHT = 0
    RIGHT = 1
    WRONG = 2
    CONFIDENCE = 3
    SQUARED_ERROR = 4
    PAIRS = 5  # (right, wrong) pairs that confidence orders so, a tie counting half
    RISK = 6  # the error rate of the k most confident rows, summed over k; ties in random order
    GAPS = 7  # |summed confidence - correct rows|, summed over the bins; one column for each binning


def bounds(edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Inner edges with the outer two added, so that every bin is half open."""
    return np.pad(edges, [(0, 0)] * (edges.ndim - 1) + [(1, 1)], constant_values=(0, np.inf))


def harmonic(rows: int) -> NDArray[np.float64]:
    """The sums 1 + 1/2 + ... + 1/k, for k from 0 to `rows`."""
    return np.append(0, np.cumsum(1 / np.arange(1, rows + 1)))
