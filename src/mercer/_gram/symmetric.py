"""Products whose rows are mostly among their columns, in which each value serves twice."""

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.threads import check_cancelled, for_each
from mercer._runtime.types import Floats, Index

#: Speed: the fewest rows in a strip, the most strips, and the values in a tile, which should stay in the L2 cache.
_STRIP, _MOST_STRIPS, _TILE_VALUES = 64, 48, 2**16
#: Speed: a value of fewer nanoseconds is as quickly computed twice as stored and read twice.
_WORTH_STORING = 1.5


def overlapping_product(gram: Gram, rows: Index, columns: Index, coef: Floats) -> Floats:
    """Return `gram.matmul(rows, columns, coef)`, for a symmetric matrix and rows and columns without repeats."""
    if len(rows) <= 3 * _STRIP or gram.cost.nanoseconds < _WORTH_STORING or gram.cost.latency or gram.cost.is_linear:
        return gram.matmul(rows, columns, coef)
    weights = np.zeros(gram.shape[1])
    weights[columns] = coef
    is_shared, is_apart = weights[rows] != 0, ~np.isin(columns, rows, kind="table")
    shared, totals = rows[is_shared], gram.matmul(rows, columns[is_apart], coef[is_apart])
    totals[~is_shared] += gram.matmul(rows[~is_shared], shared, weights[shared])
    totals[is_shared] += _square_product(gram, shared, weights[shared])
    return totals


def _square_product(gram: Gram, rows: Index, coef: Floats) -> Floats:
    height = _STRIP * (len(rows) // (_STRIP * _MOST_STRIPS) + 1)
    starts, width = range(0, len(rows), height), max(_TILE_VALUES // height, height)
    parts = np.zeros((len(starts), len(rows)))

    def strip(task: int) -> None:
        own, totals = slice(starts[task], starts[task] + height), parts[task]
        for first in range(own.start, len(rows), width):
            check_cancelled()
            values = gram.block(rows[own], rows[others := slice(first, first + width)]).astype(np.float64, copy=False)
            totals[own] += values @ coef[others]
            beyond = max(own.stop - first, 0)
            totals[others][beyond:] += coef[own] @ values[:, beyond:]

    for_each(strip, len(starts), len(rows) ** 2 / 2 * gram.cost.nanoseconds * gram.cost.thread_safe)
    return parts.sum(axis=0)
