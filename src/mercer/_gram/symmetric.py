"""Products whose rows are mostly among their columns, in which each value serves twice."""

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.types import Floats, Index

#: Speed: this many rows leave a panel and the other threads nearly idle, and the next many are not worth taking apart.
_FEW_ROWS, _LEAST_ROWS = 48, 200


def overlapping_product(gram: Gram, rows: Index, columns: Index, coef: Floats) -> Floats:
    """Return `gram.matmul(rows, columns, coef)`, for a symmetric matrix and rows and columns without repeats."""
    if gram.cost.latency or gram.cost.is_linear:
        return gram.matmul(rows, columns, coef)
    if len(rows) <= _FEW_ROWS and gram.costly and len(columns) > 10 * _LEAST_ROWS:
        return coef @ gram.block(columns, rows)
    if len(rows) < _LEAST_ROWS:
        return gram.matmul(rows, columns, coef)
    weights = np.zeros(gram.shape[1])
    weights[columns] = coef
    is_shared, is_apart = weights[rows] != 0, ~np.isin(columns, rows, kind="table")
    shared, totals = rows[is_shared], gram.matmul(rows, columns[is_apart], coef[is_apart])
    totals[~is_shared] += gram.matmul(rows[~is_shared], shared, weights[shared])
    totals[is_shared] += gram.symmetric_product(shared, weights[shared])
    return totals
