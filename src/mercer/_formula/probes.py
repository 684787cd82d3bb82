"""Try a formula over the range of some points, to learn how it magnifies errors and whether it varies at all."""

import functools
import math
import sys
from typing import NamedTuple

import numpy as np

from mercer._formula.program import Program
from mercer._points.metrics import CANCELLATION

#: Squared distances to probe a formula at, as shares of the largest squared norm.
_PROBES = np.append(2.0 ** np.arange(2, -80, -1), 0)
#: The three probes at each: as it is, with its dot product off by this share, and with the distance off by that of
#: its terms, unless it would be recomputed.
_NUDGE = 2.0**-30
_DOTS = np.array([[1], [1 - _NUDGE], [1]])
_DISTANCES = np.stack([_PROBES, _PROBES, _PROBES + _NUDGE * np.minimum(1, _PROBES / CANCELLATION)])
_ZEROS = np.zeros(_DISTANCES.shape)
#: Sizes are rounded up to this many steps between powers of 2, so that fits on like data share their probes.
_STEPS = 16


class Behaviour(NamedTuple):
    """What probes show of a formula."""

    amplification: float  # how many units of rounding in the largest value one unit in the products causes
    is_flat: bool  # whether the points differ, yet all values are equal but for rounding


def probe(program: Program, largest_norm: float, largest_dot: float) -> Behaviour:
    """Probe a formula for points of at most this squared norm about their origin, and this dot product."""
    return _probe(program, _rounded_up(largest_norm), _rounded_up(largest_dot))


def _rounded_up(size: float) -> float:
    if not 0 < size < 1e300:
        return size
    fraction, exponent = math.frexp(size)
    return math.ldexp(math.ceil(fraction * 2 * _STEPS) / (2 * _STEPS), exponent)


@functools.lru_cache(256)
def _probe(program: Program, norm: float, dot: float) -> Behaviour:
    with np.errstate(all="ignore"):
        values = program.run(lambda: dot * _DOTS - norm / 2 * _PROBES, lambda: norm * _DISTANCES, _ZEROS, np)
        change = float(abs(values[1:] - values[0]).sum(axis=0).max() / abs(values[0]).max()) / _NUDGE
    near, far = values[0, [-1, 2]].tolist()
    amplification = 0.0 if math.isnan(change) else min(change, sys.float_info.max)
    return Behaviour(amplification, norm > 0 and abs(near - far) <= 1e-14 * abs(near))
