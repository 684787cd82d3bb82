"""The tile routine: product, formula and output in one compiled loop, with each column's values in registers."""

from typing import Any

import numpy as np

from mercer._formula import interpreter
from mercer._formula.interpreter import IN_REGISTERS
from mercer._gram.tiles.arguments import NORMS, ORIGIN_DOTS, PARTIAL, SLOTS, SPARE, UNITS, Formula, Reach, Scratch, Sink
from mercer._points import dense_products, products
from mercer._points.arrays import Arrays
from mercer._points.metrics import CANCELLATION, EUCLIDEAN, INT16, MANHATTAN
from mercer._points.products import VECTORS_PER_PANEL
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper, inlined
from mercer._runtime.cpu import TILE_DEPTH
from mercer._runtime.signatures import Ints, Reals2D
from mercer._runtime.types import Floats, Index

#: The columns that are summed in the working precision before their sum goes into float64: a power of 2.
_RUN = 32
#: How many columns ahead to start loading the line that values go to. The processor cannot guess it.
_AHEAD = 4
#: An unsigned index needs no test for being negative.
_unsigned: Any = np.uint64
_signed: Any = np.intp


@compiled
def sweep(
    left: Arrays,
    rows: Ints,
    right: Arrays,
    columns: Ints,
    given: Reals2D,
    formula: Formula,
    reach: Reach,
    sink: Sink,
    scratch: Scratch,
) -> None:
    """Compute K[rows][:, columns] into `sink`. `given[j, i]` holds the products if they are known, else is empty."""
    width, n_outputs, metric = v.lanes(given) * VECTORS_PER_PANEL, sink.totals.shape[1], formula.metric
    own, sums = scratch.floats[v.to_cache_line(scratch.floats) :], scratch.sums[v.to_cache_line(scratch.sums) :]
    tile = own[(SLOTS + formula.n_slots) * width :]
    panel, zero = tile[TILE_DEPTH * width :], v.full_like(v.load_wide(own, 0), 0)
    is_sparse = not (formula.is_dense or given.size)
    is_fused = is_sparse and metric == EUCLIDEAN and formula.band >= formula.n_features
    for start in range(0, len(rows), width):
        count = min(width, len(rows) - start)
        some_rows = rows[start : start + count]
        depth, following = _choose(reach, start, count, columns, 0, scratch.chosen)
        if not depth:
            continue
        for lane in range(width):  # spare lanes get the origin, which is cheap to pair with
            own[NORMS * width + lane] = left.norms[some_rows[lane]] if lane < count else 0
            own[ORIGIN_DOTS * width + lane] = left.origin_dots[some_rows[lane]] if lane < count else 0
            own[UNITS * width + lane] = left.units[some_rows[lane]] if lane < count and metric == INT16 else 0
        v.store(own, PARTIAL * width, zero)
        if is_sparse:
            products.pack(left, rows[start:], count, scratch.places, panel)
        else:
            for j in range(depth if count < width else 0):
                v.store(tile, j * width, zero)
            if not given.size:
                dense_products.pack(left, rows[start:], count, formula.n_features, scratch.cursors, panel)
        while depth:
            places, some = scratch.chosen[0][:depth], scratch.chosen[1][:depth]
            if given.size:
                for k, at in enumerate(places):
                    _fetch(given, at * given.shape[1] + start + width)
                    _copy(given, at * given.shape[1] + start, tile, k * width, count)
            elif formula.is_dense:
                dense_products.multiply(metric, right, some, count, formula.n_features, panel, tile)
            elif not is_fused:
                products.multiply(metric, right, some, scratch.places, panel, formula.band, scratch.cursors, tile)
            for k in range(depth):
                j, column = _unsigned(places[k]), _unsigned(some[k])
                x = products.dots(right, column, scratch.places, panel) if is_fused else v.load_wide(tile, k * width)
                x = _evaluate(x, left, some_rows, right, column, formula, own)
                if len(sink.lines):
                    stride, place = sink.out.shape[1], sink.offset + start
                    _fetch(sink.out, sink.lines[places[min(k + _AHEAD, depth - 1)]] * stride + place)
                    if count == width:
                        v.store(sink.out, sink.lines[j] * stride + place, x)
                    else:
                        v.store(own, SPARE * width, x)
                        _copy(own, SPARE * width, sink.out, sink.lines[j] * stride + place, count)
                elif n_outputs == 1:
                    x = v.load_wide(own, PARTIAL * width) + x * sink.weights[j]
                    if k & (_RUN - 1) == _RUN - 1 or k == depth - 1:
                        v.accumulate(sums, 0, x, 1.0)
                        x = zero
                    v.store(own, PARTIAL * width, x)
                else:
                    for entry in range(sink.indptr[j], sink.indptr[_unsigned(j + 1)]):
                        v.accumulate(sums, sink.outputs[entry] * width, x, sink.weights[entry])
            depth, following = _choose(reach, start, count, columns, following, scratch.chosen)
        if is_sparse:
            products.unpack(left, some_rows, scratch.places)
        for output in range(n_outputs):
            for lane in range(count):
                sink.totals[start + lane, output] += sums[output * width + lane]
            for lane in range(width):
                sums[output * width + lane] = 0.0


