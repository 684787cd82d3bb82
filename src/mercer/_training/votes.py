"""Count the pairs of classes that are flagged, by class."""

import numpy as np

from mercer._runtime.compiler import compiled
from mercer._runtime.signatures import Bools, Bools2D, Int32s2D, Out
from mercer._runtime.types import Flags, Index


def tally(flags: Flags, contested: Flags, n_classes: int, sign: int) -> Index:
    """Return, for each row and class, its flagged pairs as their first class, plus `sign` times those as their second.

    Pairs are in the order (0, 1), (0, 2), ..., (1, 2), and count only if they are `contested`.
    """
    counts = np.zeros((len(flags), n_classes), np.int32)
    _tally(flags, contested, sign, counts)
    return counts


@compiled
def _tally(flags: Bools2D, contested: Bools, sign: int, counts: Out[Int32s2D]) -> None:
    for row in range(len(counts)):
        own, pair = counts[row], 0
        for first in range(len(own) - 1):
            given, counted, later, total = flags[row][pair:], contested[pair:], own[first + 1 :], np.int32(0)
            for k in range(len(later)):
                flag = np.int32(given[k] & counted[k])
                total += flag
                later[k] += sign * flag
            own[first] += total
            pair += len(later)
