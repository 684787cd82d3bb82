"""Kernel matrices made from others, for kernels that are not one formula of one product."""

import operator
from collections.abc import Callable
from typing import Self

import numpy as np

from mercer._gram.base import Cost, KernelGram
from mercer._points.validation import to_dense
from mercer._runtime.types import Floats, Index, Matrix, Samples

_TILE_VALUES = 2**18


class CombinedGram(KernelGram):
    """`function(*parts)`, value by value. If it `is_arithmetic`, it works on any kind of array.

    `nanoseconds` is the cost of a value, for a function that takes far longer than arithmetic.
    """

    def __init__(
        self,
        function: Callable[..., Floats],
        parts: list[KernelGram],
        is_arithmetic: bool = True,
        nanoseconds: float | None = None,
    ) -> None:
        self.is_arithmetic = is_arithmetic
        self.function, self.parts, self.shape = function, parts, parts[0].shape
        self._given_nanoseconds = nanoseconds
        if nanoseconds is None:
            nanoseconds = sum(part.cost.nanoseconds + 2 for part in parts)
        self.cost = Cost(nanoseconds, thread_safe=all(part.cost.thread_safe for part in parts))

    def _of(self, parts: list[KernelGram]) -> Self:
        return type(self)(self.function, parts, self.is_arithmetic, self._given_nanoseconds)

    def _cross(self, X: Samples, rows: Index) -> Self:
        return self._of([part.cross(X, rows) for part in self.parts])

    def subset(self, rows: Index) -> Self:
        return self._of([part.subset(rows) for part in self.parts])

    def paired(self, other: Self) -> Self:
        return self._of([ours.paired(theirs) for ours, theirs in zip(self.parts, other.parts, strict=True)])

    def _diagonal(self) -> Floats:
        return self.function(*(part.diagonal for part in self.parts))

    @property
    def rounding(self) -> float:
        return sum(part.rounding for part in self.parts)

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        step = _TILE_VALUES // max(len(columns), 1) + 64
        for start in range(0, len(rows), step):
            values = self.function(*(part.block(rows[start : start + step], columns) for part in self.parts))
            out[lines, offset + start : offset + start + len(values)] = values.T

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        if self.function is operator.add:
            return self.parts[0].matmul(rows, columns, coef) + self.parts[1].matmul(rows, columns, coef)
        return super().matmul(rows, columns, coef)


class NormalizedGram(KernelGram):
    """K[i, j] / sqrt(k(x_i, x_i) k(z_j, z_j)), or 0 for a point of length 0."""

    def __init__(
        self, source: KernelGram, column_factors: Floats | None = None, row_factors: Floats | None = None
    ) -> None:
        self.source, self.shape = source, source.shape
        self.cost = Cost(source.cost.nanoseconds + 1, thread_safe=source.cost.thread_safe)
        if row_factors is None:
            row_factors = np.divide(1, source.scale, out=np.zeros(source.shape[0]), where=source.scale != 0)
        self.row_factors: Floats = row_factors
        self.column_factors = self.row_factors if column_factors is None else column_factors

    def _cross(self, X: Samples, rows: Index) -> Self:
        return type(self)(self.source.cross(X, rows), self.column_factors)

    def subset(self, rows: Index) -> Self:
        return type(self)(self.source.subset(rows), row_factors=self.row_factors[rows])

    def paired(self, other: Self) -> Self:
        return type(self)(self.source.paired(other.source), other.row_factors, self.row_factors)

    def _diagonal(self) -> Floats:
        return self.source.diagonal * self.row_factors**2

    @property
    def rounding(self) -> float:
        return self.source.rounding

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        self.source.fill(rows, columns, out, lines, offset)
        for line, factor in zip(lines, self.column_factors[columns], strict=True):
            out[line, offset : offset + len(rows)] *= factor * self.row_factors[rows]

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        scaled = np.ascontiguousarray((to_dense(coef).T * self.column_factors[columns]).T)
        return (self.source.matmul(rows, columns, scaled).T * self.row_factors[rows]).T


class WhiteGram(KernelGram):
    """`noise` where a training row meets itself. A new row is a new observation, and meets no other."""

    cost = Cost(0.3)

    def __init__(self, noise: float, left: Index, right: Index) -> None:
        """`left` and `right` number the training rows, and a new row is -1."""
        self.noise, self.left, self.right, self.shape = noise, left, right, (len(left), len(right))

    def _cross(self, X: Samples, rows: Index) -> Self:
        return type(self)(self.noise, np.full(len(rows), -1), self.right)

    def subset(self, rows: Index) -> Self:
        return type(self)(self.noise, self.left[rows], self.left[rows])

    def paired(self, other: Self) -> Self:
        return type(self)(self.noise, self.left, other.left)

    def _diagonal(self) -> Floats:
        return np.full(self.shape[0], float(self.noise))

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        out[lines, offset : offset + len(rows)] = self.noise * (self.right[columns, None] == self.left[rows])

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        by_point = np.zeros((max(self.left.max(initial=0), self.right.max(initial=0)) + 2, *coef.shape[1:]))
        np.add.at(by_point, self.right[columns], to_dense(coef))
        return self.noise * by_point[self.left[rows]]
