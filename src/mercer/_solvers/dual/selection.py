"""Compiled passes over the active variables: measure the KKT gap, shrink, and select a working set."""

import math

import numpy as np

from mercer._runtime.compiler import compiled, helper
from mercer._runtime.signatures import Bools, Doubles, Doubles2D, Ints, Out
from mercer._runtime.types import Flags, Floats, Index
from mercer._solvers.dual.problem import SUM_ROUNDING, State, is_accurate

# Correctness.
#: A residual's error bound is this many times its estimate, since the errors are not independent.
BOUND_FACTOR = 2
#: The bound is trusted only if it is this many times the largest error that is found.
HEADROOM = 4
#: Errors are nearly always under this share of their bound.
_LIKELY_SHARE = 0.125

# Speed.
#: A working set with all the free variables is solved until its gap is this share of what it was.
DEPTH = 0.02
#: One with all the variables is solved to this share of the goal, so that rounding seldom costs another round.
WHOLE_GOAL = 0.99
#: A KKT gap within this many rounding errors is as small as polishing could make it.
POLISHED = 1e3
#: A problem of at most this many variables is best taken whole.
SMALL = 250
#: Beyond this many free variables, SMO on all of them waits for memory, and smaller working sets win.
MOST_FREE = 1000
#: Variables at a bound that join them, lest they need another round: this many, and one for every few free ones.
NEAR, _FREE_PER_NEAR = 100, 3


@compiled(nogil=False)
def kkt_gap(active: Ints, state: State, extremes: Out[Doubles2D]) -> float:
    """Find each group's largest residual that can rise and smallest that can fall. Return the gap.

    The gap is NaN if a residual is not finite.
    """
    for pair in extremes:
        pair[0], pair[1] = (-np.inf, np.inf) if state.n_groups else (0.0, 0.0)
    finite = True
    for signed in active:
        i = np.uint64(signed)
        residual, g = state.residual[i], np.uint64(state.group[i])
        finite &= math.isfinite(residual)
        if (residual > extremes[g, 0]) & (state.coef[i] < state.upper[i]):
            extremes[g, 0] = residual
        if (residual < extremes[g, 1]) & (state.coef[i] > state.lower[i]):
            extremes[g, 1] = residual
    gap = 0.0
    for pair in extremes:
        gap = max(gap, pair[0] - pair[1])
    return gap if finite else np.nan


@compiled(nogil=False)
def settle(state: State, scale: Doubles, tolerance: float, change: Out[Doubles]) -> bool:
    """Put coefficients that only rounding keeps off a bound onto it, and note each `change`. Return if there was any.

    Left free, one would pin an intercept that belongs in the middle of an interval.
    """
    largest, largest_scale, any_moved = 0.0, 0.0, False
    for i in range(len(scale)):
        largest, largest_scale = max(largest, abs(state.coef[i])), max(largest_scale, scale[i])
    for i in range(len(scale)):
        lower, coef, upper = state.lower[i], state.coef[i], state.upper[i]
        off = min(coef - lower, upper - coef)
        if 0 < off <= SUM_ROUNDING * min(upper - lower, largest) and is_accurate(
            off * scale[i] * largest_scale, tolerance
        ):
            state.coef[i], any_moved = lower if coef - lower == off else upper, True
        change[i] = state.coef[i] - coef
    return any_moved


@compiled(nogil=False)
def summarise(
    active: Ints, state: State, target: Doubles, extremes: Doubles2D, multipliers: Out[Doubles]
) -> tuple[float, float]:
    """Set each group's multiplier. Return b'Kb and target'b, as far as they are these variables'."""
    squared_norm, linear = 0.0, 0.0
    for g in range(len(multipliers)):
        total, count = 0.0, 0
        for signed in active:
            i = np.uint64(signed)
            if state.group[i] == g:
                squared_norm += state.coef[i] * (target[i] - state.residual[i])
                linear += state.coef[i] * target[i]
                if state.lower[i] < state.coef[i] < state.upper[i]:
                    total, count = total + state.residual[i], count + 1
        top, bottom = extremes[g, 0], extremes[g, 1]
        if not state.n_groups:
            multipliers[g] = 0.0
        elif count:
            multipliers[g] = min(max(total / count, bottom), top)
        elif math.isfinite(top - bottom):
            multipliers[g] = (top + bottom) / 2
        else:  # every coefficient is at the same bound
            multipliers[g] = top if math.isfinite(top) else bottom
    return squared_norm, linear


