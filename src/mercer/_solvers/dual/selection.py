"""Compiled passes over the active variables: measure the KKT gap, shrink, and select a working set."""

import math

import numpy as np

from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled
from mercer._runtime.signatures import Bools, Doubles, Doubles2D, Ints, Out, Reals2D
from mercer._solvers.dual.largest import mark_largest
from mercer._solvers.dual.problem import SUM_ROUNDING, State, is_accurate

# Correctness.
#: A residual's error bound is this many times its estimate, since the errors are not independent.
BOUND_FACTOR = 2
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
#: Variables at a bound that join the free ones, lest they need another round: this many, and one for every few.
NEAR, _FREE_PER_NEAR = 100, 3
#: A variable whose normalised kernel value with every seed is below this is no neighbour of theirs.
_LEAST_CLOSENESS = 1e-6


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
def widest_margin(extremes: Doubles2D, margin: Doubles, gap: float) -> float:
    """Return the most that `Problem.margin` could come to at the optimum."""
    total = 0.0
    for g in range(len(margin)):
        top, bottom = extremes[g, 0], extremes[g, 1]
        total += margin[g] * ((top if math.isfinite(top) else bottom) + (bottom if math.isfinite(bottom) else top)) / 2
    return max(total, 0.0) + gap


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
                is_free = (state.lower[i] < state.coef[i]) & (state.coef[i] < state.upper[i])
                total, count = total + (state.residual[i] if is_free else 0.0), count + is_free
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
    whole, largest_scale, largest_target = len(scale) // v.lanes(scale) * v.lanes(scale), 0.0, 0.0
    squares = 0.0
    if whole:
        sums = v.full_like(v.load(scale, 0), 0)
        for at in range(0, whole, v.lanes(scale)):
            scaled = v.load(scale, at) * v.load(state.coef, at)
            sums = sums + scaled * scaled
        squares = v.total(sums)
    for at in range(whole, len(scale)):
        squares += (scale[at] * state.coef[at]) ** 2
    for signed in active:
        i = np.uint64(signed)
        if (state.coef[i] != 0) & ((scale[i] > largest_scale) | (abs(target[i]) > largest_target)):
            largest_scale, largest_target = max(largest_scale, scale[i]), max(largest_target, abs(target[i]))
    return math.sqrt(squares), largest_scale, largest_target


@compiled(nogil=False)
def subtract(residual: Out[Doubles], variables: Ints, product: Doubles, places: Ints) -> None:
    """Subtract a product from some residuals. It has a value for each, or else these are their `places` in it."""
    for k in range(len(variables)):
        residual[np.uint64(variables[k])] -= product[np.uint64(places[k] if len(places) else k)]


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
    return count + mark_worst(active, state, extremes, reach, min(near + count // _FREE_PER_NEAR, most - count), marked)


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


@compiled(nogil=False)
def mark_worst(active: Ints, state: State, extremes: Doubles2D, reach: float, most: int, marked: Out[Bools]) -> int:
    """Mark up to `most` more, that violate or are within `reach` of it, and count them.

    They are the worst that can rise and that can fall in each group, and there is room for at least one of each.
    """
    count, each = 0, max(most // (2 * len(extremes)), 1)
    keys, members = np.empty((2, len(active))), np.empty((2, len(active)), np.intp)
    for g in range(len(extremes)):
        low, high, rising, falling = extremes[g, 1] - reach, extremes[g, 0] + reach, np.uint64(0), np.uint64(0)
        for signed in active:
            i = np.uint64(signed)
            residual, coef, is_open = state.residual[i], state.coef[i], (state.group[i] == g) & ~marked[i]
            keys[0, rising], keys[1, falling] = residual, -residual
            members[0, rising] = members[1, falling] = signed
            rising += np.uint64(is_open & (residual > low) & (coef < state.upper[i]))
            falling += np.uint64(is_open & (residual < high) & (coef > state.lower[i]))
        count += mark_largest(keys[0][:rising], members[0], each, marked)
        count += mark_largest(keys[1][:falling], members[1], each, marked)
    return count


@compiled(nogil=False)
def find_movable(active: Ints, state: State, multipliers: Doubles, found: Out[Ints]) -> int:
    """Find and count the variables that are free, or on the wrong side of their group's multiplier."""
    count = np.uint64(0)
    for signed in active:
        i = np.uint64(signed)
        excess, found[count] = state.residual[i] - multipliers[np.uint64(state.group[i])], signed
        rises = (state.coef[i] < state.upper[i]) & (excess >= 0)
        falls = (state.coef[i] > state.lower[i]) & (excess <= 0)
        count += np.uint64(rises | falls)
    return np.intp(count)  # type: ignore[return-value]


@compiled(nogil=False)
def mark_closest(values: Reals2D, seeds: Ints, near: Ints, scale: Doubles, most: int, marked: Out[Bools]) -> int:
    """Mark up to `most` of the variables `near`, given their kernel values with each of some `seeds`. Count them."""
    keys, members, count = np.zeros(len(near)), np.empty(len(near), np.intp), 0
    for j, seed in enumerate(seeds):
        line, factor = values[j], 1 / scale[seed]
        for k in range(len(near)):
            keys[k] = line[k] * factor if line[k] * factor > keys[k] else keys[k]
    for k in range(len(near)):
        keys[count], members[count] = keys[k] / scale[np.uint64(near[k])], near[k]
        count += keys[count] > _LEAST_CLOSENESS
    return mark_largest(keys[:count], members, most, marked)
