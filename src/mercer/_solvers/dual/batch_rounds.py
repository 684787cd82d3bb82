"""The compiled rounds of `batch`. Each returns its SMO steps, its work in kernel values, and whether it was easy.

A round on a stored matrix changes only the coefficients. One on computed values keeps up the residuals too, in float32.
"""

import numpy as np

from mercer._gram.base import EPSILONS
from mercer._gram.plan import LARGEST_BLOCK
from mercer._gram.tiles.sweep import sweep_rows
from mercer._runtime import vectors as v
from mercer._runtime.compiler import helper
from mercer._runtime.cpu import MOST_FREE
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual import selection
from mercer._solvers.dual.batch_values import Values, plain_sink, read_square
from mercer._solvers.dual.newton import small_newton
from mercer._solvers.dual.problem import State
from mercer._solvers.dual.smo import COEF, EXACT_ROWS, GROUP, LANES, RESIDUAL, ROUGH_ROWS, gather, take_steps

EPSILON = EPSILONS[np.float32]

# All of these affect only speed.
#: A round is hard if it needs more SMO steps than the sum of: this many for each variable, as many as the
#: work of handing it over, and size^2 over this divisor, which is about the price of a Newton step.
_SWEEPS, _HANDOVER_WORK, _NEWTON_DIVISOR = 20, 3_000_000, 30
#: Up to this many free variables, a Newton step polishes sooner than SMO does.
_SMALL_FACE = 150
#: The violators that join a computed round on each side at a time, and the share of the gap at which more do.
_JOINING, _JOINING_DEPTH = 32, 0.3
#: While more are waiting to join, steps towards the optimum without them are soon wasted. Each joiner brings this many.
_STEPS_PER_JOINER = 2
#: Such a round is hard after this many columns, joinings, or SMO steps for each variable.
_MOST_COLUMNS, _MOST_JOININGS, _JOINING_SWEEPS = 1500, 200, 12


@helper
def stored_round(
    values: Values,
    places: Index,
    scale: Floats,
    everything: Index,
    state: State,
    extremes: Floats,
    gap: float,
    goal: float,
) -> tuple[int, int, bool]:
    """Improve the coefficients of one working set."""
    marked, small = np.zeros(len(places), np.bool_), len(places) <= selection.SMALL
    size = (
        len(places)
        if small
        else selection.mark_free_and_near(
            everything, state, extremes, gap, MOST_FREE, selection.NEAR, LARGEST_BLOCK, marked
        )
    )
    if not size:
        return 0, 0, False
    working_set, sources, count = np.empty(size, np.intp), np.empty(size, np.intp), 0
    for i in everything:
        if small or marked[i]:
            working_set[count], sources[count], count = i, places[i], count + 1
    (exact, rough, block), lines = _rows_for(size, size + 1), numbers(size + 1)
    read_square(values, sources, block, lines)
    unit, goal = gather(working_set, state, gap, exact, rough), goal if small else max(goal, selection.DEPTH * gap)
    budget = _SWEEPS * size + _HANDOVER_WORK // size + size**2 // _NEWTON_DIVISOR
    steps, left = take_steps(
        block, lines, max(state.n_groups, 1), exact, rough, unit, goal, budget, EPSILON * largest(scale) ** 2
    )
    for k, i in enumerate(working_set):
        state.coef[i] = exact[COEF, k]
    return steps, (steps + size) * size, left <= goal


@helper
def newton_round(values: Values, places: Index, state: State, rounding: float) -> tuple[int, int, bool]:
    """Solve for the free coefficients on a stored matrix, if they are few."""
    face, sources, size = np.empty(len(places), np.intp), np.empty(len(places), np.intp), 0
    for i in range(len(places)):
        face[size], sources[size] = i, places[i]
        size += (state.lower[i] < state.coef[i]) & (state.coef[i] < state.upper[i])
    if state.n_groups < size <= _SMALL_FACE:
        hessian = np.empty((size, size))
        read_square(values, sources[:size], hessian, numbers(size))
        small_newton(hessian, face[:size], state, rounding)
    return 0, size * size, True


@helper
def computed_round(
    values: Values,
    places: Index,
    scale: Floats,
    everything: Index,
    state: State,
    extremes: Floats,
    goal: float,
) -> tuple[int, int, bool]:
    """Improve all the coefficients, letting the worst violators join SMO a few at a time."""
    size, n_groups = len(places), max(state.n_groups, 1)
    exact, rough, block = _rows_for(size, min(size, _MOST_COLUMNS) + 1)
    lines, sources, has_line = np.zeros(size + 1, np.intp), np.empty(size, np.intp), np.zeros(size, np.bool_)
    for i in range(size):
        lines[i] = -1
    used, budget, nothing, before = 1, _JOINING_SWEEPS * size, np.empty((0, 0)), np.empty(size)  # line 0 is the dummy's
    total = 0
    for _ in range(_MOST_JOININGS):
        gap = selection.kkt_gap(everything, state, extremes)
        if not gap > goal:
            return total, (total + used) * size, True
        count = selection.mark_worst(everything, state, extremes, 0.0, 2 * _JOINING, has_line)
        if used + count > len(block) or budget <= 0:
            break
        first = used
        for i in range(size):
            if has_line[i] and lines[i] < 0:
                lines[i], sources[used - first], used = used, places[i], used + 1
        new, points = numbers(used)[first:], values.rough_points
        sink = plain_sink(block, np.empty((0, 0), np.uint16), new, 0, nothing, before[:0], False, 1)
        how = values.formula, values.reach, sink, values.rough_scratch
        sweep_rows(0, size, 0, points, places, points, sources[:count], block[:0], *how)
        unit = gather(everything, state, gap, exact, rough)
        for i in range(size):
            exact[GROUP, i], before[i] = exact[GROUP, i] if has_line[i] else -1, rough[RESIDUAL, i]
        aim, least_curvature = max(selection.WHOLE_GOAL * goal, _JOINING_DEPTH * gap), EPSILON * largest(scale) ** 2
        allowed = min(budget, _STEPS_PER_JOINER * count) if count >= _JOINING else budget
        steps, _ = take_steps(block, lines, n_groups, exact, rough, unit, aim, allowed, least_curvature)
        for i in range(size):
            state.coef[i] = exact[COEF, i]
            state.residual[i] += unit * (rough[RESIDUAL, i] - before[i])
        total, budget = total + steps, budget - steps
    return total, (total + used) * size, False


@helper
def _rows_for(size: int, n_lines: int) -> tuple[Floats, Floats, Floats]:
    """Return SMO's `exact`, `rough` and block, for this many variables."""
    width, height = size // LANES * LANES + LANES, ROUGH_ROWS + n_lines
    memory = np.empty((height + 1) * width, np.float32)
    rows = v.as_rows(memory[v.to_cache_line(memory) :], height, width)
    for at in range(ROUGH_ROWS * width):
        rows.flat[at] = 0
    return np.zeros((EXACT_ROWS, width)), rows[:ROUGH_ROWS], rows[ROUGH_ROWS:]


@helper
def numbers(count: int) -> Index:
    """Return 0, 1, 2 and so on."""
    result = np.empty(count, np.intp)
    for i in range(count):
        result[i] = i
    return result


@helper
def largest(values: Floats) -> float:
    """Return the largest value, or 0."""
    result = 0.0
    for value in values:
        result = max(result, value)
    return result