@compiled(nogil=False)
def magnitudes(active: Ints, state: State, scale: Doubles, target: Doubles) -> tuple[float, float, float]:
    """Return |scale * b|, and the largest scale and target among the active support vectors."""
    squares, largest_scale, largest_target = 0.0, 0.0, 0.0
    for i in range(len(scale)):
        squares += (scale[i] * state.coef[i]) ** 2
    for i in active:
        used = state.coef[i] != 0
        largest_scale = max(largest_scale, scale[i] * used)
        largest_target = max(largest_target, abs(target[i]) * used)
    return math.sqrt(squares), largest_scale, largest_target


@compiled(nogil=False)
def count_held(coef: Doubles, lower: Doubles, upper: Doubles) -> tuple[int, int]:
    """Count the coefficients that are not 0, and those of them that are at a bound."""
    used = held = 0
    for i in range(len(coef)):
        used += coef[i] != 0
        held += (coef[i] != 0) & ((coef[i] == lower[i]) | (coef[i] == upper[i]))
    return used, held


@compiled(nogil=False)
def mark_contenders(active: Ints, state: State, extremes: Doubles2D, contends: Out[Bools]) -> int:
    """Mark and count the variables that are free, or in a violating pair."""
    count = 0
    for k in range(len(active)):
        i = np.uint64(active[k])
        residual, g = state.residual[i], np.uint64(state.group[i])
        rises = (state.coef[i] < state.upper[i]) & (residual >= extremes[g, 1])
        falls = (state.coef[i] > state.lower[i]) & (residual <= extremes[g, 0])
        contends[k] = rises | falls
        count += rises | falls
    return count


@compiled(nogil=False)
def mark_free_and_near(
    active: Ints,
    state: State,
    extremes: Doubles2D,
    reach: float,
    most_free: int,
    near: int,
    most: int,
    marked: Out[Bools],
) -> int:
    """Mark all free variables, and the others that violate most or soon may.

    Return how many, which is at most `most`, or 0 if more than `most_free` are free.
    """
    count = 0
    for signed in active:
        i = np.uint64(signed)
        marked[i] = (state.lower[i] < state.coef[i]) & (state.coef[i] < state.upper[i])
        count += marked[i]
    if count > most_free:
        return 0
    size = min(near + count // _FREE_PER_NEAR, most - count) // (2 * len(extremes))
    return count + mark_worst(active, state, extremes, reach, marked, np.empty(size), np.empty(size, np.intp))


@compiled(nogil=False)
def find_uncertain(
    state: State, extremes: Doubles2D, slack: float, error_bound: Doubles, checked: Out[Bools], found: Out[Ints]
) -> int:
    """Find the unchecked variables that could pass an extreme by more than `slack`, or are likely to be one.

    Writes them to `found`, marks them in `checked`, and returns their number.
    """
    count = 0
    for i in range(len(error_bound)):
        residual, g = state.residual[i], np.uint64(state.group[i])
        reach = max(error_bound[i] - max(slack, 0.0), _LIKELY_SHARE * error_bound[i])
        rises = (state.coef[i] < state.upper[i]) & (residual + reach >= extremes[g, 0])
        falls = (state.coef[i] > state.lower[i]) & (residual - reach <= extremes[g, 1])
        if (rises | falls) & ~checked[i]:
            found[count], checked[i] = i, True
            count += 1
    return count


def mark_violators(active: Index, state: State, extremes: Floats, count: int, marked: Flags) -> None:
    """Mark `count` more variables at most: in each group, the worst that can rise and that can fall."""
    size = max(count // (2 * len(extremes)), 1)
    mark_worst(active, state, extremes, 0.0, marked, np.empty(size), np.empty(size, np.intp))


@compiled(nogil=False)
def mark_worst(
    active: Ints,
    state: State,
    extremes: Doubles2D,
    reach: float,
    marked: Out[Bools],
    keys: Out[Doubles],
    members: Out[Ints],
) -> int:
    """Mark up to `len(keys)` more on each side of each group, that violate or are within `reach` of it. Count them."""
    count = 0
    for g in range(len(extremes)):
        for side in range(2):
            sign, bounds = (1.0, state.upper) if side == 0 else (-1.0, state.lower)
            for k in range(len(keys)):
                keys[k], members[k] = sign * extremes[g, 1 - side] - reach, -1
            for signed in active:
                i = np.uint64(signed)
                key = sign * state.residual[i]
                if (key > keys[0]) & (state.coef[i] != bounds[i]) & (state.group[i] == g) & ~marked[i]:
                    _replace_least(keys, members, key, signed)
            for member in members:
                if member >= 0:
                    marked[member], count = True, count + 1
    return count


@helper
def _replace_least(keys: Floats, members: Index, key: float, member: int) -> None:
    place = 0
    while 2 * place + 1 < len(keys):
        child = 2 * place + 1
        if child + 1 < len(keys) and keys[child + 1] < keys[child]:
            child += 1
        if keys[child] >= key:
            break
        keys[place], members[place], place = keys[child], members[child], child
    keys[place], members[place] = key, member
