"""Run the rounds of many duals without returning to Python in between.

A search or a model of many classes has thousands of duals that each take under a millisecond, less
than Python takes to drive `solver`'s rounds. These are the same rounds, made of the same compiled
steps, for the easy case alone. A dual that turns out to need more (large Newton steps, a choice among its
free variables, care with rounding) is handed to `solver` with its coefficients and steps.

The matrix is stored, or is cheap to compute. Then a round takes all the variables, and computes the float32 columns of
those that move. Unless the values are float64, the residuals have error bounds, and are checked as in `verification`.
"""

import itertools
import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from mercer._gram.base import HEADROOM, Gram
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.signatures import Doubles, Doubles2D, Doubles3D, Ints, Ints2D, Out
from mercer._runtime.threads import check_cancelled, for_each, free_threads
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual import selection
from mercer._solvers.dual.batch_rounds import EPSILON, computed_round, largest, newton_round, numbers, stored_round
from mercer._solvers.dual.batch_values import Values, is_stored, subtract_exactly, subtract_product
from mercer._solvers.dual.problem import Problem, Solution, Start, State, is_accurate, make_feasible
from mercer._solvers.dual.smo import FLOAT32_DEPTH, fits_float32, is_lost
from mercer._solvers.limits import NO_STEP_LIMIT, Limits

#: The status of a dual. A hard one is left to `solver`.
_FRESH, _BEGUN, _SOLVED, _HARD = range(4)
#: The columns of `counts`.
_STATUS, _ROUNDS, _STEPS = _COUNTS = range(3)
#: The columns of `figures`: the summed squares of the scaled moves, the KKT gap in its unit, its rounding error,
#: b'Kb, target'b.
_TRAVEL, _GAP, _NOISE, _SQUARED_NORM, _LINEAR = _FIGURES = range(5)

# Correctness.
#: A relative change of a coefficient this small is the rounding of a scaled start, and moves no residual.
_SCALING_ERROR = 5e-16

# Speed. Work is counted in kernel values read.
#: A dual that needs more rounds than this is hard.
_MOST_ROUNDS = 50
#: Rounds on rough values aim for this share of the tolerance, which leaves room for their errors.
_ROUGH_GOAL = 0.9
#: The work in one compiled call, so that Ctrl-C is prompt.
_WORK_PER_CALL = 50_000_000
#: Tasks for each further thread, so that the threads finish together.
_TASKS_PER_THREAD = 8
#: Nanoseconds for each variable of an easy dual, and those in all that repay starting the threads.
_NS_PER_VARIABLE, _WORTH_THREADS = 500, 1e6


class _Duals(NamedTuple):
    """Duals end to end. The variables of dual p run from `cuts[p]` to `cuts[p + 1]`."""

    cuts: Ints
    rows: Ints
    places: Ints  # in the stored matrix, if there is one
    scale: Doubles
    errors: Doubles  # of rough values, as `Gram.errors`
    bounds: Out[Doubles]  # of the residuals' errors from those
    target: Doubles
    state: State
    products: Out[Doubles]  # Kb at the start, where it is not NaN, and at the end
    totals: Doubles2D
    units: Doubles
    margin: Doubles  # the same for all, or empty
    counts: Out[Ints2D]
    figures: Out[Doubles2D]
    extremes: Out[Doubles3D]
    multipliers: Out[Doubles2D]


