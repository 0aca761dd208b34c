"""Whether two answers say the same thing, by the words they share (section 3.3 of the MARC paper).

It cannot see negation: "is indicated" and "is not indicated" are consistent.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from marc_kernels.jaccard_words import Words, word_ids

THRESHOLD = 0.4
CONTENT_THRESHOLD = 0.6
_CHUNK = 1024  # Pairs at a time: their characters stay in the CPU's cache, and memory stays flat.


def consistent(first: Sequence[str], second: Sequence[str]) -> NDArray[np.bool_]:
    """For each pair of texts: do all their words, or their content words, overlap enough?

    >>> consistent(["Low serum potassium.", "Yes"], ["The potassium is low", "No"]).tolist()
    [True, False]
    """
    if len(first) != len(second):
        raise ValueError(f"{len(first)} texts cannot be paired with {len(second)}")
    result = np.empty(len(first), np.bool_)
    for start in range(0, len(first), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        scores = similarity(word_ids(first[chunk]), word_ids(second[chunk]))
        result[chunk] = (scores[:, 0] >= THRESHOLD) | (scores[:, 1] >= CONTENT_THRESHOLD)
    return result


def similarity(first: Words, second: Words) -> NDArray[np.float64]:
    """[pairs, 2]: the Jaccard index of all words, and of content words. It is 0 for two empty sets."""
    if len(first.offsets) != len(second.offsets):
        raise ValueError(f"{len(first.offsets) - 1} texts cannot be paired with {len(second.offsets) - 1}")
    return _similarity(*first, *second)


@njit(cache=True, nogil=True)
def _similarity(
    ids_a: NDArray[np.int64],
    offsets_a: NDArray[np.int64],
    ids_b: NDArray[np.int64],
    offsets_b: NDArray[np.int64],
) -> NDArray[np.float64]:
    scores = np.zeros((len(offsets_a) - 1, 2))
    keys, sides = np.zeros(256, np.int64), np.zeros(256, np.uint8)  # One open-addressed set for a pair.
    for pair in range(len(scores)):
        a = ids_a[offsets_a[pair] : offsets_a[pair + 1]]
        b = ids_b[offsets_b[pair] : offsets_b[pair + 1]]
        size = 16
        while size < 4 * (len(a) + len(b)):
            size *= 2
        if size > len(keys):
            keys, sides = np.zeros(size, np.int64), np.zeros(size, np.uint8)
        sides[:size] = 0
        union = shared = content_union = content_shared = 0
        for side, words in ((1, a), (2, b)):
            for word in words:
                slot = (word >> 2) & (size - 1)
                while sides[slot] and keys[slot] != word:
                    slot = (slot + 1) & (size - 1)
                new, met = sides[slot] == 0, sides[slot] == 3 - side
                keys[slot] = word
                sides[slot] |= side
                union += new
                shared += met
                content_union += new & word
                content_shared += met & word
        scores[pair, 0] = shared / max(union, 1)
        scores[pair, 1] = content_shared / max(content_union, 1)
    return scores
