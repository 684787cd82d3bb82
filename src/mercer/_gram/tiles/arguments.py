"""The arguments that every tile routine takes, besides the points."""

from typing import NamedTuple

from mercer._runtime.types import Floats, Index


class Formula(NamedTuple):
    """A `Program` as compiled code sees it."""

    code: Index
    constants: Floats
    n_tiles: int
    n_features: int
    band: int
    longest_row: int


class Sink(NamedTuple):
    """Where the values go: to `out[lines[j], offset + i]`, or if `lines` is empty into `totals`.

    Row i of `totals` then gains K[i, j] times row j of the CSR matrix (indptr, outputs, weights).
    With one output, `weights` is a plain vector.
    """

    out: Floats
    lines: Index
    offset: int
    totals: Floats
    indptr: Index
    outputs: Index
    weights: Floats
