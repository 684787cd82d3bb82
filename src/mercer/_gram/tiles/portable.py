"""The tile routine for any processor, in portable vectors: product, formula and output in one compiled loop."""

import numpy as np

from mercer._formula import interpreter
from mercer._gram.tiles.arguments import Formula, Sink
from mercer._points import products
from mercer._points.points import Arrays
from mercer._points.products import VECTORS_PER_PANEL
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.cpu import BYTES, TILE_DEPTH, WIDE_BYTES
from mercer._runtime.signatures import Doubles, Ints, Out, Reals, Reals2D, UInt32s
from mercer._runtime.types import Floats, Index


def sweep(left: Arrays, rows: Index, right: Arrays, columns: Index, dots: Floats, formula: Formula, sink: Sink) -> None:
    """Allocate the scratch arrays, and run the compiled loop. See `tiles.sweep` for the arguments."""
    width, step = WIDE_BYTES // dots.itemsize, BYTES // dots.itemsize
    features = 0 if dots.size else min(formula.n_features, width * formula.longest_row)
    floats = np.empty((2 + formula.n_tiles * TILE_DEPTH) * width + (features + 2) * (width + step), dots.dtype)
    slots, sums = np.zeros(formula.n_features, np.uint32), np.zeros(sink.totals.shape[1] * width)
    _sweep(left, rows, right, columns, dots, formula, sink, floats, slots, np.empty(TILE_DEPTH, np.intp), sums)


@compiled
def _sweep(
    left: Arrays,
    rows: Ints,
    right: Arrays,
    columns: Ints,
    dots: Reals2D,
    formula: Formula,
    sink: Sink,
    floats: Out[Reals],
    slots: Out[UInt32s],
    cursors: Out[Ints],
    sums: Out[Doubles],
) -> None:
    width = v.lanes(dots) * VECTORS_PER_PANEL
    size, n_outputs, sparse = TILE_DEPTH * width, sink.totals.shape[1], dots.size == 0
    row_norms = floats[v.to_cache_line(floats) :]
    row_origin_dots, tiles, panel = (
        row_norms[width:],
        row_norms[2 * width :],
        row_norms[2 * width + formula.n_tiles * size :],
    )
    for start in range(0, len(rows), width):
        some_rows = rows[start : start + width]
        count = len(some_rows)
        for lane in range(width):  # spare lanes get the origin, which is cheap to pair with
            row_norms[lane] = left.norms[some_rows[lane]] if lane < count else 0
            row_origin_dots[lane] = left.origin_dots[some_rows[lane]] if lane < count else 0
        if sparse:
            products.pack(left, some_rows, slots, panel)
        for first in range(0, len(columns), TILE_DEPTH):
            some_columns = columns[first : first + TILE_DEPTH]
            depth = len(some_columns)
            for j in range(depth if len(sink.lines) else 0):  # the lines lie too far apart for the processor to guess
                _fetch(sink.out, sink.lines[first + j] * sink.out.shape[1] + sink.offset + start)
            if sparse:
                products.multiply(right, some_columns, slots, panel, formula.band, cursors, tiles)
            else:
                for j in range(depth):
                    _fetch(dots, (first + j) * dots.shape[1] + start + width)
                    v.store(tiles, j * width, v.full_like(v.load_wide(tiles, 0), 0))
                    _copy(dots, (first + j) * dots.shape[1] + start, tiles, j * width, count)
            target = 0
            for k in range(len(formula.code)):
                operation, target = formula.code[k, 0], formula.code[k, 1] * size
                a, b = formula.code[k, 2] * size, formula.code[k, 3] * size
                if operation == interpreter.DISTANCE:
                    products.distances(left, some_rows, row_norms, right, some_columns, tiles, a, target)
                elif operation == interpreter.DOT:
                    products.uncenter(row_origin_dots, right.origin_dots, some_columns, tiles, a, target)
                else:
                    scale, shift = formula.constants[k, 0], formula.constants[k, 1]
                    interpreter.apply(operation, tiles, depth * width, target, a, b, scale, shift)
            if len(sink.lines):
                for j in range(depth):
                    place = sink.lines[first + j] * sink.out.shape[1] + sink.offset + start
                    _copy(tiles, target + j * width, sink.out, place, count)
            elif n_outputs == 1:
                total = v.full_like(v.load_wide(tiles, 0), 0)
                for j in range(depth):
                    total = total + sink.weights[first + j] * v.load_wide(tiles, target + j * width)
                v.accumulate(sums, 0, total, 1.0)
            else:
                for j in range(depth):
                    values = v.load_wide(tiles, target + j * width)
                    for entry in range(sink.indptr[first + j], sink.indptr[first + j + 1]):
                        v.accumulate(sums, sink.outputs[entry] * width, values, sink.weights[entry])
        if sparse:
            products.unpack(left, some_rows, slots)
        for output in range(n_outputs):
            for lane in range(count):
                sink.totals[start + lane, output] += sums[output * width + lane]
                sums[output * width + lane] = 0.0


@helper
def _fetch(array: Floats, place: int) -> None:
    for part in range(VECTORS_PER_PANEL + 1):
        v.prefetch(array, place + part * v.lanes(array))


@helper
def _copy(source: Floats, start: int, target: Floats, place: int, count: int) -> None:
    if count == v.lanes(source) * VECTORS_PER_PANEL:
        v.store(target, place, v.load_wide(source, start))
    else:
        for lane in range(count):
            target.flat[place + lane] = source.flat[start + lane]
