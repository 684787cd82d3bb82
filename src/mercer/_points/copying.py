"""Compiled passes that copy rows into a layout, and measure them. Each is for `crew.run_shared`."""

import numpy as np

from mercer._points.metrics import EUCLIDEAN
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.crew import Board, share
from mercer._runtime.signatures import Doubles, Doubles2D, Ints, Out, Reals2D, Singles, UInt32s
from mercer._runtime.types import Floats, Index


@compiled
def shift(board: Board, X: Reals2D, rows: Ints, origin: Doubles, out: Out[Doubles2D]) -> None:
    """Write these rows less the origin."""
    share(board, _shift, (X, rows, origin, out))


@helper
def _shift(first: int, last: int, thread: int, X: Floats, rows: Index, origin: Floats, out: Floats) -> None:
    for k in range(first, last):
        given, line = X[rows[k]], out[k]
        for column in range(len(origin)):
            line[column] = given[column] - origin[column]


@compiled
def count(board: Board, X: Reals2D, rows: Ints, origin: Doubles, counts: Out[Ints]) -> None:
    """Count the non-zeros of these rows less the origin."""
    share(board, _count, (X, rows, origin, counts))


@helper
def _count(first: int, last: int, thread: int, X: Floats, rows: Index, origin: Floats, counts: Index) -> None:
    for k in range(first, last):
        given, total = X[rows[k]], 0
        for column in range(len(origin)):
            total += given[column] != origin[column]
        counts[k] = total


@compiled
def compress(
    board: Board, X: Reals2D, rows: Ints, origin: Doubles, indptr: Ints, indices: Out[UInt32s], values: Out[Doubles]
) -> None:
    """Write those non-zeros, where `indptr` has made room for them."""
    share(board, _compress, (X, rows, origin, indptr, indices, values))


@helper
def _compress(
    first: int,
    last: int,
    thread: int,
    X: Floats,
    rows: Index,
    origin: Floats,
    indptr: Index,
    indices: Index,
    values: Floats,
) -> None:
    for k in range(first, last):
        given, used, end = X[rows[k]], np.uint64(indptr[k]), np.uint64(indptr[k + 1])
        for column in range(len(origin)):
            if used == end:
                break
            indices[used] = column
            used += np.uint64(given[column] != origin[column])
        for entry in range(np.uint64(indptr[k]), end):
            values[entry] = given[indices[entry]] - origin[indices[entry]]


@compiled
def narrow(board: Board, values: Doubles, out: Out[Singles]) -> None:
    """Round values to float32."""
    share(board, _narrow, (values, out))


@helper
def _narrow(first: int, last: int, thread: int, values: Floats, out: Floats) -> None:
    for at in range(np.uint64(first), np.uint64(last)):
        out[at] = values[at]


@compiled
def measure(
    board: Board, metric: int, indptr: Ints, indices: UInt32s, values: Doubles, origin: Doubles, out: Out[Doubles2D]
) -> None:
    """Write `Arrays.norms` and `Arrays.origin_dots` as the two rows of `out`."""
    share(board, _measure, (metric, indptr, indices, values, origin, out))


@helper
def _measure(
    first: int,
    last: int,
    thread: int,
    metric: int,
    indptr: Index,
    indices: Index,
    values: Floats,
    origin: Floats,
    out: Floats,
) -> None:
    for row in range(first, last):
        norm, origin_dot = 0.0, 0.0
        own = values[indptr[row] : indptr[row + 1]]
        if metric != EUCLIDEAN:
            for value in own:
                norm, origin_dot = norm + abs(value), origin_dot - min(value, 0.0)
        elif len(indices):
            for k in range(len(own)):
                norm, origin_dot = norm + own[k] * own[k], origin_dot + own[k] * origin[indices[indptr[row] + k]]
        else:
            norm, origin_dot = v.dot(own, own), v.dot(own, origin)
        out[0, row], out[1, row] = norm, origin_dot
