"""The tile routine: product, formula and output in one compiled loop, with each column's values in registers."""

from typing import Any

import numpy as np

from mercer._formula import interpreter
from mercer._formula.interpreter import IN_REGISTERS
from mercer._gram.tiles.arguments import NORMS, ORIGIN_DOTS, SLOTS, SPARE, UNITS, Formula, Reach, Scratch, Sink
from mercer._points import dense_products, products
from mercer._points.arrays import Arrays
from mercer._points.metrics import CANCELLATION, EUCLIDEAN, INT16, MANHATTAN
from mercer._points.products import VECTORS_PER_PANEL
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper, inlined
from mercer._runtime.cpu import TILE_DEPTH
from mercer._runtime.signatures import Ints, Reals2D
from mercer._runtime.types import Floats, Index

#: Sums in the working precision go into float64 after a tile, once they have these columns for each output, or these.
_RUN, _LONGEST_RUN = 32, 960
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
    partial = scratch.partial[v.to_cache_line(scratch.partial) :]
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
        pending = 0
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
            k = 0
            while k < depth:
                if formula.is_decay:
                    k = _decay(
                        k, places, some, start, count, is_fused, right, formula, sink, scratch.places, own, partial
                    )
                if k < depth:
                    x = _products(k, _unsigned(some[k]), is_fused, right, formula, scratch.places, own)
                    x = _evaluate(x, left, some_rows, right, _unsigned(some[k]), formula, own)
                    _deliver(x, k, places, start, count, sink, own, partial)
                    k += 1
            pending += depth
            depth, following = _choose(reach, start, count, columns, following, scratch.chosen)
            if not depth or pending >= min(_RUN * n_outputs, _LONGEST_RUN):
                pending = 0
                for at in range(0, n_outputs * width, width):
                    v.accumulate(sums, at, v.load_wide(partial, at), 1.0)
                    v.store(partial, at, zero)
        if is_sparse:
            products.unpack(left, some_rows, scratch.places)
        for output in range(n_outputs):
            for lane in range(count):
                sink.totals[start + lane, output] += sums[output * width + lane]
            for lane in range(width):
                sums[output * width + lane] = 0.0


@helper
def _decay(
    first: int,
    places: Index,
    columns: Index,
    start: int,
    count: int,
    is_fused: bool,
    right: Arrays,
    formula: Formula,
    sink: Sink,
    slots: Index,
    own: Floats,
    partial: Floats,
) -> int:
    """Take the columns of an RBF or its like, up to one that needs care. Return that one's place.

    Without the interpreter's branches and calls, the values stay in registers and take half the time.
    """
    scale, shift = formula.constants[1, 0], formula.constants[1, 1]
    for k in range(_unsigned(first), _unsigned(len(columns))):
        column = _unsigned(columns[k])
        _fetch_point(right, columns, _signed(k), is_fused)
        x = _distances(
            _products(_signed(k), column, is_fused, right, formula, slots, own),
            right.norms[column],
            formula.metric,
            own,
        )
        if _has_cancelled(x, right.norms[column], formula.metric):
            return _signed(k)
        _deliver(v.exp(x, scale, shift), _signed(k), places, start, count, sink, own, partial)
    return len(columns)


@inlined
def _products(k: int, column: int, is_fused: bool, right: Arrays, formula: Formula, slots: Index, own: Floats) -> Any:
    """Return the products of the panel and the tile's column k."""
    width = v.lanes(own) * VECTORS_PER_PANEL
    if is_fused:
        return products.dots(right, column, slots, own[(SLOTS + formula.n_slots + TILE_DEPTH) * width :])
    x = v.load_wide(own, (SLOTS + formula.n_slots + k) * width)
    if formula.metric == INT16:
        return x * (v.load_wide(own, UNITS * width) * right.units[column])
    if formula.metric == MANHATTAN and formula.is_dense:
        return x + (v.load_wide(own, ORIGIN_DOTS * width) + right.origin_dots[column])
    return x


@inlined
def _distances(x: Any, norm: float, metric: int, own: Floats) -> Any:
    x = (v.load_wide(own, NORMS * v.lanes(own) * VECTORS_PER_PANEL) + norm) - 2 * x
    return v.maximum(x, 0) if metric == INT16 else x


@inlined
def _has_cancelled(distances: Any, norm: float, metric: int) -> bool:
    """Tell whether any distance has lost its digits. The rounding of int16 is far coarser than that."""
    return metric != INT16 and v.any_below(distances, 2 * CANCELLATION * norm)


@inlined
def _deliver(x: Any, k: int, places: Index, start: int, count: int, sink: Sink, own: Floats, partial: Floats) -> None:
    """Store the values of the tile's column k, or add them to the sums."""
    width, j = v.lanes(own) * VECTORS_PER_PANEL, _unsigned(places[_unsigned(k)])
    if len(sink.lines):
        stride, place = sink.out.shape[1], sink.offset + start
        _fetch(sink.out, sink.lines[places[min(k + _AHEAD, len(places) - 1)]] * stride + place)
        if count == width:
            v.store(sink.out, sink.lines[j] * stride + place, x)
        else:
            v.store(own, SPARE * width, x)
            _copy(own, SPARE * width, sink.out, sink.lines[j] * stride + place, count)
    elif sink.totals.shape[1] == 1:
        v.store(partial, 0, v.load_wide(partial, 0) + x * sink.weights[j])
    else:
        for entry in range(_unsigned(sink.indptr[j]), _unsigned(sink.indptr[j + _unsigned(1)])):
            place = sink.outputs[entry] * width
            v.store(partial, place, v.load_wide(partial, place) + x * sink.weights[entry])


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
    if formula.keeps_products:
        v.store(own, SLOTS * width, x)
    for k in range(len(code)):
        operation, target, first, second = code[k, 0], code[k, 1], code[k, 2], code[k, 3]
        if first != IN_REGISTERS:
            x = v.load_wide(own, (SLOTS + first) * width)
        if operation == interpreter.DISTANCE:
            x = _distances(x, right.norms[column], formula.metric, own)
            if _has_cancelled(x, right.norms[column], formula.metric):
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
def _fetch_point(points: Arrays, columns: Index, k: int, with_values: bool) -> None:
    """Start loading what later columns need. They are scattered, and each load would wait for the one before."""
    later = columns[_unsigned(min(k + 2 * _AHEAD, len(columns) - 1))]
    v.prefetch(points.norms, later)
    if with_values:
        v.prefetch(points.indptr, later)
        first = points.indptr[_unsigned(columns[_unsigned(min(k + _AHEAD, len(columns) - 1))])]
        for entry in (first, first + 12):
            v.prefetch(points.indices, entry)
            v.prefetch(points.values, entry)


@inlined
def _fetch(array: Floats, place: int) -> None:
    for part in range(VECTORS_PER_PANEL + 1):
        v.prefetch(array, place + part * v.lanes(array))


@inlined
def _copy(source: Floats, start: int, target: Floats, place: int, count: int) -> None:
    step = v.lanes(source)
    for at in range(0, count - step + 1, step):
        v.store(target, place + at, v.load(source, start + at))
    if count >= step:
        v.store(target, place + count - step, v.load(source, start + count - step))
    for lane in range(count if count < step else 0):
        target.flat[place + lane] = source.flat[start + lane]
