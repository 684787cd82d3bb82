"""A kernel matrix whose values come from points and a formula, each time they are needed."""

import math
from typing import Self

import numpy as np

from mercer._formula.program import Program
from mercer._gram.base import MOST_STRIPS, Cost, Gram, KernelGram
from mercer._gram.cells import NEGLIGIBLE, Cells
from mercer._gram.precision import Precision, constants_for
from mercer._gram.tiles.arguments import EVERYWHERE, NO_INDEX, Formula, Reach, Scratch, Sink
from mercer._gram.tiles.sweep import sweep
from mercer._points.arrays import Arrays
from mercer._points.design import Design
from mercer._points.metrics import CANCELLATION, CHI_SQUARED, EUCLIDEAN, INT16
from mercer._points.points import PointLayout, Points
from mercer._points.statistics import spread_out
from mercer._points.validation import dense_if_tiny, to_dense
from mercer._runtime.cpu import WIDE_BYTES
from mercer._runtime.crew import Crew
from mercer._runtime.deferred import sp
from mercer._runtime.lazy import cached_property
from mercer._runtime.threads import for_slices
from mercer._runtime.types import Floats, Index, Matrix

#: Speed: negligible values are looked for in a product of this many values, of rows with at most this many features.
_WORTH_SKIPPING, _CELL_FEATURES = 2**20, 128
#: Speed: rows that serve only one product repay being cut into cells if it has this many columns.
_CELL_COLUMNS = 4000
#: Speed: putting a row into a panel takes about as long as this many of its values.
_PACKING_COLUMNS = 30
#: Speed: for this many dense outputs, BLAS on stored tiles beats sums that are fused with the values.
_MANY_OUTPUTS = 32
#: Memory: the pairs of a column and a cell that are tested at a time.
_NEAR_BYTES = 2**22


