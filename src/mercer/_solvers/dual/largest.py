"""Find the largest of many keys, by passes without branches, which are quicker than a heap or a sort."""

import numpy as np

from mercer._runtime.compiler import helper
from mercer._runtime.types import Flags, Floats, Index

#: Speed: the keys from which a pivot is chosen.
_PIVOT_SAMPLE = 16


@helper
def mark_largest(keys: Floats, members: Index, most: int, marked: Flags) -> int:
    """Mark the members with the largest keys, at most this many. Count those that were not marked before.

    Each pass keeps one side of a pivot, at the start of both arrays.
    """
    size, count = len(keys), 0
    while size > most > 0:
        pivot, above = _pivot(keys[:size], most), 0
        for k in range(size):
            above += keys[k] > pivot
        kept = np.uint64(0)
        if above >= most:
            for k in range(size):
                key, keys[kept], members[kept] = keys[k], keys[k], members[k]
                kept += np.uint64(key > pivot)
        else:  # all those above it are among the largest, and then those equal to it
            ties = most - above
            for k in range(size):
                key, member, keys[kept], members[kept] = keys[k], members[k], keys[k], members[k]
                kept += np.uint64(key < pivot)
                is_tie = (key == pivot) & (ties > 0)
                is_new = ((key > pivot) | is_tie) & ~marked[np.uint64(member)]
                marked[np.uint64(member)] |= is_new
                count, ties = count + is_new, ties - is_tie
            most = ties
        size = np.intp(kept)  # type: ignore[assignment]
    for member in members[: min(size, most)]:
        count, marked[member] = count + ~marked[member], True
    return count


@helper
def _pivot(keys: Floats, rank: int) -> float:
    """Return a key that a few more than `rank` others are likely to exceed."""
    step, wanted, best, least_miss = len(keys) // _PIVOT_SAMPLE + 1, 1.2 * rank, keys[0], np.inf
    for k in range(0, len(keys), step):
        above = 0
        for other in range(0, len(keys), step):
            above += keys[np.uint64(other)] > keys[k]
        miss = abs(above * step - wanted)
        best, least_miss = (keys[k], miss) if miss < least_miss else (best, least_miss)
    return best
