"""Compiled products between a panel of sparse rows and some columns.

A panel is as many rows as one wide vector has lanes, transposed so that each feature is one
vector. Pairing it with a sparse point then takes one multiply-add for each of that point's
non-zeros, with the sums in registers. A tile holds one such vector for each of several points.
"""

from typing import Any

import numpy as np

from mercer._points.arrays import Arrays
from mercer._points.metrics import CHI_SQUARED, EUCLIDEAN, INT16, MANHATTAN, add_product, compiled_distance_term
from mercer._runtime import vectors as v
from mercer._runtime.compiler import helper, inlined
from mercer._runtime.cpu import BYTES, WIDE_BYTES
from mercer._runtime.types import Floats, Index

VECTORS_PER_PANEL = WIDE_BYTES // BYTES
#: How many rows ahead of the one being packed to start loading.
_AHEAD = 8


@helper
def pack(points: Arrays, rows: Index, count: int, slots: Index, panel: Floats) -> None:
    """Transpose the first `count` rows into a panel. Feature f lies at `slots[f]`, and absent ones share 0."""
    indptr, indices, values = points.indptr, points.indices, points.values
    width = v.lanes(panel) * VECTORS_PER_PANEL
    zero = v.full_like(v.load_wide(panel, 0), 0)
    v.store(panel, 0, zero)
    # The spare cache line spreads one row's entries over all sets of the L1 cache.
    used = stride = width + v.lanes(panel)
    for lane in range(count):
        ahead = indptr[rows[min(lane + _AHEAD, len(rows) - 1)]]
        v.prefetch(indices, ahead)
        v.prefetch(values, ahead)
        for entry in range(np.uint64(indptr[rows[lane]]), np.uint64(indptr[rows[lane] + 1])):
            feature = indices[entry]
            if slots[feature] == 0:
                slots[feature] = used
                v.store(panel, used, zero)
                used += stride
            panel[np.uint64(slots[feature] + lane)] = values[entry]


@helper
def unpack(points: Arrays, rows: Index, slots: Index) -> None:
    """Clear the slots that `pack` took."""
    if len(slots) < 2048:
        for feature in range(len(slots)):
            slots[feature] = 0
        return
    for row in rows:
        for entry in range(points.indptr[row], points.indptr[row + 1]):
            slots[points.indices[entry]] = 0


@inlined
def dots(points: Arrays, column: int, slots: Index, panel: Floats) -> Any:
    """Return the dot products of a panel and one point."""
    indptr, indices, values = points.indptr, points.indices, points.values
    total = v.full_like(v.load_wide(panel, 0), 0)
    for entry in range(np.uint64(indptr[column]), np.uint64(indptr[column + np.uint64(1)])):
        total = total + values[entry] * v.load_wide(panel, slots[indices[entry]])
    return total


@helper
def multiply(
    metric: int, points: Arrays, columns: Index, slots: Index, panel: Floats, band: int, cursors: Index, tile: Floats
) -> None:
    """Fill a tile with the products of a panel and these points.

    Features are taken `band` at a time, so that all the points use a part of the panel while it
    is in the L1 cache.
    """
    width = v.lanes(panel) * VECTORS_PER_PANEL
    for j in range(len(columns)):
        cursors[j] = points.indptr[columns[j]]
        v.store(tile, j * width, v.full_like(v.load_wide(panel, 0), 0))
    for limit in range(band, len(slots) + band, band):
        if metric == EUCLIDEAN:  # each constant gives a loop of its own
            _add_band(EUCLIDEAN, points, columns, slots, panel, limit, cursors, tile)
        elif metric == INT16:
            _add_band(INT16, points, columns, slots, panel, limit, cursors, tile)
        elif metric == MANHATTAN:
            _add_band(MANHATTAN, points, columns, slots, panel, limit, cursors, tile)
        else:
            _add_band(CHI_SQUARED, points, columns, slots, panel, limit, cursors, tile)


@inlined
def _add_band(
    metric: int, points: Arrays, columns: Index, slots: Index, panel: Floats, limit: int, cursors: Index, tile: Floats
) -> None:
    indptr, indices, values = points.indptr, points.indices, points.values
    width = v.lanes(panel) * VECTORS_PER_PANEL
    for j in range(len(columns)):
        total = v.load_wide(tile, j * width)
        if metric == INT16:
            total = v.full_like(total, 0)
        cursor, end = np.uint64(cursors[j]), np.uint64(indptr[columns[j] + 1])
        v.prefetch(indices, cursor + np.uint64(32))
        v.prefetch(values, cursor + np.uint64(32))
        while cursor < end and indices[cursor] < limit:
            x, z = v.load_wide(panel, slots[indices[cursor]]), values[cursor]
            if metric != MANHATTAN:
                total = add_product(metric, total, x, z)
            elif z > 0:
                total = total + v.minimum(v.maximum(x, 0), z)
            else:
                total = total - v.maximum(v.minimum(x, 0), z)
            cursor += np.uint64(1)
        cursors[j] = cursor
        v.store(tile, j * width, v.from_integers(total) + v.load_wide(tile, j * width) if metric == INT16 else total)


@helper
def distance(metric: int, left: Arrays, row: int, right: Arrays, column: int) -> float:
    """Return one distance from differences, which keeps its digits. The points may be dense."""
    a, a_end = left.indptr[row], left.indptr[row + 1]
    b, b_end = right.indptr[column], right.indptr[column + 1]
    total = 0.0
    if left.values.ctypes.data == right.values.ctypes.data and row == column:
        return total
    while a < a_end or b < b_end:
        in_left, in_right = a < a_end, b < b_end
        if in_left and in_right and len(left.indices):
            in_left, in_right = left.indices[a] <= right.indices[b], right.indices[b] <= left.indices[a]
        total += compiled_distance_term(
            metric, left.values[a] if in_left else 0.0, right.values[b] if in_right else 0.0
        )
        a += in_left
        b += in_right
    return total
