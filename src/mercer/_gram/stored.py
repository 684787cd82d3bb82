"""A kernel matrix that is already in memory, and the compiled reads of stored values."""

from typing import NamedTuple, Self

import numpy as np

from mercer._gram.base import Cost, Gram, GramWrapper, KernelGram, reflect, storage_error
from mercer._gram.called import CallableGram
from mercer._points.entries import Entries
from mercer._runtime import vectors as v
from mercer._runtime.aligned import empty_rows
from mercer._runtime.compiler import compiled, declared, inlined
from mercer._runtime.crew import Board, Crew, share
from mercer._runtime.deferred import sp
from mercer._runtime.signatures import Doubles, Doubles2D, Ints, Ints2D, Out, Stored2D, Target2D
from mercer._runtime.types import Floats, Index, Matrix, Samples

#: About what reading one value back costs.
_READ_NANOSECONDS = 0.7
#: The lines of a symmetric square that are read, and then reflected, at a time.
_STRIP = 32
#: Each thread sums one long run of each line, up to this many values in all, so that Ctrl-C is prompt.
_LONGEST_RUN = 5e7


class _ArrayGram(Gram):
    """Reads the rows and columns `index` of a symmetric, C-contiguous `matrix`. Its rows may be padded."""

    matrix: Floats
    index: Index

    def stored(self) -> tuple[Floats, Index]:
        return self.matrix, self.index

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        read(self.matrix, self.index[columns], self.index[rows], out, lines, offset)

    def square(self, rows: Index, out: Floats) -> None:
        read(self.matrix, self.index[rows], self.index[rows], out, np.arange(len(rows)), 0, is_symmetric=True)

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        return combine(self.matrix, self.index[columns], self.index[rows], coef)


class StoredGram(_ArrayGram, GramWrapper):
    """All the values of `source`, which `matrix` holds already."""

    def __init__(self, source: Gram, matrix: Floats) -> None:
        super().__init__(source, Cost(_READ_NANOSECONDS, n_bytes=matrix.nbytes), error=storage_error(matrix.dtype))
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


class LineScratch(NamedTuple):
    """Each thread's sums over a line of a matrix, and the starts of the vectors that it needs."""

    sums: Out[Doubles2D]
    starts: Out[Ints2D]

    @classmethod
    def sized_for(cls, width: int, n_threads: int = 1) -> Self:
        """Make room for lines of this many values."""
        return cls(empty_rows(n_threads, width + 1, np.float64), np.empty((n_threads, width // 8 + 1), np.intp))


def read(
    matrix: Floats, sources: Index, places: Index, out: Floats, lines: Index, offset: int, is_symmetric: bool = False
) -> None:
    """Set `out[lines[j], offset + i] = matrix[sources[j], places[i]]`.

    If that `is_symmetric`, and `lines` count from 0, only half is read.
    """
    crew = Crew.for_job(nanoseconds := len(sources) * len(places) * 1.5)
    crew.run(_read, len(sources), _STRIP, nanoseconds, matrix, sources, places, out, lines, offset, is_symmetric)


def combine(matrix: Floats, sources: Index, places: Index, coef: Matrix) -> Floats:
    """Return `matrix[sources][:, places].T @ coef` in float64."""
    if coef.ndim == 1:
        weights, cuts = coef, np.array((0, len(coef)))
    else:
        entries = Entries.of(coef.T.tocsr() if sp.issparse(coef) else coef.T)
        sources, weights, cuts = sources[entries.columns], entries.values, entries.starts(coef.shape[1])
    weights = np.ascontiguousarray(weights, np.float64)
    totals, width = np.empty((len(places), len(cuts) - 1)), matrix.shape[1]
    crew = Crew.for_job(nanoseconds := len(sources) * len(places) * 0.3)
    scratch = LineScratch.sized_for(width, crew.size)
    multiple = min(max(-(-len(places) // crew.size), 256), int(_LONGEST_RUN / (len(sources) + 1)) + 256)
    crew.run(_combine, len(places), multiple, nanoseconds, matrix, sources, weights, cuts, places, totals, scratch)
    return totals.ravel() if coef.ndim == 1 else totals


@compiled
def _read(
    board: Board,
    matrix: Stored2D,
    sources: Ints,
    places: Ints,
    out: Out[Target2D],
    lines: Ints,
    offset: int,
    is_symmetric: bool,
) -> None:
    share(board, read_lines, (matrix, sources, places, out, lines, offset, is_symmetric))


@declared
def read_lines(
    first: int,
    last: int,
    thread: int,
    matrix: Stored2D,
    sources: Ints,
    places: Ints,
    out: Out[Target2D],
    lines: Ints,
    offset: int,
    is_symmetric: bool,
) -> None:
    """Do `read`'s work for `sources[first:last]`."""
    is_run = len(places) > 0
    for i in range(len(places)):
        is_run &= places[i] == places[0] + i
    for start in range(first, last, _STRIP):
        stop = min(start + _STRIP, last)
        some = places[: stop if is_symmetric else len(places)]
        for j in range(start, stop):
            source, line = matrix[sources[j]], out[lines[j]][offset:]
            ahead = sources[min(j + 1, len(sources) - 1)] * matrix.shape[1]
            if is_run:
                source = source[places[0] :]
                for i in range(len(some)):
                    line[i] = v.as_element(out, source[i])
                continue
            for i in range(len(some)):
                v.prefetch(matrix, ahead + some[i])
                line[i] = v.as_element(out, source[np.uint64(some[i])])
        if is_symmetric:
            reflect(out, 0, stop, start, stop)


@compiled
def _combine(
    board: Board,
    matrix: Stored2D,
    sources: Ints,
    coef: Doubles,
    cuts: Ints,
    places: Ints,
    totals: Out[Doubles2D],
    scratch: LineScratch,
) -> None:
    share(board, combine_lines, (matrix, sources, coef, cuts, places, totals, scratch))


@declared
def combine_lines(
    first: int,
    end: int,
    thread: int,
    matrix: Stored2D,
    sources: Ints,
    coef: Doubles,
    cuts: Ints,
    all_places: Ints,
    totals: Out[Doubles2D],
    scratch: LineScratch,
) -> None:
    """Do `combine`'s work for `all_places[first:end]`, and the outputs between `cuts`.

    It sums every vector's worth of a line that holds a wanted place, and picks the places afterwards.
    """
    places, sums, starts = all_places[first:end], scratch.sums[thread], scratch.starts[thread]
    width, step, count = matrix.shape[1], v.lanes(matrix), 0
    whole = width // step * step
    for chunk in range(width // step + 1):
        starts[chunk] = 0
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
                sums[at] += coef[j] * v.as_element(sums, matrix[sources[j], at])
        for i in range(len(places)):
            totals[first + i, output] = sums[np.uint64(places[i])]


@inlined
def _lines(sources: Index, j: int, last: int, width: int) -> tuple[int, int, int, int]:
    a, b = sources[min(j, last)], sources[min(j + 1, last)]
    return a * width, b * width, sources[min(j + 2, last)] * width, sources[min(j + 3, last)] * width
