"""The squared hinge with an L1 penalty: minimise |w|_1 + sum_i cost_i max(0, margin_i - y_i w'x_i)^2.

Coordinate descent over the features finds which weights are non-zero (Yuan, Chang, Hsieh and Lin,
2010), and Newton steps on those finish the job. The dual point that bounds the gap is the loss's
gradient, scaled to be feasible.
"""

import math

import numpy as np

from mercer._points.validation import to_dense
from mercer._runtime.compiler import compiled
from mercer._runtime.deferred import optimize, sp
from mercer._runtime.signatures import Doubles, Ints, Out, UInt32s
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Matrix
from mercer._solvers.dual.newton import newton
from mercer._solvers.dual.problem import State
from mercer._solvers.limits import TINY, Limits
from mercer._solvers.linear.hessian import CHOLESKY_RATE, DIRECT
from mercer._solvers.linear.l2 import LinearCallback
from mercer._solvers.linear.problem import PROGRESS, LinearProblem, LinearSolution, relative_gap, target_gap
from mercer._solvers.stopping import Stopping

# Correctness.
#: A relative change of the objective this small is only rounding.
_ROUNDING = 1e-15
#: Rounds in which neither the objective nor the gap falls, before giving up.
_STALL = 20
#: A ridge, as a share of the diagonal, that keeps rounding from moving the weights of collinear features.
_RIDGE = 1e-8
#: Added to the diagonal, so that a feature in no row with slack does not make it singular.
_LEAST_DIAGONAL = 1e-100

# Speed.
#: Features that may join the working set beyond twice the non-zero weights, so that it grows quickly from none.
_NEW_FEATURES = 100
#: A round costs about this many passes over all features, to outweigh measuring the gap.
_FULL_PASSES = 3
#: The range of its passes over the working set, which goes stale after many.
_LEAST_PASSES, _MOST_PASSES = 3, 20
#: Nanoseconds for a stored value in a pass, for Python in a round, and for a product in the Hessian.
_NS_PER_ENTRY, _NS_PER_ROUND, _NS_PER_PRODUCT = 5.0, 1e6, 0.05
#: The rows that are made dense at a time, which bounds memory.
_CHUNK_ROWS = 1024
#: The most Newton steps in a round. Each that a row blocks is followed by another.
_NEWTON_STEPS = 10
#: A coordinate's curvature is at least this share of its bound, and grows by this factor after a failed step.
_LEAST_CURVATURE, _CURVATURE_GROWTH = 1e-9, 4


def solve_l1(
    columns: Matrix, problem: LinearProblem, limits: Limits, start: Floats | None, callback: LinearCallback | None
) -> LinearSolution:
    """Solve on the problem's rows, given as CSC. A step is a round of passes over a working set of features."""
    sign, cost = np.where(problem.losses.upper[:, 0] > 0, 1.0, -1.0), problem.cost
    margin = sign * problem.losses.target[:, 0]
    signed = sp.csc_array((columns.data * sign[columns.indices], columns.indices, columns.indptr), columns.shape)
    arrays = signed.indptr.astype(np.intp), signed.indices.astype(np.uint32), signed.data
    penalty = np.ones(signed.shape[1])
    penalty[-1] = 0.0 if problem.free_intercept else 1.0
    weights = np.zeros(len(penalty)) if start is None else start[:, 0].copy()
    aim, stopping = target_gap(limits), Stopping(limits, callback)
    steps, stalls, last, best, credit = 0, 0, math.inf, math.inf, 0.0

    def solution(reason: str) -> LinearSolution:
        reason = "converged" if gap <= limits.tol and reason != "callback" else reason
        return LinearSolution(weights[:, None].copy(), (sign * dual)[:, None], gap, objective, steps, reason)

    while True:
        check_cancelled()
        used = np.flatnonzero(weights)
        slack = margin - signed[:, used] @ weights[used]
        dual = 2 * cost * np.maximum(slack, 0)
        objective = float(penalty @ np.abs(weights) + dual @ slack / 2)
        if problem.free_intercept:  # a feasible dual point is balanced between the classes
            sides = np.bincount(sign > 0, dual, 2)
            dual = dual * (sides.min() / np.maximum(sides, TINY))[(sign > 0).astype(np.intp)]
        pull = signed.T @ dual
        feasible = dual / max(np.abs(pull * penalty).max(), 1.0)
        if not math.isfinite(objective):
            raise OverflowError
        gap = relative_gap(objective - float(feasible @ (margin - feasible / (4 * cost))), objective)
        stalls = 0 if objective < last * (1 - _ROUNDING) or gap < PROGRESS * best else stalls + 1
        last, best = objective, min(best, gap)
        if gap <= (aim if steps else limits.tol * (start is not None)) or stalls > _STALL:
            return solution("precision")
        if reason := stopping.before_round(steps, gap, solution):
            return solution(reason)

        # The working set: the non-zero weights, and at most as many again of the worst violators.
        excess = np.where((weights != 0) | (penalty == 0), np.inf, np.abs(pull) - 1)
        count = min(int((excess > 0).sum()), 2 * int(np.count_nonzero(weights)) + _NEW_FEATURES)
        working_set = np.sort(np.argpartition(-excess, max(count - 1, 0))[:count])
        entries = int(np.diff(signed.indptr)[working_set].sum())
        passes = int(np.clip(_FULL_PASSES * signed.nnz / (entries + 1), _LEAST_PASSES, _MOST_PASSES))
        for _ in range(passes):
            check_cancelled()
            _descend(*arrays, working_set, cost, penalty, weights, slack)
        steps += 1
        # Newton steps get as much time as coordinate descent has had.
        credit += _NS_PER_ENTRY * passes * entries + _NS_PER_ROUND
        for _ in range(_NEWTON_STEPS):
            support, is_short = np.flatnonzero((weights != 0) | (penalty == 0)), slack > 0
            price = len(support) ** 2 * (_NS_PER_PRODUCT * np.count_nonzero(is_short) + len(support) / CHOLESKY_RATE)
            if not (0 < len(support) <= DIRECT and price <= credit):
                break
            credit, own, before = credit - price, signed[:, support], weights[support]
            weights[support] = _newton(own, cost, penalty[support], before, slack)
            slack -= own @ (weights[support] - before)
            if np.array_equal(is_short, slack > 0):
                break


