"""The Numba forms. The package's docstrings state the contracts."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from numba import config, njit
from numpy.typing import NDArray

from marc_kernels.scores import layout
from marc_kernels.scores.layout import GAMMA, MIX_1, MIX_2, Sum

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_exact = njit(cache=True, nogil=True, error_model="numpy")
_vectorised = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})

_THREAD_WORK = 1 << 21  # elements that are worth a thread's start
_BLAS_VECTORS = 12  # with more vectors a case, a matrix product beats one dot product for each pair
_CHUNK = 1024


def _in_threads(kernel: Callable[[slice], None], count: int, work: int) -> None:
    """Plain threads, because Numba's own pool is not safe beside torch's or across a fork."""
    threads = min(config.NUMBA_NUM_THREADS, count, work // _THREAD_WORK)  # type: ignore[attr-defined]
    if threads < 2:
        return kernel(slice(0, count))
    bounds = (count * thread // threads for thread in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(kernel, (slice(*pair) for pair in pairwise(bounds))))


@_exact
def bin_totals(confidence: Floats, correct: Bools, edges: Floats) -> Floats:
    totals = np.zeros((len(edges) + 1, 3))
    bins = np.empty(_CHUNK, np.uint64)
    for start in range(0, len(confidence), _CHUNK):
        values, hits = confidence[start : start + _CHUNK], correct[start : start + _CHUNK]
        bins[:] = 0
        for edge in edges:
            for i in range(len(values)):
                bins[i] += np.uint64(values[i] >= edge)
        for i in range(len(values)):
            totals[bins[i], 0] += 1
            totals[bins[i], 1] += values[i]
            totals[bins[i], 2] += hits[i]
    return totals


def auroc(confidence: Floats, correct: Bools) -> float:
    # Floats of one sign order as their bits do, so the label rides in the sign's place, and NumPy's
    # vectorised sort of plain integers does the work of an argsort.
    keys = confidence.view(np.int64) << 1
    keys |= correct
    keys.sort()
    return _sorted_auroc(keys)


@_exact
def _sorted_auroc(keys: Ints) -> float:
    wrong = below = halves = 0
    level = -1
    for key in keys:  # among equal confidences the wrong rows come first
        below = wrong if key >> 1 != level else below
        level = key >> 1
        halves += (key & 1) * (below + wrong)
        wrong += 1 - (key & 1)
    return halves / (2 * wrong * (len(keys) - wrong))


def bootstrap(confidence: Floats, correct: Bools, edges: Floats, draws: int, seed: int) -> Floats:
    # Sort once: a resample is then only a count of wrong and of right rows at each distinct confidence.
    rows = len(confidence)
    levels, level = np.unique(confidence, return_inverse=True)
    levels = levels[~np.isnan(levels)]
    cells = (level + (len(levels) + 1) * correct).astype(np.uint32)
    starts = np.searchsorted(levels, layout.bounds(edges))
    harmonic = layout.harmonic(rows)
    sums = np.empty((draws, Sum.GAPS + len(edges)))

    def resample(part: slice) -> None:
        _resamples(cells, levels, starts, harmonic, np.uint64(seed), part.start, sums[part])

    _in_threads(resample, draws, draws * rows)
    return sums


@_exact
def _resamples(
    cells: NDArray[np.uint32],
    levels: Floats,
    starts: NDArray[np.intp],
    harmonic: Floats,
    seed: np.uint64,
    first: int,
    sums: Floats,
) -> None:
    counts = np.empty((2, len(levels) + 1), np.int32)  # the last column is for missing confidences
    wrong, right = counts[0, :-1], counts[1, :-1]
    for draw, out in enumerate(sums):
        _count(cells, seed, (first + draw) * len(cells), counts.reshape(-1))
        _rank_sums(wrong, right, harmonic, out)
        out[Sum.ALL_RIGHT.value] = out[Sum.RIGHT.value] + counts[1, -1]
        _calibration_sums(wrong, right, levels, starts, out)


@_exact
def _count(cells: NDArray[np.uint32], seed: np.uint64, position: int, counts: NDArray[np.int32]) -> None:
    """Three loops, so that the random draws vectorise and the cache misses of the other two overlap."""
    counts[:] = 0
    picks = np.empty(_CHUNK, np.uint32)
    for start in range(0, len(cells), _CHUNK):
        size = min(_CHUNK, len(cells) - start)
        for i in range(size):
            z = seed + np.uint64(position + start + i + 1) * np.uint64(GAMMA)
            z = (z ^ (z >> np.uint64(30))) * np.uint64(MIX_1)
            z = (z ^ (z >> np.uint64(27))) * np.uint64(MIX_2)
            z ^= z >> np.uint64(31)
            picks[i] = ((z >> np.uint64(32)) * np.uint64(len(cells))) >> np.uint64(32)
        for i in range(size):
            picks[i] = cells[picks[i]]
        for i in range(size):
            counts[picks[i]] += 1


@_exact
def _rank_sums(wrong: NDArray[np.int32], right: NDArray[np.int32], harmonic: Floats, out: Floats) -> None:
    above = wrong_above = halves = 0
    risk = 0.0
    for level in range(len(wrong) - 1, -1, -1):
        w: int = wrong[np.uint64(level)]
        r: int = right[np.uint64(level)]
        halves += w * (2 * (above - wrong_above) + r)
        # The sum of (wrong_above + j w / (w + r)) / (above + j) over this level's rows j.
        span = harmonic[np.uint64(above + w + r)] - harmonic[np.uint64(above)]
        risk += w + (wrong_above - above * w / max(w + r, 1)) * span
        above += w + r
        wrong_above += w
    out[Sum.RIGHT.value], out[Sum.WRONG.value] = above - wrong_above, wrong_above
    out[Sum.PAIRS.value], out[Sum.RISK.value] = halves / 2, risk


@_vectorised
def _calibration_sums(
    wrong: NDArray[np.int32], right: NDArray[np.int32], levels: Floats, starts: NDArray[np.intp], out: Floats
) -> None:
    total = squared = 0.0
    for i in range(len(levels)):
        total += (wrong[i] + right[i]) * levels[i]
        squared += wrong[i] * levels[i] ** 2 + right[i] * (1 - levels[i]) ** 2
    out[Sum.CONFIDENCE.value], out[Sum.SQUARED_ERROR.value] = total, squared
    for binning, bounds in enumerate(starts):
        gaps = 0.0
        for b in range(len(bounds) - 1):
            gap = 0.0
            for j in range(np.uint64(bounds[b]), np.uint64(bounds[b + 1])):
                gap += (wrong[j] + right[j]) * levels[j] - right[j]
            gaps += abs(gap)
        out[Sum.GAPS.value + binning] = gaps


def conflict(embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    cases, k, _ = embeddings.shape
    out = np.empty((cases, k, k), np.float32)
    if k > _BLAS_VECTORS:
        np.matmul(embeddings, embeddings.transpose(0, 2, 1), out=out)
    else:
        _in_threads(lambda part: _dot_products(embeddings[part], out[part]), cases, embeddings.size)
    _to_conflict(out)
    return out


@_vectorised
def _dot_products(embeddings: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    cases, k, width = embeddings.shape
    for case in range(cases):
        for i in range(k):
            for j in range(i + 1):
                dot = np.float32(0)
                for x in range(width):
                    dot += embeddings[case, i, x] * embeddings[case, j, x]
                out[case, i, j] = out[case, j, i] = dot


@_exact
def _to_conflict(products: NDArray[np.float32]) -> None:
    cases, k, _ = products.shape
    scale = np.empty(k, np.float32)
    for case in range(cases):
        for i in range(k):
            scale[i] = 1 / np.sqrt(products[case, i, i])
        for i in range(k):
            for j in range(k):
                cosine = products[case, i, j] * (scale[i] * scale[j])
                products[case, i, j] = np.minimum(np.maximum((1 - cosine) / 2, 0), 1)


def jaccard(first: tuple[Ints, Ints], second: tuple[Ints, Ints]) -> Floats:
    from marc_kernels.jaccard import Words, similarity  # its import runs a kernel, which reports do not need

    return similarity(Words(*first), Words(*second))