@inlined
def _choose(reach: Reach, start: int, count: int, columns: Index, first: int, chosen: Index) -> tuple[int, int]:
    """Choose a tile's columns for a panel, from place `first` on. Return how many, and the place to go on from."""
    places, some, depth = chosen[0], chosen[1], 0
    if not len(reach.cells):
        for j in range(first, min(first + TILE_DEPTH, len(columns))):
            places[depth], some[depth], depth = j, columns[j], depth + 1
        return depth, first + depth
    cells = range(np.uint64(reach.cells[start]), np.uint64(reach.cells[start + count - 1] + 1))
    for j in range(np.uint64(first), np.uint64(len(columns))):
        if depth == TILE_DEPTH:
            return depth, _signed(j)
        is_near = False
        for cell in cells:
            is_near |= reach.is_near[j, cell]
        places[np.uint64(depth)], some[np.uint64(depth)], depth = j, columns[j], depth + is_near
    return depth, len(columns)


@inlined
def _evaluate(x: Any, left: Arrays, rows: Index, right: Arrays, column: int, formula: Formula, own: Floats) -> Any:
    """Turn one column's products into its kernel values."""
    width, code = v.lanes(own) * VECTORS_PER_PANEL, formula.code
    if formula.metric == MANHATTAN and formula.is_dense:
        x = x + (v.load_wide(own, ORIGIN_DOTS * width) + right.origin_dots[column])
    elif formula.metric == INT16:
        x = x * (v.load_wide(own, UNITS * width) * right.units[column])
    if formula.keeps_products:
        v.store(own, SLOTS * width, x)
    for k in range(len(code)):
        operation, target, first, second = code[k, 0], code[k, 1], code[k, 2], code[k, 3]
        if first != IN_REGISTERS:
            x = v.load_wide(own, (SLOTS + first) * width)
        if operation == interpreter.DISTANCE:
            norm = right.norms[column]
            x = (v.load_wide(own, NORMS * width) + norm) - 2 * x
            if formula.metric == INT16:  # whose rounding is far coarser than any cancellation
                x = v.maximum(x, 0)
            elif v.any_below(x, 2 * CANCELLATION * norm):
                v.store(own, SPARE * width, x)
                _recompute_close(formula.metric, left, rows, right, _signed(column), own[SPARE * width :])
                x = v.load_wide(own, SPARE * width)
        elif operation == interpreter.DOT:  # about 0, and not about the origin
            x = x + (v.load_wide(own, ORIGIN_DOTS * width) + right.origin_dots[column])
        else:
            scale, shift = formula.constants[k, 0], formula.constants[k, 1]
            x = interpreter.apply(operation, x, own, (SLOTS + second) * width, SPARE * width, scale, shift)
        if target != IN_REGISTERS:
            v.store(own, (SLOTS + target) * width, x)
    return x


@helper
def _recompute_close(metric: int, left: Arrays, rows: Index, right: Arrays, column: int, distances: Floats) -> None:
    """Make distances that have lost their digits exact. They are then never negative, and 0 for equal points."""
    limit, step = 2 * CANCELLATION * right.norms[column], v.lanes(distances)
    for first in range(0, len(rows), step):
        for lane in range(first, min(first + step, len(rows)) if v.smallest(v.load(distances, first)) < limit else 0):
            if distances[lane] < limit:
                distances[lane] = products.distance(metric, left, rows[lane], right, column)


@inlined
def _fetch(array: Floats, place: int) -> None:
    for part in range(VECTORS_PER_PANEL + 1):
        v.prefetch(array, place + part * v.lanes(array))


@helper
def _copy(source: Floats, start: int, target: Floats, place: int, count: int) -> None:
    step = v.lanes(source)
    for at in range(0, count - step + 1, step):
        v.store(target, place + at, v.load(source, start + at))
    if count >= step:
        v.store(target, place + count - step, v.load(source, start + count - step))
    for lane in range(count if count < step else 0):
        target.flat[place + lane] = source.flat[start + lane]
