"""Rows rounded to 16-bit integers, whose dot products take half the instructions of float32's.

Two neighbouring features share a 32-bit word, which travels through the panels in a float32's place. Each row is scaled
to the greatest length at which no product overflows 32 bits. So a product's error, as a share of the two lengths,
does not depend on the number of features. A row keeps its exact length, and only turns a little.

Values are rounded up or down at random, by a hash of their place. Rounding to the nearest would move all equal values
the same way, and the errors of binary or counted features would add up where they should cancel.
"""

import math

import numpy as np

from mercer._points.arrays import Arrays
from mercer._points.statistics import spread_out
from mercer._runtime.compiler import compiled, helper, inlined
from mercer._runtime.crew import Board, run_shared, share
from mercer._runtime.signatures import InFloat64, Int16s, Ints, Out, Singles, UInt32s
from mercer._runtime.types import Floats, Index

#: The length of a scaled row, which with its rounding stays under 2^15.5, and the size of its largest value.
_LENGTH, _LARGEST = 45_000, 32_767
#: Rounding moves a row by less than the root of this many values, which `_LENGTH` leaves room for.
MOST_FEATURES = 2**20
#: The typical error of a product, as a share of the two lengths: that of two roundings, under the smaller scale.
PRODUCT_ERROR = math.sqrt(2 / 6) / _LARGEST
_SAMPLE_ROWS = 16


def words_per_row(given: Arrays) -> float:
    """Return about how many words a sparse row takes."""
    rows = spread_out(len(given.norms), _SAMPLE_ROWS)
    words = np.concatenate([given.indices[given.indptr[row] : given.indptr[row + 1]] for row in rows]) // 2
    return (1 + np.count_nonzero(words[1:] != words[:-1])) / len(rows)


def rounded(given: Arrays, n_words: int | None) -> Arrays:
    """Return float64 rows as words. Dense ones have `n_words` each."""
    count = len(given.norms)
    indptr = np.arange(count + 1) * (n_words or 0)
    if not n_words:
        _count_words(given.indptr, given.indices, indptr)
    words, units = np.empty(indptr[-1], np.float32), np.empty(count, np.float32)
    indices = np.empty(0 if n_words else len(words), np.uint32)
    run_shared(_round, count, len(given.values), given, indptr, indices, words.view(np.int16), units)
    return Arrays(indptr, indices, words, given.norms.astype(np.float32), given.origin_dots.astype(np.float32), units)


@compiled
def _count_words(indptr: Ints, indices: UInt32s, ends: Out[Ints]) -> None:
    for row in range(len(indptr) - 1):
        own = indices[indptr[row] : indptr[row + 1]]
        count = len(own)
        for k in range(1, len(own)):
            count -= own[k] >> 1 == own[k - 1] >> 1
        ends[row + 1] = ends[row] + count


@compiled
def _round(
    board: Board,
    given: InFloat64[Arrays],
    indptr: Ints,
    indices: Out[UInt32s],
    halves: Out[Int16s],
    units: Out[Singles],
) -> None:
    share(board, _round_rows, (given, indptr, indices, halves, units))


@helper
def _round_rows(
    first: int, last: int, thread: int, given: Arrays, indptr: Index, indices: Index, halves: Index, units: Floats
) -> None:
    for row in range(first, last):
        values = given.values[given.indptr[row] : given.indptr[row + 1]]
        own = halves[2 * indptr[row] : 2 * indptr[row + 1]]
        start = given.indptr[row]
        factor = _LENGTH / math.sqrt(given.norms[row]) if given.norms[row] else 0.0
        if _count_beyond(values, _LARGEST, factor):
            factor *= _LARGEST / _LENGTH
        for k in range(len(own)):
            own[k] = 0
        if len(indices):
            features, words, word = given.indices[given.indptr[row] :], indices[indptr[row] :], 0
            for k in range(len(values)):
                word += k > 0 and features[k] >> 1 != features[k - 1] >> 1
                words[word], own[2 * word + (features[k] & 1)] = features[k] >> 1, _whole(values[k] * factor, start + k)
        else:
            for k in range(len(values)):
                own[k] = _whole(values[k] * factor, start + k)
        square = np.int64(0)
        for k in range(len(own)):
            square += np.int32(own[k]) * np.int32(own[k])
        units[row] = math.sqrt(given.norms[row] / square) if square else 0.0


@inlined
def _whole(value: float, place: int) -> np.int32:
    """Round up with the probability of the fraction."""
    bits = np.uint32(np.uint32(place) * np.uint32(0x9E3779B1))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA77))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE3D))
    return np.int32(np.floor(value + np.int32(bits >> np.uint32(8)) * 2.0**-24))


@helper
def _count_beyond(values: Floats, limit: float, factor: float) -> int:
    count = 0
    for k in range(len(values)):
        count += abs(values[k]) * factor > limit
    return count
