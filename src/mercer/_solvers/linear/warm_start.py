"""Use the linear solver to start a dual whose kernel is linear, where that is much the faster way."""

import numpy as np

from mercer._gram.base import Gram
from mercer._gram.computed import ComputedGram
from mercer._points.design import Design
from mercer._runtime.types import Floats
from mercer._solvers.dual.problem import Problem
from mercer._solvers.limits import Limits
from mercer._solvers.linear.l2 import solve_l2
from mercer._solvers.linear.problem import LinearProblem, Losses

# These affect only speed, since SMO goes on from the start to its own tolerance.
#: With fewer rows than this, or than this many for each feature, SMO on one output is quick anyway.
LEAST_ROWS, _ROWS_PER_FEATURE = 2000, 10
#: A duality gap of this share of the tolerance leaves SMO few steps. The linear solver gets this many to reach it.
_DEPTH, _MOST_STEPS = 1e-5, 300


def linear_warm_start(gram: Gram, problem: Problem, constant: float, limits: Limits) -> Floats | None:
    """Return nearly optimal coefficients, or None if this is no problem for the linear solver.

    `constant` is added to the kernel of a problem that has no sums to keep, and so no free intercept.
    """
    is_free = bool(problem.totals)
    if not (isinstance(gram, ComputedGram) and gram.program.linear and gram.program.slope == 1):
        return None
    if any(problem.totals) or (not is_free and gram.centering_terms()):
        return None
    rows = problem.rows
    target, lower, upper = (part.reshape(len(rows), -1) for part in (problem.target, problem.lower, problem.upper))
    cost = np.nan_to_num(np.maximum(upper, -lower), posinf=0.0).max(axis=1)
    design = Design(gram.left, 0.0)
    design.bias = design.free_bias if is_free else float(np.sqrt(constant))
    is_tall = len(rows) >= max(LEAST_ROWS, _ROWS_PER_FEATURE * design.width)
    is_unlimited = limits.max_steps >= Limits.max_steps  # `max_iter` counts only SMO's steps
    if not ((is_tall or target.shape[1] > 1) and cost.all() and is_unlimited and (design.bias or not is_free)):
        return None
    linear = LinearProblem(rows, Losses(target, lower, upper, np.zeros(len(rows)), 0.0), cost, is_free)
    with np.errstate(over="ignore", invalid="ignore"):
        solution = solve_l2(design, linear, Limits(_DEPTH * limits.tol, _MOST_STEPS, limits.deadline))
    return solution.coef.reshape(problem.target.shape)
