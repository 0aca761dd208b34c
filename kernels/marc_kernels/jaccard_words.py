"""Raw text to word ids: the half of Jaccard consistency that stays on the CPU."""

import string
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

STOP_WORDS = frozenset(
    {"a", "an", "the", "that", "these", "this", "those"}
    | {"as", "at", "by", "for", "from", "in", "of", "on", "to", "with"}
    | {"are", "be", "been", "being", "is", "was", "were", "did", "do", "does", "had", "has", "have"}
    | {"can", "could", "may", "might", "should", "will", "would"}
)
SHORT_WORD = 4
"""A word with more characters than this is a content word."""

_LETTER, _SPACE, _PUNCTUATION = range(3)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


class Words(NamedTuple):
    """Text `i` has the words `ids[offsets[i]:offsets[i + 1]]`, repeats included.

    An id is a 64-bit hash that is never 0, and is odd for a content word.
    """

    ids: NDArray[np.int64]
    offsets: NDArray[np.int64]


def word_ids(texts: Sequence[str]) -> Words:
    """Each text's words in lower case, with punctuation deleted and stop words dropped.

    A text that this would leave with nothing ("was." or "+") gets one id for the whole of
    it, so that it matches an equal text and no other. A blank text gets none.
    """
    return _word_ids(texts, _STOP_TABLE)


def _word_ids(texts: Sequence[str], stop_table: NDArray[np.int64]) -> Words:
    lowered = list(map(str.lower, texts))
    ends = np.fromiter(map(len, lowered), np.int64, len(lowered)).cumsum()
    codes = np.frombuffer("".join(lowered).encode("utf-32-le", "surrogatepass"), np.uint32)
    return Words(*_scan(codes, ends, _kinds(codes), stop_table))


def _kinds(codes: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """What each of these characters is, by code point, according to Python's own Unicode tables."""
    rare = np.unique(codes[codes >= len(_ASCII_KINDS)])
    kinds = np.zeros(rare.max(initial=len(_ASCII_KINDS)) + 1, np.uint8)
    kinds[: len(_ASCII_KINDS)] = _ASCII_KINDS
    kinds[rare] = [_kind(chr(code)) for code in rare]
    return kinds


def _kind(character: str) -> int:
    if character in string.punctuation or unicodedata.category(character).startswith("P"):
        return _PUNCTUATION
    return _SPACE if character.isspace() else _LETTER


@njit(cache=True, inline="always")
def _extend(state: int, code: int) -> int:
    mixed = np.uint64(state ^ code) * _MULTIPLIER  # Unsigned, because signed overflow is undefined in Numba.
    return int(np.int64(mixed ^ (mixed >> np.uint64(32))))


@njit(cache=True, inline="always")
def _finish(state: int, content: bool) -> int:
    return (state << 2) | 2 | content


@njit(cache=True, nogil=True)
def _scan(
    codes: NDArray[np.uint32],
    ends: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    stop_table: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    ids = np.empty(len(codes) // 2 + len(ends) + 1, np.int64)
    offsets = np.zeros(len(ends) + 1, np.int64)
    count = start = 0
    for text, end in enumerate(ends):
        state, length = 1, 0
        for position in range(start, end + 1):
            kind = kinds[codes[position]] if position < end else _SPACE
            if kind == _LETTER:
                state = _extend(state, codes[position])
                length += 1
            elif kind == _SPACE and length:
                word = _finish(state, length > SHORT_WORD)
                ids[count] = word
                count += stop_table[(word >> 2) & (len(stop_table) - 1)] != word
                state, length = 1, 0
        if count == offsets[text]:
            for code in codes[start:end]:
                if kinds[code] != _SPACE:
                    state = _extend(state, code)
            ids[count] = _finish(_extend(state, 0), False)
            count += state != 1
        offsets[text + 1] = count
        start = end
    return ids[:count], offsets


def _stop_table() -> NDArray[np.int64]:
    """The stop words' ids, in the smallest table where each has a slot of its own."""
    ids = _word_ids(sorted(STOP_WORDS), np.zeros(1, np.int64)).ids
    size = 64
    while len(set(slots := (ids >> 2) & (size - 1))) < len(ids):
        size *= 2
    table = np.zeros(size, np.int64)
    table[slots] = ids
    return table


_ASCII_KINDS = np.array([_kind(chr(code)) for code in range(128)], np.uint8)
_STOP_TABLE = _stop_table()
