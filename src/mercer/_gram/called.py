"""A kernel matrix that a user's function computes, a block at a time."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from mercer._gram.base import Cost, KernelGram
from mercer._points.validation import take_rows, to_dense
from mercer._runtime.threads import for_each, lend_threads
from mercer._runtime.types import ArrayLike, Floats, Index, Samples

_TILE = 512
_DIAGONAL_TILE = 32
#: From two blocks of samples, of whatever type the user gave, to their kernel matrix.
KernelFunction = Callable[[Any, Any], ArrayLike]


class CallableGram(KernelGram):
    """The matrix `function(left[left_rows], right[right_rows])`. A user's function gets one thread."""

    cost = Cost(100.0, thread_safe=False)

    def __init__(
        self, function: KernelFunction, left: Samples, left_rows: Index, right: Samples, right_rows: Index
    ) -> None:
        self.function = function
        self.left, self.left_rows, self.right, self.right_rows = left, left_rows, right, right_rows
        self.shape = len(left_rows), len(right_rows)

    def _between(self, left: Samples, left_rows: Index, right: Samples, right_rows: Index) -> Self:
        gram = copy.copy(self)
        gram.__dict__ = {
            name: value for name, value in vars(self).items() if name not in ("diagonal", "scale", "_maps")
        }
        CallableGram.__init__(gram, self.function, left, left_rows, right, right_rows)
        return gram

    def _cross(self, X: Samples, rows: Index) -> Self:
        return self._between(X, rows, self.right, self.right_rows)

    def subset(self, rows: Index) -> Self:
        samples, everything = take_rows(self.left, self.left_rows[rows]), np.arange(len(rows))
        return self._between(samples, everything, samples, everything)

    def paired(self, other: Self) -> Self:
        return self._between(self.left, self.left_rows, other.left, other.left_rows)

    def _call(self, left: Samples, left_rows: Index, right: Samples, right_rows: Index) -> Floats:
        with lend_threads():
            result = self.function(take_rows(left, left_rows), take_rows(right, right_rows))
        values = np.asarray(to_dense(result), np.float64)
        if values.shape != (shape := (len(left_rows), len(right_rows))):
            raise ValueError(
                f"The kernel function returned shape {values.shape} for {shape[0]} and {shape[1]} samples. "
                f"It is called on blocks of samples, and must return shape {shape}."
            )
        if not (finite := np.isfinite(values)).all():
            i, j = divmod(int(np.argmin(finite)), shape[1])
            raise ValueError(f"The kernel function returned {values[i, j]} for row {left_rows[i]} of X.")
        return values

    def _diagonal(self) -> Floats:
        blocks = np.array_split(self.left_rows, len(self.left_rows) // _DIAGONAL_TILE + 1)
        return np.concatenate([self._call(self.left, rows, self.left, rows).diagonal() for rows in blocks])

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        rows, columns = self.left_rows[rows], self.right_rows[columns]
        tiles = [(start, first) for first in range(0, len(columns), _TILE) for start in range(0, len(rows), _TILE)]

        def work(task: int) -> None:
            start, part = tiles[task][0], slice(tiles[task][1], tiles[task][1] + _TILE)
            values = self._call(self.left, rows[start : start + _TILE], self.right, columns[part])
            out[lines[part], offset + start : offset + start + len(values)] = values.T

        for_each(work, len(tiles), len(rows) * len(columns) * self.cost.nanoseconds * self.cost.thread_safe)
