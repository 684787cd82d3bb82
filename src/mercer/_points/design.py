"""Rows as the design matrix of a linear model, with a last, constant feature for the intercept.

Weights have shape (n_features + 1, n_outputs).
"""

from typing import NamedTuple, Self

import numpy as np

from mercer._points.points import Points
from mercer._points.validation import to_dense
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper, inlined
from mercer._runtime.deferred import sp
from mercer._runtime.lazy import cached_property
from mercer._runtime.signatures import Doubles, Doubles2D, Ints, Out, UInt32s
from mercer._runtime.threads import check_cancelled, for_slices
from mercer._runtime.types import Floats, Index, Matrix


class Rows(NamedTuple):
    """Rows as compiled code sees them. Dense rows have no `indices`."""

    indptr: Ints
    indices: UInt32s
    values: Doubles
    bias: float

    @classmethod
    def view(cls, X: Matrix, bias: float) -> Self:
        """Wrap checked rows as they are, copying only what has another type."""
        if not sp.issparse(X):
            values = np.require(X, np.float64, ["C", "W"]).ravel()
            return cls(np.arange(len(X) + 1) * X.shape[1], np.empty(0, np.uint32), values, bias)
        indices = np.require(X.indices, np.int32, ["C", "W"]).view(np.uint32)
        return cls(X.indptr.astype(np.intp), indices, np.require(X.data, np.float64, ["C", "W"]), bias)


class Design:
    """Points, measured from their layout's origin, and the value of the constant feature."""

    #: Whether compiled code can visit single rows.
    is_at_hand = True

    def __init__(self, points: Points, bias: float) -> None:
        self.points, self.bias = points, bias

    @property
    def mean_squared_norm(self) -> float:
        """The mean squared distance of the points from the origin."""
        return float(self.points.arrays.norms.mean())

    @property
    def free_bias(self) -> float:
        """The constant feature's value for a free intercept, to which it is only a step size."""
        return float(np.sqrt(self.mean_squared_norm / 10))

    @property
    def arrays(self) -> Rows:
        """The rows, for compiled code."""
        indptr, indices, values = self.points.arrays[:3]
        return Rows(indptr, indices, values, float(self.bias))

    @property
    def width(self) -> int:
        """The number of features, the constant one included."""
        return len(self.points.layout.origin) + 1

    @property
    def row_size(self) -> float:
        """The mean number of values in a row."""
        return len(self.arrays.values) / len(self.points) + 1

    @cached_property
    def squared_norms(self) -> Floats:
        """Each row's squared length."""
        return self.points.arrays.norms + self.bias**2

    def squared(self) -> "Design":
        """Return the design with every value squared."""
        arrays = self.points.arrays._replace(values=self.arrays.values**2)
        return Design(Points(self.points.layout, arrays), self.bias**2)

    def columns(self, rows: Index) -> Matrix:
        """Return these rows as a CSC matrix."""
        constant = sp.csc_array(np.full((len(rows), 1), self.bias))
        return sp.hstack([sp.csc_array(self.points.matrix[rows]), constant], format="csc")

    def times(self, rows: Index, weights: Floats) -> Floats:
        """Return X[rows] @ weights."""
        scores = np.empty((len(rows), weights.shape[1]))
        nanoseconds = scores.size * self.row_size / 2
        for_slices(lambda some: _times(self.arrays, rows[some], weights, scores[some]), len(rows), nanoseconds)
        return scores

    def transposed_times(self, rows: Index, coef: Floats) -> Floats:
        """Return X[rows].T @ coef. Rows of zeros cost nothing."""
        weights = np.zeros((self.width, coef.shape[1]))
        _transposed_times(self.arrays, rows, coef, weights)
        return weights

    @property
    def outer_nanoseconds(self) -> float:
        """About what `outer_sum` costs for one row."""
        return min(self._outer_costs)

    @property
    def _outer_costs(self) -> tuple[float, float]:
        return 0.6 * self.row_size**2 if len(self.arrays.indices) else np.inf, self.width * (0.025 * self.width + 4)

    def outer_sum(self, rows: Index, weight: Floats) -> Floats:
        """Return the sum of weight * x x' over these rows. Only its lower triangle is valid."""
        total = np.zeros((self.width, self.width))
        by_entries, by_blas = self._outer_costs
        step = int(1e7 / min(by_entries, by_blas)) + 256
        for start in range(0, len(rows), step):
            check_cancelled()
            some, factors = rows[start : start + step], weight[start : start + step]
            if by_entries < by_blas:
                _outer_sum(self.arrays, some, factors, total)
                continue
            for sign in (-1.0, 1.0):
                if not len(same := (sign * factors > 0).nonzero()[0]):
                    continue
                block = np.full((len(same), self.width), float(self.bias))
                block[:, :-1] = to_dense(self.points.matrix[some[same]])
                block *= np.sqrt(sign * factors[same])[:, None]
                total += sign * (block.T @ block)
        return total


