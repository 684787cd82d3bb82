"""Find the kernel values that are provably negligible, as those between far points are under a narrow RBF.

The points are cut into cells by a k-d tree. The box around each cell bounds the distance from a column to all of its
points, so one distance can rule out a whole tile. KeOps skips blocks in the same way (Charlier and others, 2021).
"""

from typing import NamedTuple, Self

import numpy as np

from mercer._gram.tiles.arguments import Reach
from mercer._points.arrays import Arrays
from mercer._points.statistics import spread_out
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled
from mercer._runtime.cpu import BYTES, OPERATION_NS, WIDE_BYTES
from mercer._runtime.signatures import Bools2D, InFloat32, Ints, Out, Singles, Singles2D
from mercer._runtime.threads import for_slices
from mercer._runtime.types import Floats, Index

#: Correctness: a float32 value under this share of the largest counts as 0. It is 1/2048 of a unit of rounding.
NEGLIGIBLE = 2.0**-34
#: Speed: the most points in a cell, and those that tell how to cut one, or whether to cut at all.
_CELL_POINTS, _SAMPLE = 384, 48
#: Speed: cells pay if at least this share of the pairs of points are well out of each other's reach.
_LEAST_FAR_SHARE, _WELL = 0.6, 1.5


class Cells(NamedTuple):
    """Each point's cell, and the cells' corners, a column each. Cells with near numbers lie near each other."""

    numbers: Index
    lows: Floats
    highs: Floats

    @staticmethod
    def would_pay(sample: Floats, reach: float) -> bool:
        """Return whether many of some points' pairs are far enough apart."""
        squares = np.square(sample[:, None] - sample).sum(axis=2)
        return bool((squares > (_WELL * reach) ** 2).mean() > _LEAST_FAR_SHARE)

    @classmethod
    def of(cls, points: Floats) -> Self:
        """Halve the widest side of each box, until few points are left or they are all the same."""
        pending, cells = [np.arange(len(points))], []
        while pending:
            if len(rows := pending.pop()) > _CELL_POINTS:
                sample = points[rows[spread_out(len(rows), _SAMPLE)]]
                low, high = sample.min(axis=0), sample.max(axis=0)
                side = np.argmax(high - low)
                if 0 < (is_low := points[rows, side] < (low[side] + high[side]) / 2).sum() < len(rows):
                    pending += rows[is_low], rows[~is_low]
                    continue
            cells.append(rows)
        numbers = np.empty(len(points), np.intp)
        for number, rows in enumerate(cells):
            numbers[rows] = number
        # Copies of the last cell fill up the last wide vector.
        cells += cells[-1:] * (-len(cells) % (WIDE_BYTES // points.itemsize))
        lows, highs = (np.column_stack([end(points[rows], axis=0) for rows in cells]) for end in (np.min, np.max))
        return cls(numbers, lows, highs)

    def near(self, rows: Index, points: Arrays, columns: Index, reach: float) -> tuple[Index, Reach]:
        """Return the order that sorts some rows by cell, and which cells some columns are in reach of."""
        numbers, is_near = self.numbers[rows], np.empty((len(columns), count := self.lows.shape[1]), bool)

        def work(some: slice) -> None:
            squares = np.empty(count, self.lows.dtype)
            _mark_near(self.lows, self.highs, points, columns[some], reach**2, squares, is_near[some])

        for_slices(work, len(columns), len(columns) * self.lows.size * 4 * OPERATION_NS)
        order = np.argsort(numbers.astype(np.min_scalar_type(count)), kind="stable")
        return order, Reach(numbers[order], is_near)


@compiled
def _mark_near(
    lows: Singles2D,
    highs: Singles2D,
    points: InFloat32[Arrays],
    columns: Ints,
    limit: float,
    squares: Out[Singles],
    is_near: Out[Bools2D],
) -> None:
    (n_features, count), (indptr, indices, values) = lows.shape, (points.indptr, points.indices, points.values)
    for j, column in enumerate(columns):
        for first in range(0, count, v.lanes(lows) * WIDE_BYTES // BYTES):
            total, entry = v.full_like(v.load_wide(lows, 0), 0), indptr[column]
            for feature in range(n_features):
                is_stored = entry < indptr[column + 1] and (not len(indices) or indices[entry] == feature)
                value, entry, at = values[entry] if is_stored else 0, entry + is_stored, feature * count + first
                gap = v.minimum(v.maximum(v.load_wide(lows, at), value), v.load_wide(highs, at)) - value
                total = total + gap * gap
            v.store(squares, first, total)
        line = is_near[j]
        for cell in range(count):
            line[cell] = squares[cell] < limit