def _newton(signed: Matrix, cost: Floats, penalty: Floats, weights: Floats, slack: Floats) -> Floats:
    """Step towards the least of the loss's quadratic model, with no weight changing sign."""
    curvature, hessian = 2 * cost * (slack > 0), np.zeros((len(weights), len(weights)))
    short = np.flatnonzero(curvature)
    rows = signed.toarray() if len(slack) <= _CHUNK_ROWS else sp.csr_array(signed)
    for start in range(0, len(short), _CHUNK_ROWS):
        check_cancelled()
        some = short[start : start + _CHUNK_ROWS]
        block = to_dense(rows[some]) * np.sqrt(curvature[some, None])
        hessian += block.T @ block
    gradient = penalty * np.sign(weights) - (curvature * slack) @ rows
    lower, upper = (np.where((penalty > 0) & (side * weights < 0), 0.0, side * np.inf) for side in (-1, 1))
    state = State(weights.copy(), -gradient, lower, upper, np.zeros(len(weights), np.int8), 0)
    np.fill_diagonal(hessian, hessian.diagonal() * (1 + _RIDGE) + _LEAST_DIAGONAL)
    newton(hessian, np.arange(len(weights)), state, _ROUNDING)
    direction = state.coef - weights
    fall, rise = rows @ direction, (penalty * np.sign(weights)) @ direction

    def slope(length: float) -> float:
        return float(rise - 2 * (cost * fall) @ np.maximum(slack - length * fall, 0))

    # The exact minimum lies just past the kinks that block the step, so that the next step allows for their rows.
    if not slope(0.0) < 0:
        return weights
    return state.coef if slope(1.0) <= 0 else weights + optimize.brentq(slope, 0, 1, xtol=TINY, disp=False) * direction


@compiled
def _descend(
    indptr: Ints,
    indices: UInt32s,
    values: Doubles,
    features: Ints,
    cost: Doubles,
    penalty: Doubles,
    weights: Out[Doubles],
    slack: Out[Doubles],
) -> None:
    """Give each feature one Newton step, shortened until it lowers the objective."""
    for j in features:
        entries = range(np.uint64(indptr[j]), np.uint64(indptr[j + 1]))
        slope, curvature, most = 0.0, 0.0, 0.0
        for at in entries:
            i = indices[at]
            factor = 2 * cost[i] * values[at]
            slope -= factor * max(slack[i], 0.0)
            curvature += factor * values[at] * (slack[i] > 0)
            most += factor * values[at]
        if not most:
            weights[j] = 0.0
            continue
        curvature = max(curvature, _LEAST_CURVATURE * most)
        while True:  # with the most curvature that the loss can have, the step always descends
            wanted, reach = weights[j] - slope / curvature, penalty[j] / curvature
            new = max(wanted - reach, 0.0) + min(wanted + reach, 0.0)
            step, rise = new - weights[j], penalty[j] * (abs(new) - abs(weights[j]))
            if step == 0 or curvature >= most:
                break
            for at in entries:
                i = indices[at]
                before, after = max(slack[i], 0.0), max(slack[i] - step * values[at], 0.0)
                rise += cost[i] * (after - before) * (after + before)
            if rise < 0:
                break
            curvature = min(_CURVATURE_GROWTH * curvature, most)
        if step != 0:
            weights[j] = new
            for at in entries:
                slack[indices[at]] -= step * values[at]
