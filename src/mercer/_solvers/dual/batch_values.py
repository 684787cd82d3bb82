"""The kernel values of `batch`, as its compiled code reads them."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np

from mercer._formula.program import Program
from mercer._gram.base import Gram
from mercer._gram.computed import ComputedGram
from mercer._gram.stored import combine_lines, read_lines
from mercer._gram.tiles.arguments import EVERYWHERE, Formula, Reach, Scratch, Sink
from mercer._gram.tiles.sweep import sweep
from mercer._points.arrays import Arrays
from mercer._runtime import vectors as v
from mercer._runtime.compiler import helper
from mercer._runtime.signatures import Doubles2D, InFloat32, InFloat64, Singles2D
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.smo import LANES

_NO_MATRIX, _NO_ROUGH_MATRIX = np.empty((0, 0)), np.empty((0, 0), np.float32)
#: Speed: the work for each variable in an update of the residuals, even if nothing has moved.
_OVERHEAD = 20


class Values(NamedTuple):
    """A stored matrix in either precision, or neither. The points are needed unless the matrix is in float64."""

    matrix: Doubles2D
    rough_matrix: Singles2D
    formula: Formula
    reach: Reach
    points: InFloat64[Arrays]
    scratch: InFloat64[Scratch]
    rough_points: InFloat32[Arrays]
    rough_scratch: InFloat32[Scratch]

    @staticmethod
    def can_read(gram: Gram) -> bool:
        """Return whether a matrix is stored in float64, or is a rough one of a `ComputedGram`."""
        stored = gram.stored()
        if gram.dtype == np.float64:
            return stored is not None and stored[0].dtype == np.float64
        return isinstance(gram.as_float64(), ComputedGram) and bool(stored or isinstance(gram, ComputedGram))

    @classmethod
    def of(cls, gram: Gram) -> Self:
        """Return one thread's way to such a matrix."""
        exact, stored = gram.as_float64(), gram.stored()
        if stored and gram is exact:
            return cls(stored[0], *_no_points()[1:])
        assert isinstance(exact, ComputedGram)
        points = exact.formula, EVERYWHERE, exact.arrays[0], exact.scratch(1)
        if stored:
            return cls(_NO_MATRIX, stored[0], *points, *_no_points()[-2:])
        single = exact.as_float32()
        return cls(_NO_MATRIX, _NO_ROUGH_MATRIX, *points, single.arrays[0], single.scratch(0))


@functools.cache
def _no_points() -> tuple[Any, ...]:
    """Return arguments of the right types, for what will not be read."""
    points = np.array([[0.0], [1.0]])
    return Values.of(ComputedGram.over(Program(lambda pairs, xp: pairs.dot), points, np.arange(2), False).as_float32())


@helper
def is_stored(values: Values) -> bool:
    """Return whether there is a matrix."""
    return values.matrix.size + values.rough_matrix.size > 0


@helper
def read_stored(values: Values, sources: Index, places: Index, out: Floats, lines: Index) -> None:
    """Copy some of the matrix, as `read_lines` does."""
    if values.matrix.size:
        read_lines(values.matrix, sources, places, out, lines, 0)
    else:
        read_lines(values.rough_matrix, sources, places, out, lines, 0)


@helper
def subtract_product(
    values: Values, from_matrix: bool, rows: Index, columns: Index, change: Floats, residual: Floats, sums: Floats
) -> int:
    """Subtract K[rows][:, columns] @ change, from the matrix or else in float64 from the points. Return the work."""
    moved, weights, cuts = np.empty(len(change), np.intp), np.empty(len(change)), np.zeros(2, np.intp)
    for k in range(len(change)):
        moved[cuts[1]], weights[cuts[1]] = columns[k], change[k]
        cuts[1] += change[k] != 0
    totals, points, unused = np.zeros((len(rows), 1)), values.points, v.read_only(moved[:0])
    starts = np.zeros(2 * len(sums) // LANES + 1, np.intp)
    if not from_matrix:
        sink = Sink(np.empty((0, 0)), unused, len(unused), totals, unused, unused, v.read_only(weights))
        sweep(points, rows, points, moved[: cuts[1]], sink.out, values.formula, values.reach, sink, values.scratch)
    elif values.matrix.size:
        combine_lines(values.matrix, moved, weights, cuts, rows, totals, sums, starts)
    else:
        combine_lines(values.rough_matrix, moved, weights, cuts, rows, totals, sums, starts)
    for i in range(len(rows)):
        residual[i] -= totals[i, 0]
    return (cuts[1] + _OVERHEAD) * len(rows)
