"""Kernels that score answers. Each takes NumPy arrays, for its Numba form, or tensors, for its Triton form.

`confidence` is float64 from 0 to 1 and `correct` is bool, both contiguous and of one length. Nothing here
checks them: `marc_engine.metrics` does.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from marc_kernels.scores import cpu

if TYPE_CHECKING:
    from torch import Tensor

type Array = NDArray[np.generic] | Tensor


def _form(array: Array) -> ModuleType:
    return cpu if isinstance(array, np.ndarray) else import_module("marc_kernels.scores.gpu")


def bin_totals(confidence: Array, correct: Array, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """[bins, 3]: each bin's rows, summed confidence and correct rows.

    `edges` [bins - 1] are the sorted inner edges. A confidence on an edge belongs to the bin above it.
    """
    return _form(confidence).bin_totals(confidence, correct, edges)


def auroc(confidence: Array, correct: Array) -> float:
    """The share of (right, wrong) pairs that confidence orders so, a tie counting half. NaN with no pair."""
    return _form(confidence).auroc(confidence, correct)


def bootstrap(
    confidence: Array, correct: Array, edges: NDArray[np.float64], draws: int, seed: int
) -> NDArray[np.float64]:
    """[draws, Sum.GAPS + binnings]: the `layout.Sum`s of each resample, from which every score follows.

    `edges` [binnings, bins - 1] holds inner edges, and a confidence may be NaN for "missing". The rows of a
    resample depend only on the seed, the draw and the row count, so two calls with one seed are paired.
    """
    return _form(confidence).bootstrap(confidence, correct, edges, draws, seed)


def conflict(embeddings: Array) -> Array:
    """[cases, k, k] from float32 [cases, k, width]: (1 - cosine) / 2 of each pair. NaN for a zero vector."""
    return _form(embeddings).conflict(embeddings)


def jaccard(first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
    """[pairs, 2]: the Jaccard index of each pair's words, and of its content words; 0 for two empty sets.

    Each side is the ids and offsets that `marc_kernels.jaccard_words.word_ids` makes from raw text.
    """
    return _form(first[0]).jaccard(first, second)
