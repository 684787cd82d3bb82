"""The kernel values of `batch`, as its compiled code reads them."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np

from mercer._formula.program import Program
from mercer._gram.base import Gram
from mercer._gram.computed import ComputedGram
from mercer._gram.stored import LineScratch, combine_lines, read_lines
from mercer._gram.tiles.arguments import EVERYWHERE, Formula, Reach, Scratch, Sink
from mercer._gram.tiles.sweep import sweep_rows
from mercer._points.arrays import Arrays
from mercer._runtime import vectors as v
from mercer._runtime.compiler import declared, helper
from mercer._runtime.signatures import (
    Doubles,
    Doubles2D,
    Fixed2D,
    InFloat32,
    InFloat64,
    Int32s2D,
    Ints,
    Out,
    Reals2D,
    Singles2D,
)
from mercer._runtime.types import Floats, Index

_NO_MATRICES = np.empty((0, 0)), np.empty((0, 0), np.int32), np.empty((0, 0), np.float32)
#: Speed: the work for each variable in an update of the residuals, even if nothing has moved.
_OVERHEAD = 20


class Values(NamedTuple):
    """At most one stored matrix. The points are needed unless its values are read as float64."""

    matrix: Doubles2D
    fixed_matrix: Int32s2D
    rough_matrix: Singles2D
    line_scratch: LineScratch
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
            return stored is not None and stored[0].dtype != np.float32
        is_readable = stored[0].dtype == np.float32 if stored else isinstance(gram, ComputedGram)
        return is_readable and isinstance(gram.as_float64(), ComputedGram)

    @classmethod
    def of(cls, gram: Gram) -> Self:
        """Return one thread's way to such a matrix."""
        exact, stored = gram.as_float64(), gram.stored()
        lines = LineScratch.sized_for(stored[0].shape[1] if stored else 0)
        matrices = [stored[0] if stored and stored[0].dtype == none.dtype else none for none in _NO_MATRICES]
        if gram.dtype == np.float64:
            return cls._make([*matrices, lines, *_no_points()[4:]])
        assert isinstance(exact, ComputedGram)
        points = exact.formula, EVERYWHERE, exact.arrays[0], exact.scratch(1)
        if stored:
            return cls._make([*matrices, lines, *points, *_no_points()[-2:]])
        single = exact.as_float32()
        return cls._make([*matrices, lines, *points, single.arrays[0], single.scratch(0)])


@functools.cache
def _no_points() -> tuple[Any, ...]:
    """Return arguments of the right types, for what will not be read."""
    points = np.array([[0.0], [1.0]])
    return Values.of(ComputedGram.over(Program(lambda pairs, xp: pairs.dot), points, np.arange(2), False).as_float32())


@helper
def is_stored(values: Values) -> bool:
    """Return whether there is a matrix."""
    return values.matrix.size + values.fixed_matrix.size + values.rough_matrix.size > 0


@helper
def read_square(values: Values, places: Index, out: Floats, lines: Index) -> None:
    """Copy a square of the matrix."""
    if values.matrix.size:
        read_lines(0, len(places), 0, values.matrix, places, places, out, lines, 0, True)
    elif values.fixed_matrix.size:
        read_lines(0, len(places), 0, values.fixed_matrix, places, places, out, lines, 0, True)
    else:
        read_lines(0, len(places), 0, values.rough_matrix, places, places, out, lines, 0, True)


@helper
def subtract_product(values: Values, rows: Index, columns: Index, change: Floats, residual: Floats) -> int:
    """Subtract K[rows][:, columns] @ change, from the matrix or else in float64 from the points. Return the work."""
    if not is_stored(values):
        return subtract_exactly(values, rows, columns, change, residual)
    moved, weights = _nonzero(columns, change)
    if not len(moved):
        return _OVERHEAD * len(rows)
    totals, cuts, scratch = np.empty((len(rows), 1)), np.zeros(2, np.intp), values.line_scratch
    cuts[1] = len(moved)
    if values.matrix.size:
        combine_lines(0, len(rows), 0, values.matrix, moved, weights, cuts, rows, totals, scratch)
    elif values.fixed_matrix.size:
        combine_lines(0, len(rows), 0, values.fixed_matrix, moved, weights, cuts, rows, totals, scratch)
    else:
        combine_lines(0, len(rows), 0, values.rough_matrix, moved, weights, cuts, rows, totals, scratch)
    v.subtract_multiple(residual, totals[:, 0], 1.0)
    return (len(moved) + _OVERHEAD) * len(rows)


@helper
def subtract_exactly(values: Values, rows: Index, columns: Index, change: Floats, residual: Floats) -> int:
    """Do the same in float64 from the points, even if there is a matrix."""
    (moved, weights), totals, points = _nonzero(columns, change), np.zeros((len(rows), 1)), values.points
    sink = plain_sink(np.empty((0, 0)), np.empty((0, 0), np.int32), moved[:0], 0, totals, weights, False, 1)
    how = values.formula, values.reach, sink, values.scratch
    sweep_rows(0, len(rows), 0, points, rows, points, moved, sink.out, *how)
    v.subtract_multiple(residual, totals[:, 0], 1.0)
    return (len(moved) + _OVERHEAD) * len(rows)


@declared
def plain_sink(
    out: Out[Reals2D],
    fixed: Out[Fixed2D],
    lines: Ints,
    offset: int,
    totals: Out[Doubles2D],
    weights: Doubles,
    is_symmetric: bool,
    run: int,
) -> Sink:
    """Return a sink of the type that `sweep_rows` declares, for at most one output."""
    return Sink(out, fixed, lines, offset, totals, lines, lines, weights, is_symmetric, run, np.empty((0, 0)))


@helper
def _nonzero(columns: Index, change: Floats) -> tuple[Index, Floats]:
    moved, weights, count = np.empty(len(change), np.intp), np.empty(len(change)), 0
    for k in range(len(change)):
        moved[count], weights[count] = columns[k], change[k]
        count += change[k] != 0
    return moved[:count], weights[:count]
