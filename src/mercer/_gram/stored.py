"""A kernel matrix that is already in memory, and the compiled reads of stored values."""

from typing import Self

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled
from mercer._runtime.threads import for_slices
from mercer._runtime.types import Floats, Index, Matrix

_SPAN = 2048


class StoredGram(Gram):
    """The rows and columns `index` of a symmetric matrix, which is not copied."""

    nanoseconds = 0.7

    def __init__(self, matrix: Floats, index: Index, source: Gram | None = None) -> None:
        self.matrix = np.ascontiguousarray(matrix.T if matrix.flags.f_contiguous else matrix)
        self.index, self.source = index, source
        self.shape = len(index), len(index)
        self.dtype = np.float64 if source is None else source.dtype
        self.n_bytes = 0 if source is None else matrix.nbytes

    @classmethod
    def of(cls, source: Gram) -> Self:
        """Compute all of `source`, once."""
        matrix, index = np.empty(source.shape, source.dtype), np.arange(source.shape[0])
        source.square(index, matrix)
        return cls(matrix, index, source)

    def _diagonal(self) -> Floats:
        return self.source.diagonal if self.source else self.matrix.diagonal()[self.index].astype(np.float64)

    @property
    def rounding(self) -> float:
        return self.source.rounding if self.source else super().rounding

    @property
    def errors(self) -> Floats:
        return self.source.errors if self.source else super().errors

    @property
    def exact(self) -> Gram:
        return self if self.source is None or self.dtype == np.float64 else self.source.exact

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        read(self.matrix, self.index[columns], self.index[rows], out, lines, offset)

    def square(self, rows: Index, out: Floats) -> None:
        if len(rows) > 700:  # then mirroring half saves more than its strips cost
            super().square(rows, out)
        else:
            self.fill(rows, rows, out, np.arange(len(rows)))

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        if coef.ndim == 2:
            return super().matmul(rows, columns, coef)
        return combine(self.matrix, self.index[columns], self.index[rows], coef)


def read(matrix: Floats, sources: Index, places: Index, out: Floats, lines: Index, offset: int) -> None:
    """Set `out[lines[j], offset + i] = matrix[sources[j], places[i]]`."""

    def work(some: slice) -> None:
        _read(matrix, sources[some], places, out, lines[some], offset)

    for_slices(work, len(sources), len(sources) * len(places) * 1.5, multiple=1)


def combine(matrix: Floats, sources: Index, places: Index, coef: Floats) -> Floats:
    """Return `coef @ matrix[sources][:, places]` in float64."""
    totals = np.empty(len(places))

    def work(some: slice) -> None:
        _combine(matrix, sources, places[some], coef, totals[some], np.empty(_SPAN))

    for_slices(work, len(places), len(sources) * len(places) * 0.4, multiple=512)
    return totals


@compiled
def _read(matrix: Floats, sources: Index, places: Index, out: Floats, lines: Index, offset: int) -> None:
    for j in range(len(sources)):
        source, line = matrix[sources[j]], out[lines[j]][offset:]
        for i in range(len(places)):
            line[i] = source[np.uint64(places[i])]


@compiled
def _combine(matrix: Floats, sources: Index, places: Index, coef: Floats, totals: Floats, sums: Floats) -> None:
    """Sum whole spans of nearby places, which vectorises, and pick the wanted ones afterwards."""
    start, step = 0, v.lanes(matrix)
    while start < len(places):
        first, stop = places[start], start + 1
        while stop < len(places) and 0 <= places[stop] - places[stop - 1] <= 64 and places[stop] < first + _SPAN:
            stop += 1
        span = places[stop - 1] + 1 - first
        for i in range(span):
            sums[i] = 0.0
        whole = span // step * step
        for j in range(len(sources)):
            line = sources[j] * matrix.shape[1] + first
            ahead = sources[min(j + 2, len(sources) - 1)] * matrix.shape[1] + first
            for at in range(0, whole, step):
                v.prefetch(matrix, ahead + at)
                v.accumulate(sums, at, v.load(matrix, line + at), coef[j])
            for at in range(whole, span):
                sums[at] += coef[j] * matrix.flat[line + at]
        for i in range(start, stop):
            totals[i] = sums[places[i] - first]
        start = stop
