"""Run the rounds of many duals over a stored float64 matrix, without returning to Python in between.

A search or a model of many classes has thousands of duals that each take under a millisecond, less
than Python takes to drive `solver`'s rounds. These are the same rounds, made of the same compiled
steps, for the easy case alone. A dual that turns out to need more (Newton steps, a choice among its
free variables, care with rounding) is handed to `solver` with its coefficients and steps.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mercer._gram.base import Gram, reflect
from mercer._gram.stored import combine_lines, read_lines
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.signatures import Doubles, Doubles2D, Doubles3D, Ints, Ints2D, Out
from mercer._runtime.threads import check_cancelled, for_each, free_threads
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual import selection
from mercer._solvers.dual.problem import Problem, Solution, Start, State, is_accurate, make_feasible
from mercer._solvers.dual.smo import CHANGE, COEF, EXACT_ROWS, LANES, ROUGH_ROWS, gather, take_steps
from mercer._solvers.limits import NO_STEP_LIMIT, Limits

#: The status of a dual. A hard one is left to `solver`.
_FRESH, _BEGUN, _SOLVED, _HARD = range(4)
#: The columns of `counts`.
_STATUS, _ROUNDS, _STEPS = _COUNTS = range(3)
#: The columns of `figures`: the summed squares of the scaled moves, the KKT gap, its rounding error, b'Kb, target'b.
_TRAVEL, _GAP, _NOISE, _SQUARED_NORM, _LINEAR = _FIGURES = range(5)
_EPSILON = float(np.finfo(np.float32).eps)

# Correctness.
#: The range of the largest sqrt(K[i, i]) in which float32 blocks neither overflow nor underflow.
_LEAST_SCALE, _MOST_SCALE = 1e-6, 1e6
#: A relative change of a coefficient this small is the rounding of a scaled start, and moves no residual.
_SCALING_ERROR = 5e-16
#: The float64 values in a vector, by which `combine_lines` sizes its scratch arrays.
_FLOAT64_LANES = LANES // 2

# Speed. Work is counted in kernel values read.
#: A dual that needs more rounds than this is hard.
_MOST_ROUNDS = 50
#: So is one whose round needs more SMO steps than the sum of: this many for each variable, as many as the
#: work of handing it over, and size^2 over this divisor, which is about the price of a Newton step.
_SWEEPS, _HANDOVER_WORK, _NEWTON_DIVISOR = 20, 3_000_000, 30
#: The work in one compiled call, so that Ctrl-C is prompt.
_WORK_PER_CALL = 50_000_000
#: The work for each variable in an update of the residuals, even if nothing has moved.
_SPREAD_OVERHEAD = 20
#: Tasks for each further thread, so that the threads finish together.
_TASKS_PER_THREAD = 8
#: Nanoseconds for each variable of an easy dual, which tell whether threads are worth waking.
_NS_PER_VARIABLE = 200
#: The rows of a block that are read at a time. Narrow strips read little more than its lower triangle.
_STRIP = 32


class _Duals(NamedTuple):
    """Duals end to end. The variables of dual p run from `cuts[p]` to `cuts[p + 1]`."""

    cuts: Ints
    places: Ints
    scale: Doubles
    target: Doubles
    state: State
    products: Out[Doubles]  # Kb at the start, where it is not NaN, and at the end
    totals: Doubles2D
    tolerance: Doubles
    counts: Out[Ints2D]
    figures: Out[Doubles2D]
    extremes: Out[Doubles3D]
    multipliers: Out[Doubles2D]


def solve_batch(
    gram: Gram, problems: list[Problem], starts: Sequence[Start | None], limits: Limits
) -> list[Solution | Start | None]:
    """Return for each problem, all of one model, its solution or else a start for `solver.solve`."""
    stored = gram.stored()
    if not (stored and problems and gram.dtype == stored[0].dtype == np.float64) or limits.max_steps < NO_STEP_LIMIT:
        return list(starts)
    duals = _join(problems, starts, gram, stored[1], limits.tol)
    # Blocks are float32, and only `solver` can tell that there is no margin.
    bounded = np.isfinite(duals.state.upper.max() - duals.state.lower.min())
    if problems[0].margin is not None or not (bounded and _LEAST_SCALE < duals.scale.max() < _MOST_SCALE):
        return list(starts)
    n_tasks = min(len(problems), 1 + _TASKS_PER_THREAD * (free_threads() - 1))
    ends = np.linspace(0, len(problems), n_tasks + 1).astype(int).tolist()

    def work(task: int) -> None:
        first = ends[task]
        while first < ends[task + 1] and not limits.reached(0):
            check_cancelled()
            first = _advance(stored[0], gram.rounding, duals, first, ends[task + 1])

    for_each(work, len(ends) - 1, _NS_PER_VARIABLE * len(duals.places))
    results: list[Solution | Start | None] = []
    for p, ((first, last), counts, figures) in enumerate(
        zip(itertools.pairwise(duals.cuts.tolist()), duals.counts.tolist(), duals.figures.tolist(), strict=True)
    ):
        coef, status, start = duals.state.coef[first:last], counts[_STATUS], starts[p]
        steps = counts[_STEPS] + (start.steps if start else 0)
        if status == _SOLVED:
            solution = Solution(
                coef=coef,
                multipliers=duals.multipliers[p],
                extremes=duals.extremes[p],
                gap=figures[_GAP] / problems[p].unit,
                noise=figures[_NOISE],
                objective=figures[_SQUARED_NORM] / 2 - figures[_LINEAR],
                squared_norm=figures[_SQUARED_NORM],
                steps=steps,
                reason="converged",
                precision="float64",
                products=duals.products[first:last],
            )
            results.append(solution)
        elif status != _FRESH and np.isfinite(coef).all():
            results.append(Start(coef, steps=steps))
        else:  # not begun, or overflowed, so that nothing done here is used
            results.append(start)
    return results


def _join(problems: list[Problem], starts: Sequence[Start | None], gram: Gram, index: Index, tol: float) -> _Duals:
    rows, target, lower, upper = (
        np.concatenate([getattr(problem, name) for problem in problems])
        for name in ("rows", "target", "lower", "upper")
    )
    cuts, count = np.cumsum([0] + [len(problem.rows) for problem in problems]), len(problems)
    coef, group, n_groups = np.zeros(len(rows)), np.zeros(len(rows), np.int8), len(problems[0].totals)
    products = np.zeros(len(rows))
    for p, (problem, start) in enumerate(zip(problems, starts, strict=True)):
        if start is not None:
            coef[cuts[p] : cuts[p + 1]] = start.coef
            products[cuts[p] : cuts[p + 1]] = np.nan if start.products is None else start.products
        if problem.group is not None:
            group[cuts[p] : cuts[p + 1]] = problem.group
    return _Duals(
        cuts,
        index[rows],
        gram.scale[rows],
        target,
        State(coef, np.empty(len(rows)), lower, upper, group, n_groups),
        products,
        np.array([problem.totals for problem in problems], np.float64),
        np.array([tol * problem.unit for problem in problems]),
        np.zeros((count, len(_COUNTS)), np.intp),
        np.zeros((count, len(_FIGURES))),
        np.empty((count, max(n_groups, 1), 2)),
        np.empty((count, max(n_groups, 1))),
    )


@compiled
def _advance(matrix: Doubles2D, rounding: float, duals: _Duals, first: int, last: int) -> int:
    """Work on the duals from `first` on, for a bounded time. Return the first that is not finished with."""
    work, whole, sums = 0, duals.state, np.zeros(matrix.shape[1] + _FLOAT64_LANES)
    sums = sums[v.to_cache_line(sums) :]
    while first < last and work < _WORK_PER_CALL:
        a, b = duals.cuts[first], duals.cuts[first + 1]
        state = State(
            whole.coef[a:b], whole.residual[a:b], whole.lower[a:b], whole.upper[a:b], whole.group[a:b], whole.n_groups
        )
        places, scale, target, everything = duals.places[a:b], duals.scale[a:b], duals.target[a:b], _numbers(b - a)
        counts, figures, extremes = duals.counts[first], duals.figures[first], duals.extremes[first]
        moves = np.empty(b - a)
        if counts[_STATUS] == _FRESH:
            counts[_STATUS] = _BEGUN
            change = _begin(state, target, duals.products[a:b], duals.totals[first])
            work += _spread(matrix, places, places, change, state.residual, sums)
        while counts[_STATUS] == _BEGUN and work < _WORK_PER_CALL:
            figures[_GAP] = gap = selection.kkt_gap(everything, state, extremes)
            if gap <= duals.tolerance[first] and selection.settle(state, scale, duals.tolerance[first], moves):
                work += _spread(matrix, places, places, moves, state.residual, sums)
            elif gap <= duals.tolerance[first]:
                length, largest_scale, largest_target = selection.magnitudes(everything, state, scale, target)
                figures[_NOISE] = rounding * (2 * largest_target + length * largest_scale)
                figures[_SQUARED_NORM], figures[_LINEAR] = selection.summarise(
                    state, target, extremes, duals.multipliers[first]
                )
                error = rounding * (math.sqrt(length**2 + figures[_TRAVEL]) * _largest(scale) + largest_target)
                counts[_STATUS] = _SOLVED if is_accurate(error, duals.tolerance[first]) else _HARD
                for i in everything:
                    duals.products[a + i] = target[i] - state.residual[i]
            else:
                goal = max(
                    selection.WHOLE_GOAL * duals.tolerance[first], selection.DEPTH * gap * (b - a > selection.SMALL)
                )
                work += _round(matrix, places, scale, everything, state, extremes, goal, counts, figures, sums)
        first += counts[_STATUS] != _BEGUN
    return first


@helper
def _begin(state: State, target: Floats, products: Floats, totals: Floats) -> Floats:
    """Make the start feasible. Return the change of its coefficients that the residuals do not reflect."""
    change, known = np.zeros(len(target)), not math.isnan(products[0])
    for i in range(len(target)):
        change[i], state.residual[i] = (state.coef[i], target[i] - products[i]) if known else (0.0, target[i])
    make_feasible(state.coef, state.lower, state.upper, state.group, totals)
    for i in range(len(target)):
        difference = state.coef[i] - change[i]
        change[i] = difference if abs(difference) > _SCALING_ERROR * abs(change[i]) else 0.0
    return change


@helper
def _round(
    matrix: Floats,
    places: Index,
    scale: Floats,
    everything: Index,
    state: State,
    extremes: Floats,
    goal: float,
    counts: Index,
    figures: Floats,
    sums: Floats,
) -> int:
    """Improve one working set, and return the work that took."""
    marked, gap = np.zeros(len(places), np.bool_), figures[_GAP]
    small = len(places) <= selection.SMALL
    size = len(places) if small else selection.mark_free_and_near(everything, state, extremes, gap, marked)
    if not (size and gap > 0 and counts[_ROUNDS] < _MOST_ROUNDS):
        counts[_STATUS] = _HARD
        return 0
    working_set, sources, count = np.empty(size, np.intp), np.empty(size, np.intp), 0
    for i in everything:
        if small or marked[i]:
            working_set[count], sources[count], count = i, places[i], count + 1
    width = size // LANES * LANES + LANES
    height = ROUGH_ROWS + size + 1  # the block has a row for the dummy variable
    memory, exact = np.empty((height + 1) * width, np.float32), np.zeros((EXACT_ROWS, width))
    lines = v.as_rows(memory[v.to_cache_line(memory) :], height, width)
    rough, block = lines[:ROUGH_ROWS], lines[ROUGH_ROWS:]
    rough[:] = 0
    zero = size - size  # a literal would have the two functions compiled again
    for first in range(0, size, _STRIP):
        last = min(first + _STRIP, size)
        read_lines(matrix, sources[first:last], sources[:last], block, everything[first:last], zero)
    reflect(block, zero, size, size)
    unit = gather(working_set, state, gap, exact, rough)
    budget = _SWEEPS * size + _HANDOVER_WORK // size + size**2 // _NEWTON_DIVISOR
    steps, left = take_steps(
        block, size, max(state.n_groups, 1), exact, rough, unit, goal, budget, _EPSILON * _largest(scale) ** 2
    )
    change = exact[CHANGE][:size]
    for k, i in enumerate(working_set):
        change[k], state.coef[i] = exact[COEF, k] - state.coef[i], exact[COEF, k]
        figures[_TRAVEL] += (scale[i] * change[k]) ** 2
    counts[_STATUS] = _BEGUN if left <= goal else _HARD
    counts[_ROUNDS] += 1
    counts[_STEPS] += steps
    return (steps + size) * size + _spread(matrix, sources, places, change, state.residual, sums)


@helper
def _spread(matrix: Floats, sources: Index, places: Index, change: Floats, residual: Floats, sums: Floats) -> int:
    """Apply a change of the coefficients at `sources` to all residuals, and return the work that took."""
    moved, weights, cuts = np.empty(len(change), np.intp), np.empty(len(change)), np.zeros(2, np.intp)
    for k in range(len(change)):
        moved[cuts[1]], weights[cuts[1]] = sources[k], change[k]
        cuts[1] += change[k] != 0
    totals = np.empty((len(places), 1))
    combine_lines(
        matrix, moved, weights, cuts, places, totals, sums, np.zeros(len(sums) // _FLOAT64_LANES + 1, np.intp)
    )
    for i in range(len(places)):
        residual[i] -= totals[i, 0]
    return (cuts[1] + _SPREAD_OVERHEAD) * len(places)


@helper
def _numbers(count: int) -> Index:
    numbers = np.empty(count, np.intp)
    for i in range(count):
        numbers[i] = i
    return numbers


@helper
def _largest(values: Floats) -> float:
    largest = 0.0
    for value in values:
        largest = max(largest, value)
    return largest
