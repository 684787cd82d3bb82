"""The values of a matrix as three arrays, which serve dense and sparse matrices alike without SciPy."""

from typing import NamedTuple, Self

import numpy as np

from mercer._runtime.deferred import sp
from mercer._runtime.types import Floats, Index, Matrix

#: Up to this many cells, a dense array is made sooner than SciPy is imported.
FEW_CELLS = 2**19


class Entries(NamedTuple):
    """What a sparse matrix stores, or the non-zeros of a dense one, row by row."""

    rows: Index
    columns: Index
    values: Floats

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        """Take the entries of a CSR matrix or an array. A vector is one column."""
        if sp.issparse(matrix):
            rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
            return cls(rows, matrix.indices[: len(rows)], matrix.data[: len(rows)])
        table = matrix[:, None] if matrix.ndim == 1 else matrix
        rows, columns = table.nonzero()
        return cls(rows, columns, table[rows, columns])

    def take(self, which: Index | slice) -> Self:
        """Return some of the entries."""
        return type(self)(*(part[which] for part in self))

    def starts(self, n_rows: int) -> Index:
        """Return where each row's entries begin, and where the last row's end."""
        return self.rows.searchsorted(np.arange(n_rows + 1))
