"""One kernel matrix for many fits: views of some of its rows, and its products for many formulas."""

from functools import cached_property

import numpy as np

from mercer._gram.base import Gram
from mercer._gram.computed import ComputedGram
from mercer._gram.stored import StoredGram
from mercer._runtime.types import Floats, Index, Matrix


class RowsOf(Gram):
    """The rows and columns `index` of a matrix that is in memory."""

    def __init__(self, source: Gram, index: Index) -> None:
        self.source, self.index, self.shape = source, index, (len(index), len(index))
        self.dtype, self.nanoseconds = source.dtype, source.nanoseconds

    def _diagonal(self) -> Floats:
        return self.source.diagonal[self.index]

    @cached_property
    def rounding(self) -> float:
        return self.source.rounding

    @cached_property
    def errors(self) -> Floats:
        return self.source.errors[self.index]

    @cached_property
    def exact(self) -> Gram:
        return self if self.dtype == np.float64 else RowsOf(self.source.exact, self.index)

    def dropped_terms(self) -> tuple[Floats, Floats] | None:
        terms = self.source.dropped_terms()
        return terms and (terms[0][self.index], terms[1][self.index])

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        self.source.fill(self.index[rows], self.index[columns], out, lines, offset)

    def square(self, rows: Index, out: Floats) -> None:
        self.source.square(self.index[rows], out)

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        return self.source.matmul(self.index[rows], self.index[columns], coef)


class Products:
    """Stores the matrices of kernels over the same rows, computing costly products only once."""

    def __init__(self, may_keep: bool) -> None:
        self.may_keep = may_keep
        self._kept: tuple[ComputedGram, Floats] | None = None

    def store(self, gram: Gram) -> StoredGram:
        """Return all of `gram`, in memory."""
        if isinstance(gram, StoredGram):
            return gram
        if not (self.may_keep and isinstance(gram, ComputedGram) and gram.costly):
            return StoredGram.of(gram)
        if self._kept is None or not self._kept[0].has_same_products(gram):
            self._kept = gram, StoredGram.of(gram.products()).matrix
        return StoredGram(gram.from_products(self._kept[1]), np.arange(gram.shape[0]), gram)
