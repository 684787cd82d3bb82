"""The kernel matrix of memory-mapped rows, which are read again for each product and never all held."""

from collections.abc import Callable

import numpy as np

from mercer._gram.base import Cost, Gram, GramWrapper
from mercer._gram.computed import ComputedGram
from mercer._points.blocks import rows_per_block
from mercer._points.points import Points
from mercer._runtime.threads import for_each
from mercer._runtime.types import Floats, Index, Matrix


class MappedGram(GramWrapper):
    """The matrix of the rows `order` of `X`. `outline` has its formula, diagonal and error bounds."""

    source: ComputedGram

    def __init__(self, outline: ComputedGram, X: Matrix, order: Index, exact: Gram | None = None) -> None:
        super().__init__(outline, Cost(outline.cost.nanoseconds), exact)
        self._X, self._order = np.asarray(X), order
        self.step = min(rows_per_block(X), 4096)

    def as_float32(self) -> Gram:
        twin = self.source.as_float32()
        return self if twin is self.source else MappedGram(twin, self._X, self._order, self)

    def _read(self, rows: Index) -> Points:
        points = self.source.left.layout.place(self._X, self._order[rows])
        return points.single if self.dtype == np.float32 else points

    def _each_tile(self, rows: Index, columns: Index, use: Callable[[Gram, slice, slice], None]) -> None:
        """Call `use` with the matrix of each slice of the rows and each slice of the columns."""
        for first in range(0, len(columns), self.step):
            right = self._read(columns[part := slice(first, first + self.step)])

            def work(task: int, part: slice = part, right: Points = right) -> None:
                left = self._read(rows[some := slice(task * self.step, (task + 1) * self.step)])
                use(ComputedGram(self.source.program, left, right, self.source.centred), some, part)

            for_each(work, -(-len(rows) // self.step))

    def fill(self, rows: Index, columns: Index, out: Floats, lines: Index, offset: int = 0) -> None:
        def write(tile: Gram, some: slice, part: slice) -> None:
            tile.fill(np.arange(tile.shape[0]), np.arange(tile.shape[1]), out, lines[part], offset + some.start)

        self._each_tile(rows, columns, write)

    def matmul(self, rows: Index, columns: Index, coef: Matrix) -> Floats:
        totals = np.zeros((len(rows), *coef.shape[1:]))

        def add(tile: Gram, some: slice, part: slice) -> None:
            totals[some] += tile.matmul(np.arange(tile.shape[0]), np.arange(tile.shape[1]), coef[part])

        self._each_tile(rows, columns, add)
        return totals
