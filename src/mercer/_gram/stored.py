"""A kernel matrix that is already in memory, and the compiled reads of stored values."""

from typing import Self

import numpy as np

from mercer._gram.base import Cost, Gram, GramWrapper, KernelGram
from mercer._gram.called import CallableGram
from mercer._runtime import vectors as v
from mercer._runtime.aligned import empty_rows, zero_rows
from mercer._runtime.compiler import compiled, inlined
from mercer._runtime.deferred import sp
from mercer._runtime.signatures import Doubles, Doubles2D, Ints, OtherReals2D, Out, Reals2D
from mercer._runtime.threads import for_slices
from mercer._runtime.types import Floats, Index, Matrix, Samples

#: About what reading one value back costs.
_READ_NANOSECONDS = 0.7


class _ArrayGram(Gram):
    """Reads the rows and columns `index` of a symmetric, C-contiguous `matrix`. Its rows may be padded."""

    matrix: Floats
    index: Index

    def stored(self) -> tuple[Floats, Index]:
        return self.matrix, self.index

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        read(self.matrix, self.index[columns], self.index[rows], out, lines, offset)

    def square(self, rows: Index, out: Floats) -> None:
        if len(rows) > 700:  # then transposing half saves more than its strips cost
            super().square(rows, out)
        else:
            self.fill(rows, rows, out, np.arange(len(rows)))

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        return combine(self.matrix, self.index[columns], self.index[rows], coef)


class StoredGram(_ArrayGram, GramWrapper):
    """All the values of `source`, which `matrix` holds already."""

    def __init__(self, source: Gram, matrix: Floats) -> None:
        super().__init__(source, Cost(_READ_NANOSECONDS, n_bytes=matrix.nbytes))
        self.matrix, self.index = _by_rows(matrix), np.arange(source.shape[0])

    @classmethod
    def of(cls, source: Gram, memory: Floats | None = None) -> Self:
        """Compute all of `source`, once."""
        matrix = empty_rows(*source.shape, source.dtype) if memory is None else memory
        source.square(np.arange(source.shape[0]), matrix)
        return cls(source, matrix)


class PrecomputedGram(_ArrayGram, KernelGram):
    """The rows and columns `index` of a user's matrix, which is not copied.

    A new sample is its kernel values against all the rows of that matrix.
    """

    cost = Cost(_READ_NANOSECONDS)

    def __init__(self, matrix: Floats, index: Index) -> None:
        self.matrix, self.index, self.shape = _by_rows(matrix), index, (len(index), len(index))

    def _diagonal(self) -> Floats:
        return self.matrix.diagonal()[self.index].astype(np.float64)

    def _cross(self, X: Samples, rows: Index) -> KernelGram:
        return picked_columns(X, rows, self.index)

    def subset(self, rows: Index) -> Self:
        """Share the array, since pairing needs these rows' values against all the others."""
        return type(self)(self.matrix, self.index[rows])

    def paired(self, other: Self) -> KernelGram:
        return picked_columns(self.matrix, self.index, other.index)


def picked_columns(X: Samples, rows: Index, columns: Index) -> KernelGram:
    """Return X[rows][:, columns], for samples that are their own kernel values."""
    return CallableGram(_pick, X, rows, columns, np.arange(len(columns)))


def _pick(X: Floats, columns: Index) -> Floats:
    return X[:, columns]


def _by_rows(symmetric: Floats) -> Floats:
    return np.ascontiguousarray(symmetric.T if symmetric.flags.f_contiguous else symmetric)


def read(matrix: Floats, sources: Index, places: Index, out: Floats, lines: Index, offset: int) -> None:
    """Set `out[lines[j], offset + i] = matrix[sources[j], places[i]]`."""

    def work(some: slice) -> None:
        read_lines(matrix, sources[some], places, out, lines[some], offset)

    for_slices(work, len(sources), len(sources) * len(places) * 1.5, multiple=1)