def solve_batch(
    gram: Gram, problems: list[Problem], starts: Sequence[Start | None], limits: Limits
) -> list[Solution | Start | None]:
    """Return for each problem, all of one model, its solution or else a start for `solver.solve`."""
    if not (problems and Values.can_read(gram)) or limits.max_steps < NO_STEP_LIMIT:
        return list(starts)
    nanoseconds = _NS_PER_VARIABLE * sum(map(len, map(attrgetter("rows"), problems)))
    is_shared = len(problems) > 1 and nanoseconds > _WORTH_THREADS
    n_tasks = min(len(problems), 1 + _TASKS_PER_THREAD * (free_threads() - 1)) if is_shared else 1
    is_exact, outcomes = gram.dtype == np.float64, list[Solution | Start | None](starts)
    rounding = (gram if is_exact else gram.as_float64()).rounding

    def work(task: int) -> None:
        """Join and read the duals here too, so that one thread's Python runs beside another's compiled code."""
        some = slice(len(problems) * task // n_tasks, len(problems) * (task + 1) // n_tasks)
        duals, values, first = _join(problems[some], starts[some], gram), Values.of(gram), 0
        while first < len(duals.units) and not limits.reached(0):
            check_cancelled()
            first = _advance(values, rounding, limits.tol, limits.polish, duals, first)
        outcomes[some] = _outcomes(duals, starts[some], is_exact)

    for_each(work, n_tasks, nanoseconds)
    return outcomes


def _outcomes(duals: _Duals, starts: Sequence[Start | None], is_exact: bool) -> list[Solution | Start | None]:
    """Read the duals. There may be thousands, so `map` does the work for those that are solved."""
    (statuses, _, steps), (_, gaps, noises, norms, linears) = duals.counts.T.tolist(), duals.figures.T.tolist()
    steps = [own + start.steps if start else own for own, start in zip(steps, starts, strict=True)]
    cuts, each = duals.cuts.tolist(), itertools.repeat
    parts = list(map(slice, cuts, cuts[1:]))
    coefs, products = map(duals.state.coef.__getitem__, parts), map(duals.products.__getitem__, parts)
    objectives = [norm / 2 - linear for norm, linear in zip(norms, linears, strict=True)]
    quality = gaps, noises, objectives, norms, steps
    kind = each("converged"), each("float64" if is_exact else "float32"), products if is_exact else each(None)
    outcomes: list[Solution | Start | None] = [
        *map(Solution, coefs, duals.multipliers, duals.extremes, *quality, *kind)
    ]
    for p in [p for p, status in enumerate(statuses) if status != _SOLVED]:
        coef = duals.state.coef[parts[p]]  # of no use if it was not begun, or overflowed
        outcomes[p] = Start(coef, steps=steps[p]) if statuses[p] != _FRESH and np.isfinite(coef).all() else starts[p]
    return outcomes


def _join(problems: list[Problem], starts: Sequence[Start | None], gram: Gram) -> _Duals:
    parts = [list(map(attrgetter(name), problems)) for name in ("rows", "target", "lower", "upper")]
    rows, target, lower, upper = map(np.concatenate, parts)
    cuts, count = np.array([0, *itertools.accumulate(map(len, parts[0]))]), len(problems)
    coef, group, n_groups = np.zeros(len(rows)), np.zeros(len(rows), np.int8), len(problems[0].totals)
    products = np.zeros(len(rows))
    for p, start in enumerate(starts):
        if start is not None:
            coef[cuts[p] : cuts[p + 1]] = start.coef
            products[cuts[p] : cuts[p + 1]] = np.nan if start.products is None else start.products
    if problems[0].group is not None:
        np.concatenate(list(map(attrgetter("group"), problems)), out=group)
    stored, is_rough = gram.stored(), gram.dtype == np.float32
    return _Duals(
        cuts,
        rows,
        stored[1][rows] if stored else rows,
        gram.scale[rows],
        gram.errors[rows] if is_rough else target[:0],
        np.zeros(len(rows) * is_rough),
        target,
        State(coef, np.empty(len(rows)), lower, upper, group, n_groups),
        products,
        np.array([total for problem in problems for total in problem.totals], np.float64).reshape(count, n_groups),
        np.array([problem.unit for problem in problems], np.float64),
        np.array(problems[0].margin or (), np.float64),
        np.zeros((count, len(_COUNTS)), np.intp),
        np.zeros((count, len(_FIGURES))),
        np.empty((count, max(n_groups, 1), 2)),
        np.empty((count, max(n_groups, 1))),
    )


@compiled
def _advance(values: Values, rounding: float, tol: float, polish: bool, duals: _Duals, first: int) -> int:
    """Work on the duals from `first` on, for a bounded time. Return the first that is not finished with."""
    work, whole = 0, duals.state
    while first < len(duals.units) and work < _WORK_PER_CALL:
        a, b = duals.cuts[first], duals.cuts[first + 1]
        state = State(
            whole.coef[a:b], whole.residual[a:b], whole.lower[a:b], whole.upper[a:b], whole.group[a:b], whole.n_groups
        )
        places, scale, target, everything = duals.places[a:b], duals.scale[a:b], duals.target[a:b], numbers(b - a)
        counts, figures, extremes = duals.counts[first], duals.figures[first], duals.extremes[first]
        errors, bounds, is_newton = duals.errors[a:b], duals.bounds[a:b], False
        moves, before = np.empty(b - a), np.empty(b - a)
        if counts[_STATUS] == _FRESH and _is_ordinary(state, scale):
            counts[_STATUS] = _BEGUN
            change = _begin(state, target, duals.products[a:b], duals.totals[first])
            work += subtract_product(values, places, places, change, state.residual)
            _note(change, scale, errors, bounds)
        while counts[_STATUS] == _BEGUN and work < _WORK_PER_CALL:
            gap, unit = selection.kkt_gap(everything, state, extremes), duals.units[first]
            if len(duals.margin):
                unit = max(unit, min(selection.widest_margin(extremes, duals.margin, gap), 1.0))
            figures[_GAP], tolerance = gap / unit, tol * unit
            length, largest_scale, largest_target = selection.magnitudes(everything, state, scale, target)
            figures[_NOISE] = rounding * (2 * largest_target + length * largest_scale)
            goal = min(tolerance, selection.POLISHED * figures[_NOISE] if polish and counts[_STEPS] else np.inf)
            if gap <= goal and selection.settle(state, scale, tolerance, moves):
                work += subtract_product(values, places, places, moves, state.residual)
            elif gap <= goal:
                slack = (tolerance - gap) / 2
                cost, is_sound = _check(
                    values, duals.rows[a:b], state, target, extremes, slack, figures[_NOISE], bounds
                )
                if cost:
                    counts[_STATUS], work = _BEGUN if is_sound else _HARD, work + cost
                    continue
                figures[_SQUARED_NORM], figures[_LINEAR] = selection.summarise(
                    everything, state, target, extremes, duals.multipliers[first]
                )
                error = rounding * (math.sqrt(length**2 + figures[_TRAVEL]) * largest(scale) + largest_target)
                counts[_STATUS] = _SOLVED if unit > 0 and is_accurate(error, tolerance) else _HARD
                for i in everything:
                    duals.products[a + i] = target[i] - state.residual[i]
            else:
                goal = max((_ROUGH_GOAL if len(errors) else selection.WHOLE_GOAL) * goal, FLOAT32_DEPTH * gap)
                if not (gap > 0 and counts[_ROUNDS] < _MOST_ROUNDS and is_accurate(figures[_NOISE], tolerance)):
                    counts[_STATUS] = _HARD
                    break
                for i in range(b - a):
                    before[i] = state.coef[i]
                is_newton = gap <= tolerance and not (is_newton or len(errors))
                if is_newton:
                    steps, cost, is_easy = newton_round(values, places, state, rounding)
                elif is_stored(values):
                    steps, cost, is_easy = stored_round(values, places, scale, everything, state, extremes, gap, goal)
                else:
                    steps, cost, is_easy = computed_round(values, places, scale, everything, state, extremes, goal)
                counts[_ROUNDS], counts[_STEPS], work = counts[_ROUNDS] + 1, counts[_STEPS] + steps, work + cost
                for i in range(b - a):
                    moves[i] = state.coef[i] - before[i]
                if not is_newton and is_lost(moves, scale, gap):
                    for i in range(b - a):
                        state.coef[i], is_easy = before[i], False
                if not is_easy:
                    counts[_STATUS] = _HARD
                    break
                figures[_TRAVEL] += _note(moves, scale, errors, bounds)
                if is_stored(values):
                    work += subtract_product(values, places, places, moves, state.residual)
                else:
                    _note_steps(steps, gap, state, extremes, bounds)
        first += counts[_STATUS] != _BEGUN
    return first


@helper
def _is_ordinary(state: State, scale: Floats) -> bool:
    """Blocks are float32, and only `solver` can tell that there is no hard margin."""
    is_bounded = True
    for i in range(len(scale)):
        is_bounded &= math.isfinite(state.upper[i] - state.lower[i])
    return is_bounded and fits_float32(largest(scale))


@helper
def _note(change: Floats, scale: Floats, errors: Floats, bounds: Floats) -> float:
    """Raise the residuals' error bounds for a change of the coefficients. Return its scaled squared length."""
    square = 0.0
    for i in range(len(change)):
        square += (scale[i] * change[i]) ** 2
    for i in range(len(errors)):
        bounds[i] += selection.BOUND_FACTOR * math.sqrt(square) * errors[i]
    return square


@helper
def _note_steps(steps: int, gap: float, state: State, extremes: Floats, bounds: Floats) -> None:
    """Raise the bounds for steps in float32, each of which rounded each residual, as far as it is from the top."""
    for i in range(len(bounds)):
        distance = gap + abs(state.residual[i] - extremes[state.group[i], 0])
        bounds[i] += selection.BOUND_FACTOR * EPSILON * math.sqrt(steps) * (distance if distance < np.inf else gap)


@helper
def _check(
    values: Values,
    rows: Index,
    state: State,
    target: Floats,
    extremes: Floats,
    slack: float,
    noise: float,
    bounds: Floats,
) -> tuple[int, bool]:
    """Recompute the uncertain residuals in float64. Return the work, and whether their bounds had enough headroom."""
    is_exact, found, is_sound = np.empty(len(bounds), np.bool_), np.empty(len(bounds), np.intp), True
    for i in range(len(bounds)):
        is_exact[i] = bounds[i] == 0
    count = selection.find_uncertain(state, extremes, slack, bounds, is_exact, found)
    if not count:
        return 0, True
    some, residual = np.empty(count, np.intp), np.empty(count)
    for k in range(count):
        some[k], residual[k] = rows[found[k]], target[found[k]]
    work = subtract_exactly(values, v.read_only(some), rows, state.coef, residual)
    for k, i in enumerate(found[:count]):
        is_sound &= HEADROOM * (abs(residual[k] - state.residual[i]) - noise) <= bounds[i]
        state.residual[i], bounds[i] = residual[k], 0.0
    return work, is_sound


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
