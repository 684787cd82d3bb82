"""Duals that are solved many at a time meet the same conditions as those solved alone."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import rbf

from mercer._gram.stored import PrecomputedGram
from mercer._runtime.threads import thread_limit
from mercer._solvers.dual.batch import solve_batch
from mercer._solvers.dual.path import Path
from mercer._solvers.dual.problem import Problem, Solution, Start, feasible_point
from mercer._solvers.dual.solver import solve
from mercer._solvers.limits import Limits
from mercer._training.formulations.regression import tube
from mercer.kernels import RBF

N = 701
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4))
K = rbf(X, X, 0.3)
PLACES = RNG.permutation(N)
GRAM = PrecomputedGram(K, PLACES)


def pose(kind, rng, C):
    rows = np.sort(rng.choice(N, rng.integers(5, 500), replace=False))
    y, weight = X[PLACES[rows], 0] + 0.4 * rng.normal(size=len(rows)), rng.uniform(0.5, 2, len(rows))
    if kind in ("svr", "nu-svr"):
        problem = tube(y, weight, C, 0.1 * (kind == "svr"))
        problem = replace(problem, rows=rows[problem.rows])
        if kind == "nu-svr":
            half = C * weight.sum() / 5
            problem = replace(problem, totals=(half, -half), group=np.tile(np.array([0, 1], np.int8), len(y)))
        return problem
    sign = np.where(y > np.median(y), 1.0, -1.0)
    bound = C * weight * sign
    if kind == "one-class":
        return Problem(rows, 0 * y, 0 * y, weight, (weight.sum() * rng.uniform(0.05, 0.9),), unit=0.1, margin=(-1.0,))
    if kind == "nu-svc":
        half, group = min(bound[sign > 0].sum(), -bound[sign < 0].sum()) * rng.uniform(0.4, 0.9), np.int8(sign < 0)
        return Problem(rows, 0 * y, np.minimum(bound, 0), np.maximum(bound, 0), (half, -half), group, 0.0, (-0.5, 0.5))
    return Problem(rows, sign, np.minimum(bound, 0), np.maximum(bound, 0), (0.0,) * (kind == "svc"))


def true_gap(problem, coef):
    places = PLACES[problem.rows]
    residual = problem.target - K[np.ix_(places, places)] @ coef
    assert ((problem.lower <= coef) & (coef <= problem.upper)).all()
    if not problem.totals:
        return residual[coef < problem.upper].max(initial=0) - residual[coef > problem.lower].min(initial=0)
    gaps = []
    for number, total in enumerate(problem.totals):
        own = np.ones(len(coef), bool) if problem.group is None else problem.group == number
        assert coef[own].sum() == pytest.approx(total, abs=1e-9)
        gaps.append(residual[own & (coef < problem.upper)].max() - residual[own & (coef > problem.lower)].min())
    return max(gaps)


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize("kind", ["svc", "no intercept", "svr", "nu-svr"])
@pytest.mark.parametrize("gram", [GRAM, RBF(gamma=0.3)._gram(X, PLACES).as_float32()], ids=["stored", "computed"])
def test_solutions_are_optimal_from_any_start(gram, kind, tol):
    rng = np.random.default_rng(1)
    problems = [pose(kind, rng, 10 ** rng.uniform(-2, 1)) for _ in range(24)]
    starts = [None] * 8
    for problem in problems[8:]:
        coef, places = rng.normal(size=len(problem.rows)), PLACES[problem.rows]
        starts.append(Start(coef, K[np.ix_(places, places)] @ coef if len(starts) % 2 else None))
    with thread_limit(2):
        results = solve_batch(gram, problems, starts, Limits(tol))
    assert sum(isinstance(result, Solution) for result in results) >= 18
    for problem, result in zip(problems, results, strict=True):
        solution = result if isinstance(result, Solution) else solve(GRAM, problem, Limits(tol), result.coef)
        assert true_gap(problem, solution.coef) <= tol * problem.unit + 1e-11
        assert solution.objective == pytest.approx(solve(GRAM, problem, Limits(1e-9)).objective, rel=1e-4)


@pytest.mark.parametrize("kind", ["nu-svc", "one-class"])
@pytest.mark.parametrize("gram", [GRAM, RBF(gamma=0.3)._gram(X, PLACES).as_float32()], ids=["stored", "computed"])
def test_a_solution_that_sets_its_own_scale_is_held_to_that(gram, kind):
    rng = np.random.default_rng(4)
    problems = [pose(kind, rng, 10 ** rng.uniform(-3, 0)) for _ in range(16)]
    for problem, solution in zip(problems, solve_batch(gram, problems, [None] * 16, Limits(1e-3)), strict=True):
        margin = solve(GRAM, problem, Limits(1e-9)).multipliers @ problem.margin
        unit = max(problem.unit, min(margin, 1))
        assert true_gap(problem, solution.coef) <= 1.01e-3 * unit
        assert solution.gap * unit == pytest.approx(true_gap(problem, solution.coef), rel=0.05, abs=1e-9)


@pytest.mark.parametrize("at_origin", [0, 30], ids=["rounded", "exactly"])
def test_a_margin_of_0_is_handed_on(at_origin):
    rows, sign = np.arange(40).repeat(2), np.tile([1.0, -1.0], 40)
    points = X[:40] * (np.arange(40) >= at_origin)[:, None]
    gram = PrecomputedGram(points @ points.T, np.arange(40))
    bounds = np.minimum(sign, 0), np.maximum(sign, 0)
    problem = Problem(rows, 0 * sign, *bounds, (9.5, -9.5), np.int8(sign < 0), 0.0, (-0.5, 0.5))
    assert not isinstance(solve_batch(gram, [problem], [None], Limits(1e-3))[0], Solution)


@pytest.mark.parametrize("kind", ["svc", "no intercept", "svr", "nu-svr", "nu-svc", "one-class"])
def test_polishing_reaches_the_optimum_in_few_more_steps(kind):
    rng = np.random.default_rng(5)
    problems = [problem for _ in range(30) if len((problem := pose(kind, rng, 1.0)).rows) < 250]
    plain, polished = (solve_batch(GRAM, problems, [None] * len(problems), Limits(1e-3, polish=p)) for p in (0, 1))
    assert max(true_gap(problem, each.coef) for problem, each in zip(problems, polished, strict=True)) < 1e-9
    assert sum(each.steps for each in polished) < 1.7 * sum(each.steps for each in plain)


def test_what_rounding_or_time_leaves_in_doubt_is_handed_on():
    problem = pose("svc", np.random.default_rng(2), 1.0)
    assert not isinstance(solve_batch(GRAM, [problem], [None], Limits(1e-15))[0], Solution)
    assert solve_batch(GRAM, [problem], [None], Limits(1e-3, deadline=0)) == [None]


def test_a_problem_that_is_handed_back_keeps_its_steps():
    problem, limits = pose("svc", np.random.default_rng(2), 1.0), Limits(1e-15)
    (start,) = solve_batch(GRAM, [problem], [None], limits)
    assert isinstance(start, Start)
    assert start.steps > 0
    alone, resumed = (
        solve(GRAM, problem, limits, start.coef),
        solve(GRAM, problem, limits, start.coef, steps=start.steps),
    )
    assert resumed.steps == start.steps + alone.steps
    assert_array_equal(resumed.coef, alone.coef)


@pytest.mark.parametrize("tol", [1e-3, 1e-15])
def test_a_batch_adds_to_the_steps_of_a_start(tol):
    problem = pose("svc", np.random.default_rng(2), 1.0)
    starts = [Start(np.zeros(len(problem.rows)), steps=steps) for steps in (0, 7)]
    fresh, resumed = solve_batch(GRAM, [problem, problem], starts, Limits(tol))
    assert resumed.steps == fresh.steps + 7


def test_earlier_steps_do_not_cost_a_late_start_its_round():
    problem = pose("svc", np.random.default_rng(2), 1.0)
    assert solve(GRAM, problem, Limits(1e-3, deadline=0), steps=7).steps > 7


@pytest.mark.parametrize("kind", ["svc", "svr", "nu-svr"])
def test_any_start_becomes_feasible(kind):
    rng = np.random.default_rng(3)
    for size in 10.0 ** np.arange(-3, 4):
        problem = pose(kind, rng, 1.0)
        assert true_gap(problem, feasible_point(problem, size * rng.normal(size=len(problem.rows)))) > 0


def test_a_path_keeps_a_solution_only_while_it_is_one():
    path, kept = Path(), []
    for C in 10.0 ** np.arange(-1, 8):
        problem = pose("svc", np.random.default_rng(11), C)
        start = (path.starts(C) or [None])[0]
        kept.append(isinstance(start, Solution))
        solution = start if kept[-1] else solve(GRAM, problem, Limits(1e-3), start and start.coef)
        assert true_gap(problem, solution.coef) <= 1e-3
        path.record_solutions(C, [problem], [solution])
    assert kept[-1]
    assert not kept[1]
