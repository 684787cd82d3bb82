"""The joint multiclass duals of `simplex` with a kernel.

    minimise sum_c b_c'(K + constant) b_c / 2 - target_c'b_c,   each row's coefficients summing to 0

As in `dual`, a round takes a working set of the worst rows, improves it from its block of the kernel
matrix, and updates the other residuals with the columns that moved. A step solves one row exactly.
The KKT gap is the worst row's: its largest residual that can rise less its smallest that can fall.
"""

import math
from dataclasses import dataclass

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime import vectors as v
from mercer._runtime.compiler import compiled, helper
from mercer._runtime.deferred import sp
from mercer._runtime.signatures import Doubles, Doubles2D, Ints, Out
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.active_set import SHRINK_BELOW
from mercer._solvers.dual.problem import Problem, Solution
from mercer._solvers.dual.solver import Callback
from mercer._solvers.joint.simplex import project, shrink_into
from mercer._solvers.limits import Limits
from mercer._solvers.stopping import Stopping, final_reason

# Correctness.
#: A gap that has not improved for this many rounds, and is within this many rounding errors, never will.
_STALL_ROUNDS, _NEAR_NOISE = 100, 1e3
#: The floor of a row's curvature, which avoids dividing by a diagonal of 0.
_LEAST_CURVATURE = 1e-100

# Speed.
#: The rows in a working set, whose float64 block then takes 2 MiB.
_SIZE = 512
#: Shares of the tolerance to aim for, with all the active rows and with some. The rest will undo some progress.
_WHOLE_GOAL, _PARTIAL_GOAL = 0.9, 0.5
#: With only some of the rows, it is enough to reach this share of the present gap.
_DEPTH = 0.2
#: A round ends after this many steps for each row, plus this many, so that Ctrl-C is prompt.
_ROUND_SWEEPS, _ROUND_STEPS = 100, 10_000
#: A sweep skips rows whose gap is below this share of the last sweep's worst, since they gain little.
_WORTH_A_STEP = 0.3


@dataclass
class JointProblem(Problem):
    """Targets and bounds have shape (n_rows, n_classes), over all the rows of the kernel matrix.

    There are no groups. The `constant` gives each class a penalised intercept.
    """

    constant: float = 0.0


