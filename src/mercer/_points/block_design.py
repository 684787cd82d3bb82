"""The design matrix of rows that come in blocks. Only vectors of one value a row are ever whole."""

import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from mercer._points.arrays import Arrays
from mercer._points.blocks import Blocks, in_block
from mercer._points.design import Design
from mercer._points.points import PointLayout, Points
from mercer._points.statistics import spread_out
from mercer._points.validation import check_rows
from mercer._runtime.deferred import sp
from mercer._runtime.types import ArrayLike, Floats, Index, Matrix

_SAMPLE_ROWS = 63
#: Sums over blocks are taken this many bytes of terms at a time.
_TERMS_BYTES = 2**28


class BlockDesign(Design):
    """The rows `order` of some blocks. Its `points` are only a sample, which sets the layout and the costs."""

    is_at_hand = False

    def __init__(self, blocks: Blocks, order: Index, shift: bool) -> None:
        """Read all rows once, to check them and to find `mean_squared_norm`. The bias is 0 until it is set."""
        sample = blocks.take(order[spread_out(len(order), _SAMPLE_ROWS)])
        sample = (
            sample if sp.issparse(sample) else np.nan_to_num(np.asarray(sample, float))
        )  # the full check will object
        layout = PointLayout.around(sample := check_rows(sample), rows := np.arange(sample.shape[0]), shift)
        layout = replace(layout, dense=not sp.issparse(sample))
        if layout.columns is not None:  # the sample has not seen every column in use
            layout = replace(layout, columns=None, origin=np.zeros(sample.shape[1]))
        super().__init__(layout.place(sample, rows), 0.0)
        self._blocks, self._order, self._is_squared = blocks, order, False
        own: dict[int, tuple[object, ...]] = {k: (rows, int(blocks.cuts[k])) for k, _, rows in blocks.split(order)}
        totals = blocks.prepared(None)(functools.partial(_checked_total, layout), own)
        self._mean_squared_norm = sum(totals) / len(order)
        self._map = blocks.prepared(functools.partial(_points, layout))

    @property
    def mean_squared_norm(self) -> float:
        return float(self._mean_squared_norm)

    def squared(self) -> Self:
        twin = copy.copy(self)
        twin._is_squared = True
        return twin

    def _each(
        self, method: str, rows: Index, argument: Callable[[slice], Floats], result_bytes: int
    ) -> Iterator[Floats]:
        how = functools.partial(_call, method, self.bias, self._is_squared)
        parts = [(number, (own, argument(some))) for number, some, own in self._blocks.split(self._order[rows])]
        step = _TERMS_BYTES // result_bytes + 2
        for start in range(0, len(parts), step):
            yield from self._map(how, dict(parts[start : start + step]))

    def times(self, rows: Index, weights: Floats) -> Floats:
        return np.concatenate([np.empty((0, weights.shape[1])), *self._each("times", rows, lambda _: weights, 1)])

    def transposed_times(self, rows: Index, coef: Floats) -> Floats:
        rows, coef, total = rows[used := coef.any(axis=1)], coef[used], np.zeros((self.width, coef.shape[1]))
        return sum(self._each("transposed_times", rows, coef.__getitem__, total.nbytes), total)

    def outer_sum(self, rows: Index, weight: Floats) -> Floats:
        total = np.zeros((self.width, self.width))
        return sum(self._each("outer_sum", rows, weight.__getitem__, total.nbytes), total)


def _checked_total(layout: PointLayout, block: ArrayLike, rows: Index, first: int) -> float:
    return float(layout.place(in_block(check_rows, block, first), rows).arrays.norms.sum())


def _points(layout: PointLayout, block: Matrix) -> Points:
    """Lay out a block that has been checked, without a copy if it is in that layout already."""
    if layout.dense and not layout.origin.any():
        values, nothing = np.ascontiguousarray(block, np.float64).ravel(), np.zeros(len(block))
        indptr = np.arange(len(block) + 1) * len(layout.origin)
        return Points(layout, Arrays(indptr, np.empty(0, np.uint32), values, nothing, nothing, nothing[:0]))
    block = check_rows(block, allow_empty=True)
    return layout.place(block, np.arange(block.shape[0]))


def _call(method: str, bias: float, is_squared: bool, points: Points, rows: Index, argument: Floats) -> Floats:
    design = Design(points, bias)
    # What came over a network may be read-only or unaligned, and compiled code would be compiled again for that.
    return getattr(design.squared() if is_squared else design, method)(np.array(rows), np.array(argument))
