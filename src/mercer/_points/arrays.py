"""Points as compiled code sees them."""

from typing import NamedTuple

from mercer._runtime.signatures import Ints, Reals, UInt32s


class Arrays(NamedTuple):
    """Rows less the origin, in CSR's arrays. In the dense layout `indices` is empty."""

    indptr: Ints
    indices: UInt32s
    values: Reals
    norms: Reals  # |x - origin|^2, or another metric's norm
    origin_dots: Reals  # origin'(x - origin), or for another metric the sum of max(origin - x, 0)
    units: Reals  # what 1 stands for in each row of int16 words, and otherwise empty