def solve_joint(
    gram: Gram, problem: JointProblem, limits: Limits, start: Floats | None, callback: Callback | None
) -> Solution:
    """Solve with a float64 matrix. Each class gets a squared norm, and an intercept in `multipliers`."""
    coef = np.zeros(problem.target.shape) if start is None else shrink_into(start, problem.lower, problem.upper)
    everything = active = np.arange(len(coef))
    working_set, tolerance = everything[:0], limits.tol * problem.unit
    scale = np.sqrt(gram.scale**2 + problem.constant)
    steps, stop, exact, best, since_best = 0, None, True, math.inf, 0
    stopping = Stopping(limits, callback)

    def product(rows: Index, columns: Index, change: Floats) -> Floats:
        moved = np.flatnonzero(change.any(axis=1))
        return gram.matmul(rows, columns[moved], sp.csr_array(change[moved])) + problem.constant * change.sum(axis=0)

    def solution(reason: str) -> Solution:
        squares, multipliers = (coef * (problem.target - residual)).sum(axis=0), problem.constant * coef.sum(axis=0)
        objective = float(squares.sum() / 2 - np.vdot(coef, problem.target))
        norms = squares - multipliers * coef.sum(axis=0)
        return Solution(
            coef.copy(), multipliers, np.empty(0), gap / problem.unit, noise, objective, norms, steps, reason, "float64"
        )

    gram.set_active_rows(active)
    residual = problem.target - product(everything, everything, coef)
    while True:
        check_cancelled()
        _gaps(active, coef, residual, problem.lower, problem.upper, gaps := np.empty(len(active)))
        gap = max(float(gaps.max()), 0.0)
        if not np.isfinite(residual[active]).all():
            raise OverflowError
        noise = gram.rounding * float(scale.max() * np.linalg.norm(coef * scale[:, None], axis=0).max())
        if stop or gap <= max(tolerance, noise):
            if exact:
                return solution(final_reason(gap, noise, tolerance, stop) or "precision")
            active, exact = everything, True
            residual = problem.target - product(everything, everything, coef)
            continue
        best, since_best = (gap, 0) if gap < best else (best, since_best + 1)
        stalled = steps and since_best > _STALL_ROUNDS and gap < _NEAR_NOISE * noise
        stop = stopping.before_round(steps, gap / problem.unit, solution) or ("precision" if stalled else None)
        if stop:
            continue
        if limits.shrinking and len(active) > _SIZE and (keep := gaps > -gap / 2).mean() < SHRINK_BELOW:
            active, gaps = active[keep], gaps[keep]
        # Rows of the last working set that still violate are preferred, which damps zigzags.
        priority = gaps + gap / 2 * (np.isin(active, working_set[: _SIZE // 2]) & (gaps > 0))
        worst = active[np.argsort(-priority, kind="stable")[:_SIZE]]
        working_set, rows = worst[np.argsort(np.isin(worst, working_set), kind="stable")], np.sort(worst)
        block, local = np.empty((len(rows), len(rows))), coef[rows]
        gram.square(rows, block)
        block += problem.constant
        goal = _WHOLE_GOAL * tolerance if len(rows) == len(active) else max(_PARTIAL_GOAL * tolerance, _DEPTH * gap)
        budget = min(limits.max_steps - steps, _ROUND_SWEEPS * len(rows) + _ROUND_STEPS)
        bounds = problem.lower[rows], problem.upper[rows]
        steps += _improve(block, local, residual[rows].T.copy(), *bounds, gap, goal, budget)
        gram.set_active_rows(active)
        residual[active] -= product(active, rows, local - coef[rows])
        coef[rows], exact = local, False


@helper
def _row_gap(coef: Floats, residual: Floats, lower: Floats, upper: Floats) -> float:
    """Return a row's KKT gap. It is negative, by the distance to a violation, if only one coefficient is free."""
    top, bottom, next_top, next_bottom, up, down = -np.inf, np.inf, -np.inf, np.inf, -1, -2
    for c in range(len(coef)):
        if coef[c] < upper[c]:
            next_top = max(next_top, min(top, residual[c]))
            top, up = (residual[c], c) if residual[c] > top else (top, up)
        if coef[c] > lower[c]:
            next_bottom = min(next_bottom, max(bottom, residual[c]))
            bottom, down = (residual[c], c) if residual[c] < bottom else (bottom, down)
    return max(top - next_bottom, next_top - bottom) if up == down else top - bottom


@compiled
def _gaps(
    rows: Ints, coef: Doubles2D, residual: Doubles2D, lower: Doubles2D, upper: Doubles2D, gaps: Out[Doubles]
) -> None:
    for place, i in enumerate(rows):
        gaps[place] = _row_gap(coef[i], residual[i], lower[i], upper[i])


@compiled
def _improve(
    block: Doubles2D,
    coef: Out[Doubles2D],
    residuals: Out[Doubles2D],
    lower: Doubles2D,
    upper: Doubles2D,
    gap: float,
    goal: float,
    budget: int,
) -> int:
    """Sweep the working set, solving each row whose gap is near the last sweep's worst. `residuals` is by class."""
    size, n_classes = coef.shape
    residual, new, steps = np.empty(n_classes), np.empty(n_classes), 0
    while gap > goal and steps < budget:
        threshold, gap = max(_WORTH_A_STEP * gap, goal / 2), 0.0
        for i in range(size):
            for c in range(n_classes):
                residual[c] = residuals[c, i]
            own = _row_gap(coef[i], residual, lower[i], upper[i])
            gap = max(gap, own)
            if own > threshold and steps < budget:
                for c in range(n_classes):
                    residual[c] = coef[i, c] + residual[c] / max(block[i, i], _LEAST_CURVATURE)
                project(residual, lower[i], upper[i], new)
                for c in range(n_classes):
                    if new[c] != coef[i, c]:
                        v.subtract_multiple(residuals[c], block[i], new[c] - coef[i, c])
                        coef[i, c] = new[c]
                steps += 1
    return steps
