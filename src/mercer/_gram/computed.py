"""A kernel matrix whose values come from points and a formula, each time they are needed."""

from collections.abc import Callable
from typing import Self

import numpy as np

from mercer._formula.program import Program
from mercer._gram.base import Cost, Gram, KernelGram
from mercer._gram.tiles import Formula, Sink, sweep
from mercer._points.design import Design
from mercer._points.points import Arrays, PointLayout, Points
from mercer._points.products import CANCELLATION
from mercer._points.validation import to_dense
from mercer._runtime.deferred import sp
from mercer._runtime.lazy import cached_property
from mercer._runtime.threads import for_each, for_slices
from mercer._runtime.types import Floats, Index, Matrix

_NO_INDEX = np.empty(0, np.intp)
_NO_WEIGHTS = np.empty(0)
_NO_TOTALS = np.empty((0, 0))
_BLAS_ROWS, _BLAS_COLUMNS = 512, 1024
#: Squared distances to probe a formula at, as shares of the largest squared norm.
_PROBES = np.append(2.0 ** np.arange(2, -80, -1), 0)


class ComputedGram(KernelGram):
    """The kernel matrix of two sets of points with the same `PointLayout`.

    With `centred`, dot products are taken about the layout's origin. If the kernel is affine in x'z,
    that changes it only by terms in x alone and in z alone, which a free intercept absorbs. `exact`
    is the float64 matrix that a float32 one was made from.
    """

    def __init__(
        self, program: Program, left: Points, right: Points, centred: bool, exact: "ComputedGram | None" = None
    ) -> None:
        self.program, self.left, self.right, self.centred = program, left, right, centred
        self.shape = len(left), len(right)
        self.dtype = left.arrays.values.dtype.type
        itemsize = left.arrays.values.itemsize
        self.cost = Cost((left.layout.nanoseconds + program.nanoseconds) * itemsize / 4, is_linear=program.linear)
        self._exact = exact
        self._nothing = np.empty((0, 0), self.dtype)
        self.arrays = self._paired(left), self._paired(right)
        n_tiles = int(program.code[:, 1].max()) + 1
        self._formula = Formula(
            program.code, program.constants, n_tiles, len(left.layout.origin), left.layout.band, left.longest_row
        )

    def _paired(self, points: Points) -> Arrays:
        origin_dots = points.arrays.origin_dots
        half_square = np.vdot(points.layout.origin, points.layout.origin) / 2
        with np.errstate(over="ignore"):
            origin_dots = np.zeros_like(origin_dots) if self.centred else (origin_dots + half_square).astype(self.dtype)
        return points.arrays._replace(origin_dots=origin_dots)

    @classmethod
    def over(cls, program: Program, X: Matrix, rows: Index, may_centre: bool, outline: bool = False) -> Self:
        """Return the square matrix of these rows of `X`.

        With `outline`, the rows are not copied: it has a diagonal and error bounds, but no other values.
        """
        centred = may_centre and program.slope is not None
        layout = PointLayout.around(X, rows, shift=centred or program.uses_distance)
        points = layout.outline(X, rows) if outline else layout.place(X, rows)
        return cls(program, points, points, centred)

    def _cross(self, X: Matrix, rows: Index) -> Self:
        return type(self)(self.program, self.right.layout.place(X, rows), self.right, self.centred)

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
        if self._maps or self.right.layout.columns is not None:
            return None

        def distances() -> Floats:
            squares = (right.norms + point @ point) - 2 * dots
            if len(close := (squares < 2 * CANCELLATION * right.norms).nonzero()[0]):
                squares[close] = [np.square(row - point).sum() for row in map(self.right.dense_row, close)]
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
        """Return the matrix of the dot products that the formula starts from."""
        return type(self)(Program(lambda pairs, xp: pairs.dot), self.left, self.right, centred=True)

    def has_same_products(self, other: "ComputedGram") -> bool:
        """Return whether another matrix of the same samples starts from the same products."""
        return self.dtype == other.dtype and np.array_equal(self.left.layout.origin, other.left.layout.origin)

    def from_products(self, dots: Floats, out: Floats) -> None:
        """Write the whole of a square matrix, given the whole of `products`."""
        everything = np.arange(self.shape[0])

        def work(some: slice) -> None:
            sink = Sink(out, everything[some], 0, _NO_TOTALS, _NO_INDEX, _NO_INDEX, _NO_WEIGHTS)
            sweep(self.arrays[0], everything, self.arrays[1], everything[some], dots[some], self._formula, sink)

        for_each(lambda task: work(slice(32 * task, 32 * task + 32)), -(-len(out) // 32), out.size)

    def is_flat(self) -> bool:
        norm, dot = self._largest_norm, self._largest_dot
        near, far = self.program.evaluate(np.array([dot, dot - norm / 2]), np.array([0, norm]))
        return bool(norm > 0 and abs(near - far) <= 1e-14 * abs(near))

    def _diagonal(self) -> Floats:
        if self._exact is not None:
            return self._exact.diagonal
        points = self.arrays[0]
        with np.errstate(all="ignore"):
            return self.program.evaluate(points.norms + 2 * points.origin_dots, 0 * points.norms)

    def as_float64(self) -> Gram:
        return self._exact or self

    def as_float32(self) -> "ComputedGram":
        sizes = np.array([self.scale.max() ** 2, self._largest_norm, self._largest_dot])
        if not (sizes.min() > 1e-12 and sizes.max() < 1e12 and self._sensitivity < 1e4):
            return self
        return ComputedGram(self.program, self.left.single, self.right.single, self.centred, exact=self)

    @cached_property
    def rounding(self) -> float:
        return super().rounding * self._sensitivity

    @cached_property
    def errors(self) -> Floats:
        """Cancellation grows with a row's squared norm, so a few outliers leave the others accurate."""
        share = self.arrays[0].norms / (self._largest_norm or 1.0) + 8 * self._summing / self._sensitivity
        return self.rounding * np.minimum(share, 1) * self.scale

    @property
    def _summing(self) -> float:
        """The units of rounding in one dot product."""
        return 1 + (self.right.arrays.indptr[-1] / len(self.right)) ** 0.5 / 4

    @cached_property
    def _largest_dot(self) -> float:
        return max(float((points.norms + 2 * np.abs(points.origin_dots)).max()) for points in self.arrays)

    @cached_property
    def _largest_norm(self) -> float:
        return max(float(points.norms.max()) for points in self.arrays)

    @cached_property
    def _sensitivity(self) -> float:
        """How many units of rounding in the largest kernel value one unit in the products causes."""
        if self._exact is not None:
            return self._exact._sensitivity
        norm, step = self._largest_norm, 2.0**-30
        distance = norm * _PROBES
        dot = self._largest_dot - distance / 2
        blur = np.minimum(norm, distance / CANCELLATION)
        values = self.program.evaluate(
            np.stack([dot, dot - step * self._largest_dot, dot]),
            np.stack([distance, distance, distance + step * blur]),
        )
        with np.errstate(all="ignore"):
            change = np.abs(values[1:] - values[0]).sum(axis=0).max() / np.abs(values[0]).max() / step
        return 1 + float(np.nan_to_num(change)) * self._summing

    def _is_lopsided(self, n_rows: int, n_columns: int) -> bool:
        """Return whether one panel of the columns beats many of the rows, which are slow to pack if wide and sparse."""
        layout = self.left.layout
        return 0 < n_columns <= 64 and n_rows > 512 and len(layout.origin) > 2048 and not layout.dense

    @cached_property
    def _transposed(self) -> Gram:
        return ComputedGram(self.program, self.right, self.left, self.centred)

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        if self._is_lopsided(len(rows), len(columns)):

            def turned(some: slice) -> None:
                out[lines, offset + some.start : offset + some.stop] = self._transposed.block(columns, rows[some])

            for_slices(turned, len(rows), len(rows) * 64 * self.cost.nanoseconds)
            return

        def sink(some: slice, part: slice) -> Sink:
            return Sink(out, lines[part], offset + some.start, _NO_TOTALS, _NO_INDEX, _NO_INDEX, _NO_WEIGHTS)

        self._sweep(rows, columns, sink, 0)

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        if self._has_cheap_weights(len(rows), len(columns), coef):
            return self._through_weights(rows, columns, to_dense(coef).reshape(len(columns), -1)).reshape(
                len(rows), *coef.shape[1:]
            )
        totals = np.zeros((len(rows), coef.shape[1] if coef.ndim == 2 else 1))
        if single := totals.shape[1] == 1:
            weights = np.array(coef.toarray() if sp.issparse(coef) else coef, np.float64).ravel()
            indptr = outputs = _NO_INDEX
        else:
            table = coef if sp.issparse(coef) else sp.csr_array(coef)
            indptr, outputs = (np.require(part, np.intp, ["C", "W"]) for part in (table.indptr, table.indices))
            weights = np.require(table.data, np.float64, ["C", "W"])

        def sink(some: slice, part: slice) -> Sink:
            table = (indptr, outputs, weights[part]) if single else (indptr[part.start :], outputs, weights)
            return Sink(self._nothing, _NO_INDEX, 0, totals[some], *table)

        self._sweep(rows, columns, sink, 0.1 * len(outputs) / max(len(columns), 1))
        return totals.reshape(len(rows), *coef.shape[1:])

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

    def _sweep(self, rows: Index, columns: Index, sink: Callable[[slice, slice], Sink], extra: float) -> None:
        if not len(rows) or not len(columns):
            return
        left, right = self.arrays
        nanoseconds = len(rows) * len(columns) * (self.cost.nanoseconds + extra)

        def by_panels(some: slice) -> None:
            sweep(left, rows[some], right, columns, self._nothing, self._formula, sink(some, slice(0, None)))

        if not self.left.layout.dense:
            for_slices(by_panels, len(rows), nanoseconds)
            return

        # BLAS rounds by the shape of its operands, so the cuts must not depend on the thread count.
        step = min(_BLAS_ROWS, -(-len(rows) // 256) * 64)
        parts = [slice(first, first + _BLAS_COLUMNS) for first in range(0, len(columns), _BLAS_COLUMNS)]
        for part in parts:
            centres = _take(self.right.matrix, columns[part])

            def by_blas(task: int, part: slice = part, centres: Floats = centres) -> None:
                some = slice(task * step, (task + 1) * step)
                with np.errstate(all="ignore"):
                    dots = centres @ _take(self.left.matrix, rows[some]).T
                sweep(left, rows[some], right, columns[part], dots, self._formula, sink(some, part))

            for_each(by_blas, -(-len(rows) // step), nanoseconds / len(parts))


def _take(matrix: Floats, rows: Index) -> Floats:
    """Return rows of a matrix, without a copy if they are consecutive."""
    consecutive = rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
    return matrix[rows[0] : rows[-1] + 1] if consecutive else matrix.take(rows, axis=0)