class ComputedGram(KernelGram):
    """The kernel matrix of two sets of points with the same `PointLayout`.

    With `centred`, dot products are taken about the layout's origin. If the kernel is affine in x'z,
    that changes it only by terms in x alone and in z alone, which a free intercept absorbs. `exact`
    is the float64 matrix that a rougher one was made from.
    """

    def __init__(
        self, program: Program, left: Points, right: Points, centred: bool, exact: "ComputedGram | None" = None
    ) -> None:
        self.program, self.left, self.right, self.centred = program, left, right, centred
        self.shape = len(left), len(right)
        self.dtype = left.arrays.values.dtype.type
        itemsize = left.arrays.values.itemsize
        nanoseconds = (left.layout.nanoseconds + program.nanoseconds) * itemsize / 4
        n_bytes = 3 * left.arrays.values.nbytes * self.is_int16  # with the rows of `finer`
        self.cost = Cost(nanoseconds, n_bytes=n_bytes, is_linear=program.linear)
        self._exact = exact
        self._nothing = np.empty((0, 0), self.dtype)
        self._panel = WIDE_BYTES // itemsize
        self.arrays = (own := self._paired(left)), own if right is left else self._paired(right)
        layout, constants = left.layout, constants_for(program, left, right)
        code = program.code, constants, program.n_slots, program.keeps_products
        metric = INT16 if layout.is_int16 else layout.metric
        storage = layout.dense, layout.is_fused, layout.width, layout.band
        self.formula = Formula(*code, program.is_decay, program.is_quotient, metric, *storage)

    def scratch(self, n_outputs: int, n_threads: int = 1) -> Scratch:
        """Return memory for sweeps."""
        return Scratch.sized_for(self.formula, self.left.longest_row, n_outputs, self.dtype, n_threads)

    def _paired(self, points: Points) -> Arrays:
        if points.layout.metric != EUCLIDEAN:
            return points.arrays
        origin_dots = points.arrays.origin_dots
        if self.centred:
            return points.arrays._replace(origin_dots=np.zeros(len(points), self.dtype))
        half_square = np.vdot(points.layout.origin, points.layout.origin) / 2
        with np.errstate(over="ignore"):
            return points.arrays._replace(origin_dots=(origin_dots + half_square).astype(self.dtype))

    @classmethod
    def over(
        cls, program: Program, X: Matrix, rows: Index, may_centre: bool, outline: bool = False, metric: int = EUCLIDEAN
    ) -> Self:
        """Return the square matrix of these rows of `X`.

        With `outline`, the rows are not copied: it has a diagonal and error bounds, but no other values.
        With another `metric`, that distance takes the place of the squared one. The only other product that a formula
        may use is Manhattan's, the sum of minima, for rows of at least 0 that are measured from 0.
        """
        X, centred = dense_if_tiny(X), may_centre and program.slope is not None
        # About any other origin than 0, a row that is much shorter than that origin would lose its digits.
        may_shift = metric != CHI_SQUARED and not program.divides_by_lengths
        layout = PointLayout.around(X, rows, (centred or program.uses_distance) and may_shift, metric)
        points = layout.outline(X, rows) if outline else layout.place(X, rows)
        return cls(program, points, points, centred)

    def _cross(self, X: Matrix, rows: Index) -> Self:
        return type(self)(self.program, self.right.layout.place(dense_if_tiny(X), rows), self.right, self.centred)

    def subset(self, rows: Index) -> Self:
        points = self.left.take(rows)
        return type(self)(self.program, points, points, self.centred)

    def paired(self, other: Self) -> Self:
        return type(self)(
            self.program, self.left, other.left.single if self.dtype == np.float32 else other.left, self.centred
        )

    def single_row(self, X: Matrix) -> tuple[Floats, float] | None:
        """Use a matrix-vector product, where a panel would be nearly all empty lanes."""
        origin, right = self.right.layout.origin, self.arrays[1]
        if self._maps or self.right.layout.columns is not None or self.right.layout.metric != EUCLIDEAN:
            return None

        def distances() -> Floats:
            squares = (right.norms + point @ point) - 2 * dots
            if len(close := (squares < 2 * CANCELLATION * right.norms).nonzero()[0]):
                squares[close] = [np.square(self.right.dense_rows(row) - point).sum() for row in close[:, None]]
            return squares

        with np.errstate(all="ignore"):
            point = to_dense(X)[0] - origin
            dots, origin_dot, square = self.right.matrix @ point, point @ origin, origin @ origin
            values = self.program.run(
                lambda: dots if self.centred else dots + (origin_dot + square / 2 + right.origin_dots),
                distances,
                0 * dots,
                np,
            )
            return values, (self.program.slope or 0.0) * (origin_dot + square) if self.centred else 0.0

    def centering_terms(self) -> tuple[Floats, Floats] | None:
        if not (self.centred and self.program.slope):
            return None
        origin = self.left.layout.origin
        return self.program.slope * (
            self.left.arrays.origin_dots + origin @ origin
        ), self.program.slope * self.right.arrays.origin_dots

    def products(self) -> Self:
        """Return the matrix of the dot products that the formula starts from, if its metric is the Euclidean."""
        return type(self)(Program(lambda pairs, xp: pairs.dot), self.left, self.right, centred=True)

    def has_same_products(self, other: "ComputedGram") -> bool:
        """Return whether another matrix of the same samples starts from the same products."""
        return self.dtype == other.dtype and np.array_equal(self.left.layout.origin, other.left.layout.origin)

    def from_products(self, dots: Floats, out: Floats) -> None:
        """Write the whole of a square matrix, given the whole of `products`."""
        everything = np.arange(self.shape[0])
        self._sweep(everything, everything, Sink.storing(out, everything, is_symmetric=True), given=dots)

    def is_flat(self) -> bool:
        return self._precision.behaviour.is_flat

    def _diagonal(self) -> Floats:
        if self._exact is not None:
            return self._exact.diagonal
        points = self.arrays[0]
        if not self.program.uses_dot and self.left.largest_norm < math.inf:
            return np.full(len(points.norms), self.program.at_zero)
        with np.errstate(all="ignore"):
            zeros = 0 * points.norms
            return self.program.run(lambda: points.norms + 2 * points.origin_dots, zeros.copy, zeros, np)

    def as_float64(self) -> Gram:
        return self._exact or self

    @cached_property
    def _precision(self) -> Precision:
        if self.centred:
            return Precision(self.program, self.left, self.right, None)
        dots = [points.norms + 2 * np.abs(points.origin_dots) for points in self.arrays[self.left is self.right :]]
        return Precision(self.program, self.left, self.right, max(float(each.max()) for each in dots))

    def as_float32(self) -> "ComputedGram":
        if self._exact or not self._precision.suits_float32(self.scale):
            return self
        return ComputedGram(self.program, self.left.single, self.right.single, self.centred, exact=self)

    def as_int16(self) -> "ComputedGram":
        if self._exact or not (self._precision.suits_float32(self.scale) and self._precision.suits_int16()):
            return self.as_float32()
        return ComputedGram(self.program, self.left.in_int16, self.right.in_int16, self.centred, exact=self)

    @property
    def is_int16(self) -> bool:
        return self.left.layout.is_int16

    def finer(self) -> Gram:
        return self._in_float32 if self.is_int16 else self.as_float64()

    @cached_property
    def _in_float32(self) -> Gram:
        return self.as_float64().as_float32()

    @property
    def rounding(self) -> float:
        return self._precision.rounding

    @cached_property
    def errors(self) -> Floats:
        return self._precision.errors(self.scale)

    @property
    def row_errors(self) -> Floats | None:
        return self._precision.row_errors(self.scale) if self.is_int16 else None

    def _is_lopsided(self, n_rows: int, n_columns: int) -> bool:
        """Return whether one panel of the columns beats many of the rows, which are slow to pack if wide and sparse."""
        layout = self.left.layout
        return 0 < n_columns <= 64 and n_rows > 512 and len(layout.origin) > 2048 and not layout.dense

    @cached_property
    def _transposed(self) -> Gram:
        return ComputedGram(self.program, self.right, self.left, self.centred)

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        if self._is_lopsided(len(rows), len(columns)) and out.dtype == self.dtype:

            def turned(some: slice) -> None:
                out[lines, offset + some.start : offset + some.stop] = self._transposed.block(columns, rows[some])

            for_slices(turned, len(rows), len(rows) * 64 * self.cost.nanoseconds)
            return
        self._sweep(rows, columns, Sink.storing(out, lines, offset))

    def square(self, rows: Index, out: Floats) -> None:
        self._sweep(rows, rows, Sink.storing(out, np.arange(len(rows)), is_symmetric=True))

    def symmetric_product(self, rows: Index, coef: Floats) -> Floats:
        if self._cells_for(len(rows) ** 2):
            return self.matmul(rows, rows, coef)
        run = self._panel * (len(rows) // (self._panel * MOST_STRIPS) + 1)
        totals, mirrored = np.zeros((len(rows), 1)), np.zeros((len(rows) // run + 1, len(rows)))
        sink = Sink.summing(self.dtype, totals, coef, NO_INDEX, NO_INDEX)
        self._sweep(rows, rows, sink._replace(is_symmetric=True, run=run, mirrored=mirrored))
        return totals[:, 0] + mirrored.sum(axis=0)

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        if self._has_cheap_weights(len(rows), len(columns), coef):
            return self._through_weights(rows, columns, to_dense(coef).reshape(len(columns), -1)).reshape(
                len(rows), *coef.shape[1:]
            )
        if self.dtype == np.float64 and not sp.issparse(coef) and coef.ndim == 2 and coef.shape[1] >= _MANY_OUTPUTS:
            return super().matmul(rows, columns, coef)
        cells = self._cells_for(len(rows) * len(columns))
        if cells and len(columns) > (step := _NEAR_BYTES // cells.lows.shape[1] + 1):
            parts = [slice(first, first + step) for first in range(0, len(columns), step)]
            return sum(self.matmul(rows, columns[part], coef[part]) for part in parts)  # type: ignore[return-value]
        totals = np.zeros((len(rows), coef.shape[1] if coef.ndim == 2 else 1))
        if totals.shape[1] == 1:
            weights = np.array(coef.toarray() if sp.issparse(coef) else coef, np.float64).ravel()
            indptr = outputs = NO_INDEX
        else:
            table = coef if sp.issparse(coef) else sp.csr_array(coef)
            indptr, outputs = table.indptr.astype(np.intp), table.indices.astype(np.intp)
            weights = np.ascontiguousarray(table.data, np.float64)
        sink = Sink.summing(self.dtype, totals, weights, indptr, outputs)
        if cells:
            single, reach = (self._exact or self).right.single, self.program.reach(NEGLIGIBLE[self.dtype])
            by_cell, is_near = cells.sort(rows), cells.near(single.arrays, columns, reach)
            self._sweep(by_cell.rows, columns, sink, Reach(by_cell.cells, is_near))
            totals = totals.take(by_cell.places, axis=0)
        else:
            self._sweep(rows, columns, sink)
        return totals.reshape(len(rows), *coef.shape[1:])

    def _cells_for(self, n_values: int) -> Cells | None:
        """Return the cells for a product. In float64, new rows get none, so that tiny outputs keep their digits."""
        if n_values < _WORTH_SKIPPING or self.is_int16:
            return None
        return (self._exact or self)._cells if self._exact or self.left is self.right else None

    @cached_property
    def _cells(self) -> Cells | None:
        """The cells of a float64 matrix's rows, in float32, if they would rule out most of its values."""
        left, right, reach = self.left, self.right, self.program.reach(NEGLIGIBLE[np.float32])
        is_narrow = len(left.layout.origin) <= _CELL_FEATURES and self.formula.metric == EUCLIDEAN
        is_worth_cutting = left is right or len(right) >= _CELL_COLUMNS
        if not (is_worth_cutting and is_narrow and 4 * right.largest_norm > reach**2):
            return None
        if not self._precision.suits_float32(self.scale):
            return None
        rows, columns = (side.dense_rows(spread_out(len(side), 48)) for side in (left, right))
        return Cells.of(left.single.dense_rows(np.arange(len(left)))) if Cells.would_pay(rows, columns, reach) else None

    def _has_cheap_weights(self, n_rows: int, n_columns: int, coef: Matrix) -> bool:
        """Return whether X (Z' coef) beats (X Z') coef, for a linear kernel."""
        if not (self.program.linear and self.dtype == np.float64 and min(n_rows, n_columns) * n_rows > 2**16):
            return False
        n_outputs = coef.shape[1] if coef.ndim == 2 else 1
        by_weights = n_outputs * (len(self.left.layout.origin) + (n_rows + n_columns) * self.cost.nanoseconds * 8)
        return (
            by_weights < n_rows * n_columns * self.cost.nanoseconds and n_outputs * len(self.left.layout.origin) < 2**24
        )

    def _through_weights(self, rows: Index, columns: Index, coef: Floats) -> Floats:
        coef, (left, right) = np.array(coef, np.float64, order="C"), self.arrays
        weights = Design(self.right, 0.0).transposed_times(columns, coef)
        dots = Design(self.left, 0.0).times(rows, weights) + right.origin_dots[columns] @ coef
        constant = self.program.evaluate(left.origin_dots[rows], np.zeros(1))
        return (self.program.slope or 0.0) * dots + np.outer(constant, coef.sum(axis=0))

    def _sweep(
        self, rows: Index, columns: Index, sink: Sink, reach: Reach = EVERYWHERE, given: Floats | None = None
    ) -> None:
        if not len(rows) or not len(columns):
            return
        each = len(columns) * self.cost.nanoseconds / (1 + sink.is_symmetric) + 0.1 * len(sink.outputs)
        crew = Crew.for_job(nanoseconds := len(rows) * (each + _PACKING_COLUMNS * self.cost.nanoseconds))
        points = self.arrays[0], rows, self.arrays[1], columns, self._nothing if given is None else given
        scratch, multiple = self.scratch(sink.totals.shape[1], crew.size), max(self._panel, sink.run)
        crew.run(sweep, len(rows), multiple, nanoseconds, *points, self.formula, reach, sink, scratch)
