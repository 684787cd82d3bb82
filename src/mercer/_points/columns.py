"""Sparse rows without the columns that none of them uses."""

import numpy as np

from mercer._runtime.deferred import sp
from mercer._runtime.types import Matrix


def without_empty_columns(*matrices: Matrix) -> list[Matrix]:
    """Return the matrices as float64 CSR, with the first column and those in which any of them has a value."""
    sides = [sp.csr_array(matrix, dtype=np.float64) for matrix in matrices]
    used = np.unique(np.concatenate([[0], *(side.indices for side in sides)]))
    return [
        sp.csr_array((side.data, np.searchsorted(used, side.indices), side.indptr), (side.shape[0], len(used)))
        for side in sides
    ]
