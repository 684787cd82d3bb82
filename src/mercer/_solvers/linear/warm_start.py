"""Use the linear solver to start a dual whose kernel is linear, where that is much the faster way."""

import numpy as np

from mercer._gram.base import Gram
from mercer._gram.computed import ComputedGram
from mercer._points.design import Design
from mercer._runtime.types import Floats, Index
from mercer._solvers.limits import Limits
from mercer._solvers.linear.l2 import solve_l2
from mercer._solvers.linear.problem import LinearProblem, Losses


def linear_warm_start(
    gram: Gram, rows: Index, bounds: tuple[Floats, Floats, Floats], constant: float | None, limits: Limits
) -> Floats | None:
    """Return nearly optimal coefficients, or None if this is no such problem.

    `bounds` holds the targets and the lower and upper bounds, by row and output. The intercept is
    free if `constant` is None; otherwise that is added to the kernel.
    """
    if not (isinstance(gram, ComputedGram) and gram.program.linear and gram.program.slope == 1):
        return None
    target, lower, upper = bounds
    cost = np.nan_to_num(np.maximum(upper, -lower), posinf=0.0).max(axis=1)
    free, design = constant is None, Design(gram.left, 0.0)
    design.bias = design.free_bias if constant is None else float(np.sqrt(constant))
    # With few rows or many features one output is quick anyway. `max_iter` counts only SMO's steps.
    tall = len(rows) >= max(2000, 10 * design.width)
    if not ((tall or target.shape[1] > 1) and cost.all() and limits.max_steps >= 2**62 and (design.bias or not free)):
        return None
    problem = LinearProblem(rows, Losses(target, lower, upper, np.zeros(len(rows)), 0.0), cost, free)
    with np.errstate(over="ignore", invalid="ignore"):
        return solve_l2(design, problem, Limits(1e-5 * limits.tol, 300, limits.deadline)).coef
