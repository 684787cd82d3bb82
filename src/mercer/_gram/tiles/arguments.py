"""The arguments that every tile routine takes, besides the points."""

from typing import NamedTuple

from mercer._runtime.signatures import Doubles, Doubles2D, Ints, Ints2D, Out, Reals2D


class Formula(NamedTuple):
    """A `Program` as compiled code sees it."""

    code: Ints2D
    constants: Doubles2D
    n_tiles: int
    n_features: int
    band: int
    longest_row: int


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