def combine(matrix: Floats, sources: Index, places: Index, coef: Matrix) -> Floats:
    """Return `matrix[sources][:, places].T @ coef` in float64."""
    if coef.ndim == 1:
        weights, cuts = coef, np.array((0, len(coef)))
    else:
        table = coef.tocsc() if sp.issparse(coef) else sp.csc_array(coef)
        sources, weights, cuts = sources[table.indices], table.data, table.indptr.astype(np.intp)
    weights = np.require(weights, np.float64, ["C", "W"])  # any other kind would be compiled for again
    totals, width = np.empty((len(places), len(cuts) - 1)), matrix.shape[1]

    def work(some: slice) -> None:
        scratch = zero_rows(1, width, np.float64)[0], np.zeros(width // 8 + 1, np.intp)
        combine_lines(matrix, sources, weights, cuts, places[some], totals[some], *scratch)

    for_slices(work, len(places), len(sources) * len(places) * 0.3, multiple=512)
    return totals.ravel() if coef.ndim == 1 else totals


@compiled
def read_lines(matrix: Reals2D, sources: Ints, places: Ints, out: Out[OtherReals2D], lines: Ints, offset: int) -> None:
    """Do `read`'s work."""
    for j in range(len(sources)):
        source, line = matrix[sources[j]], out[lines[j]][offset:]
        ahead = sources[min(j + 1, len(sources) - 1)] * matrix.shape[1]
        for i in range(len(places)):
            v.prefetch(matrix, ahead + places[i])
            line[i] = source[np.uint64(places[i])]


@compiled
def combine_lines(
    matrix: Reals2D,
    sources: Ints,
    coef: Doubles,
    cuts: Ints,
    places: Ints,
    totals: Out[Doubles2D],
    sums: Out[Doubles],
    starts: Out[Ints],
) -> None:
    """Do `combine`'s work for the outputs between `cuts`. `starts` begins as zeros.

    It sums every vector's worth of a line that holds a wanted place, and picks the places afterwards.
    """
    width, step, count = matrix.shape[1], v.lanes(matrix), 0
    whole = width // step * step
    for place in places:
        starts[np.uint64(place) // np.uint64(step)] = 1
    for chunk in range(width // step):
        marked, starts[count] = starts[chunk], chunk * step
        count += marked
    for output in range(len(cuts) - 1):
        last = cuts[output + 1] - 1
        for place in places:
            sums[np.uint64(place)] = 0.0
        for j in range(cuts[output], last + 1, 4):  # four lines at once keep the memory busy
            a, b, c, d = _lines(sources, j, last, width)
            wa, wb = coef[j], coef[min(j + 1, last)] * (j + 1 <= last)
            wc, wd = coef[min(j + 2, last)] * (j + 2 <= last), coef[min(j + 3, last)] * (j + 3 <= last)
            ahead = _lines(sources, j + 4, last, width)
            for at in starts[:count]:
                for line in ahead:
                    v.prefetch(matrix, line + at)
                va, vb = v.load(matrix, a + at), v.load(matrix, b + at)
                vc, vd = v.load(matrix, c + at), v.load(matrix, d + at)
                v.accumulate(sums, at, va, wa)
                v.accumulate(sums, at, vb, wb)
                v.accumulate(sums, at, vc, wc)
                v.accumulate(sums, at, vd, wd)
        for j in range(cuts[output], last + 1 if starts[width // step] else 0):
            for at in range(whole, width):
                sums[at] += coef[j] * matrix[sources[j], at]
        for i in range(len(places)):
            totals[i, output] = sums[np.uint64(places[i])]


@inlined
def _lines(sources: Index, j: int, last: int, width: int) -> tuple[int, int, int, int]:
    a, b = sources[min(j, last)], sources[min(j + 1, last)]
    return a * width, b * width, sources[min(j + 2, last)] * width, sources[min(j + 3, last)] * width
