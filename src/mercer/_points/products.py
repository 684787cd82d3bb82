"""Compiled dot products and distances between a panel of rows and a few columns.

A panel is as many rows as one wide vector has lanes, transposed so that each feature is one
vector. Pairing it with a sparse point then takes one multiply-add for each of that point's
non-zeros, with the sums in registers. A tile holds one such vector for each of several points.
"""

import numpy as np

from mercer._points.points import Arrays
from mercer._runtime import vectors as v
from mercer._runtime.compiler import helper
from mercer._runtime.cpu import BYTES, WIDE_BYTES
from mercer._runtime.types import Floats, Index

#: |x|^2 + |z|^2 - 2 x'z is recomputed from differences when it is this small a share of its terms.
CANCELLATION = 2.0**-20
VECTORS_PER_PANEL = WIDE_BYTES // BYTES


@helper
def pack(points: Arrays, rows: Index, slots: Index, panel: Floats) -> None:
    """Transpose rows into a panel. Feature f lies at offset `slots[f]`; absent ones share offset 0."""
    indptr, indices, values, _, _ = points
    width = v.lanes(panel) * VECTORS_PER_PANEL
    zero = v.full_like(v.load_wide(panel, 0), 0)
    v.store(panel, 0, zero)
    # The spare cache line spreads one row's entries over all sets of the L1 cache, not a quarter.
    used = stride = width + v.lanes(panel)
    for lane in range(len(rows)):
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


@helper
def multiply(
    points: Arrays, columns: Index, slots: Index, panel: Floats, band: int, cursors: Index, tile: Floats
) -> None:
    """Fill a tile with the dot products of a panel and these points.

    Features are taken `band` at a time, so that all the points use a part of the panel while it
    is in the L1 cache.
    """
    indptr, indices, values, _, _ = points
    width = v.lanes(panel) * VECTORS_PER_PANEL
    zero = v.full_like(v.load_wide(panel, 0), 0)
    if band >= len(slots):
        for j in range(len(columns)):
            total = zero
            for entry in range(np.uint64(indptr[columns[j]]), np.uint64(indptr[columns[j] + 1])):
                total = total + values[entry] * v.load_wide(panel, slots[indices[entry]])
            v.store(tile, j * width, total)
        return
    for j in range(len(columns)):
        cursors[j] = indptr[columns[j]]
        v.store(tile, j * width, zero)
    for limit in range(band, len(slots) + band, band):
        for j in range(len(columns)):
            total = v.load_wide(tile, j * width)
            cursor, end = np.uint64(cursors[j]), np.uint64(indptr[columns[j] + 1])
            while cursor < end and indices[cursor] < limit:
                total = total + values[cursor] * v.load_wide(panel, slots[indices[cursor]])
                cursor += np.uint64(1)
            cursors[j] = cursor
            v.store(tile, j * width, total)


@helper
def uncenter(
    row_origin_dots: Floats, origin_dots: Floats, columns: Index, tiles: Floats, source: int, target: int
) -> None:
    """Turn dot products about the origin into dot products about 0."""
    width = v.lanes(tiles) * VECTORS_PER_PANEL
    for j in range(len(columns)):
        both = v.load_wide(row_origin_dots, 0) + origin_dots[columns[j]]
        v.store(tiles, target + j * width, v.load_wide(tiles, source + j * width) + both)


@helper
def distances(
    left: Arrays,
    rows: Index,
    row_norms: Floats,
    right: Arrays,
    columns: Index,
    tiles: Floats,
    source: int,
    target: int,
) -> None:
    """Turn dot products into squared distances, which are never negative and 0 for equal points."""
    step = v.lanes(tiles)
    width = step * VECTORS_PER_PANEL
    closest = v.full_like(v.load(tiles, 0), np.inf)
    for j in range(len(columns)):
        norm = right.norms[columns[j]]
        least = v.full_like(closest, np.inf)
        for part in range(VECTORS_PER_PANEL):
            at = j * width + part * step
            distance = (v.load(row_norms, part * step) + norm) - 2 * v.load(tiles, source + at)
            least = v.minimum(least, distance)
            v.store(tiles, target + at, distance)
        closest = v.minimum(closest, least - v.full_like(least, norm) * (2 * CANCELLATION))
    for j in range(len(columns) if v.smallest(closest) < 0 else 0):
        limit = 2 * CANCELLATION * right.norms[columns[j]]
        if v.smallest(v.load_wide(tiles, target + j * width)) < limit:
            for lane in range(len(rows)):
                if tiles[target + j * width + lane] < limit:
                    tiles[target + j * width + lane] = _distance(left, rows[lane], right, columns[j])


@helper
def _distance(left: Arrays, row: int, right: Arrays, column: int) -> float:
    a, a_end = left.indptr[row], left.indptr[row + 1]
    b, b_end = right.indptr[column], right.indptr[column + 1]
    total = 0.0
    while a < a_end or b < b_end:
        in_left, in_right = a < a_end, b < b_end
        if in_left and in_right and len(left.indices):
            in_left, in_right = left.indices[a] <= right.indices[b], right.indices[b] <= left.indices[a]
        difference = (left.values[a] if in_left else 0.0) - (right.values[b] if in_right else 0.0)
        total += difference * difference
        a += in_left
        b += in_right
    return total
