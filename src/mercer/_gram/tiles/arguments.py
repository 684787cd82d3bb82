"""The arguments of the tile routine, besides the points."""

from typing import NamedTuple, Self

import numpy as np

from mercer._runtime.cpu import BYTES, TILE_DEPTH, WIDE_BYTES
from mercer._runtime.signatures import Bools2D, Doubles, Doubles2D, Ints, Ints2D, Out, Reals, Reals2D, UInt32s

#: The wide vectors at the start of `Scratch.floats`: for each row of a panel its norm, its product with the origin, its
#: unit; one to spare; and the formula's slots.
NORMS, ORIGIN_DOTS, UNITS, SPARE, SLOTS = range(5)


class Formula(NamedTuple):
    """A `Program` and a `PointLayout`, as compiled code sees them."""

    code: Ints2D
    constants: Doubles2D
    n_slots: int
    keeps_products: bool
    is_decay: bool
    metric: int
    is_dense: bool
    n_features: int
    band: int


class Sink(NamedTuple):
    """Where the values go: to `out[lines[j], offset + i]`, or if `lines` is empty into `totals`.

    Row i of `totals` then gains K[i, j] times row j of the CSR matrix (indptr, outputs, weights).
    With one output, `weights` is a plain vector.
    """

    out: Out[Reals2D]
    lines: Ints
    offset: int
    totals: Out[Doubles2D]
    indptr: Ints
    outputs: Ints
    weights: Doubles


class Reach(NamedTuple):
    """Which values to compute. Row i lies in cell `cells[i]`, and these rise. Without any, all values are computed.

    Column j is paired with the rows of cell c only if `is_near[j, c]`, or with others that share their panel.
    """

    cells: Ints
    is_near: Bools2D


EVERYWHERE = Reach(np.empty(0, np.intp), np.empty((0, 0), bool))


class Scratch(NamedTuple):
    """One thread's working memory. `places`, `partial` and `sums` are zero between calls."""

    floats: Out[Reals]
    places: Out[UInt32s]
    cursors: Out[Ints]
    chosen: Out[Ints2D]  # the places of a tile's columns, and those columns
    partial: Out[Reals]  # each output's latest terms, which then go into `sums`
    sums: Out[Doubles]

    @classmethod
    def sized_for(cls, formula: Formula, longest_row: int, n_outputs: int, dtype: type) -> Self:
        """Make room for rows of at most this many values, and for sums over this many outputs."""
        width = (step := BYTES // np.dtype(dtype).itemsize) * WIDE_BYTES // BYTES
        n_lines = min(formula.n_features, width * longest_row) + 2
        return cls(
            np.empty((SLOTS + formula.n_slots + TILE_DEPTH) * width + n_lines * (width + step), dtype),
            np.zeros(0 if formula.is_dense else formula.n_features, np.uint32),
            np.empty(TILE_DEPTH, np.intp),
            np.empty((2, TILE_DEPTH), np.intp),
            np.zeros(n_outputs * width + step, dtype),
            np.zeros(n_outputs * width + step),
        )