@inlined
def prefetch(points: Rows, row: int) -> None:
    """Start loading a row that a loop in random order will soon reach."""
    start = points.indptr[row]
    for at in range(start, min(points.indptr[row + 1] + 7, start + 256), 8):
        v.prefetch(points.values, at)
        v.prefetch(points.indices, at)


@inlined
def score(points: Rows, row: int, weights: Floats) -> float:
    """Return a row's product with the only column of `weights`."""
    indptr, indices, values, bias = points
    at, end = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
    even, odd = bias * weights[len(weights) - 1, 0], 0.0
    if not len(indices):
        return even + v.dot(values[indptr[row] : indptr[row + 1]], weights)
    while at + np.uint64(1) < end:
        even += values[at] * weights.flat[indices[at]]
        odd += values[at + np.uint64(1)] * weights.flat[indices[at + np.uint64(1)]]
        at += np.uint64(2)
    return even + odd + (values[at] * weights.flat[indices[at]] if at < end else 0.0)


@helper
def score_all(points: Rows, row: int, weights: Floats, scores: Floats) -> None:
    """Write a row's product with each column of `weights`."""
    indptr, indices, values, bias = points
    if len(scores) == 1:
        scores[0] = score(points, row, weights)
        return
    for output in range(len(scores)):
        scores[output] = bias * weights[len(weights) - 1, output]
    for at in range(indptr[row], indptr[row + 1]):
        feature, value = np.uint64(indices[at]) if len(indices) else np.uint64(at - indptr[row]), values[at]
        for output in range(len(scores)):
            scores[output] += value * weights[feature, output]


@inlined
def add(points: Rows, row: int, factor: float, weights: Floats, output: int) -> None:
    """Add a multiple of a row to one column of `weights`."""
    indptr, indices, values, bias = points
    column = np.uint64(output)
    weights[len(weights) - 1, column] += factor * bias
    if len(indices):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            weights[indices[at], column] += factor * values[at]
    elif weights.shape[1] == 1:
        dense = values[indptr[row] : indptr[row + 1]]
        for feature in range(len(dense)):
            weights.flat[feature] += factor * dense[feature]
    else:
        for feature in range(indptr[row + 1] - indptr[row]):
            weights[feature, column] += factor * values[indptr[row] + feature]


@compiled
def _times(points: Rows, rows: Ints, weights: Doubles2D, scores: Out[Doubles2D]) -> None:
    for i in range(len(rows)):
        if scores.shape[1] == 1:
            scores[i, 0] = score(points, rows[i], weights)
        else:
            score_all(points, rows[i], weights, scores[i])


@compiled
def _transposed_times(points: Rows, rows: Ints, coef: Doubles2D, weights: Out[Doubles2D]) -> None:
    for i in range(len(rows)):
        for output in range(coef.shape[1]):
            if coef[i, output] != 0:
                add(points, rows[i], coef[i, output], weights, output)


@compiled
def _outer_sum(points: Rows, rows: Ints, weight: Doubles, total: Out[Doubles2D]) -> None:
    indptr, indices, values, bias = points
    last = np.uint64(len(total) - 1)
    for i in range(len(rows)):
        start = np.uint64(indptr[rows[i]])
        total[last, last] += weight[i] * bias * bias
        for a in range(start, np.uint64(indptr[rows[i] + 1])):
            factor, feature = weight[i] * values[a], indices[a]
            total[last, feature] += factor * bias
            for b in range(start, a + np.uint64(1)):
                total[feature, indices[b]] += factor * values[b]
