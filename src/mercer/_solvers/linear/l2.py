"""Solve the linear problem: coordinate descent while it is likely to be cheaper, then Newton steps.

The Newton phase is the semismooth augmented Lagrangian method (Li, Sun and Toh, 2018). Tying each
row's coefficients to an anchor by a proximal term smooths the kink of its loss, over a `width` of residuals.
Newton steps minimise the smoothed problem; then the anchors move to the new coefficients and the
width shrinks. Squared losses are smooth already. Its cost hardly grows with C or with the scale of
the features, which is where coordinate descent is slow.
"""

import math

import numpy as np

from mercer._points.design import Design
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats
from mercer._solvers.limits import Limits
from mercer._solvers.linear.coordinates import descend
from mercer._solvers.linear.hessian import CHOLESKY_RATE, DIRECT, Hessian
from mercer._solvers.linear.problem import (
    PROGRESS,
    LinearProblem,
    LinearSolution,
    measure,
    relative_gap,
    respond,
    target_gap,
)
from mercer._solvers.stopping import RoundCallback, Stopping

LinearCallback = RoundCallback[LinearSolution]

# Correctness.
#: Newton steps without progress before giving up: with the gap over `tol`, and when only polishing.
_STALL, _POLISH_STALL = 100, 10
#: Weights agree with X'b within this share of the largest. At the goal, this many more steps may be spent on that.
_AGREEMENT, _SETTLING_STEPS = 1e-9, 4
#: The floor of a row's squared length, which avoids dividing by 0.
_LEAST_CURVATURE = 1e-150

# Speed: how long coordinate descent gets, in passes over the rows.
#: With too many weights for Cholesky, Newton steps are slow, so it gets this many.
_WIDE_PASSES = 300
#: Otherwise it gets the least, plus the time of this many Newton steps, up to the most.
_LEAST_PASSES, _NEWTON_STEPS, _MOST_PASSES = 2, 2, 100
#: To price a Newton step: about one row in this many is free, and Python takes these nanoseconds.
_ROWS_PER_FREE, _NS_PER_STEP = 10, 1e5
#: Nanoseconds to visit a row, besides its values.
_NS_PER_VISIT = 30
#: Passes between measurements of the gap, and the least that is charged for them, since one costs this much.
_PASSES_PER_CHECK, _LEAST_CHARGE = 5, 0.5
#: Python's share of a measurement takes as long as this many visits.
_VISITS_PER_CHECK = 3000
#: Multiply-adds in one compiled call, so that Ctrl-C is prompt.
_WORK_PER_CALL = 5e7

# Speed: the width of the smoothing, as a share of the largest target.
#: It starts at this multiple of the relative gap, but no narrower than this, so that the first steps are easy.
_WIDTH_PER_GAP, _LEAST_FIRST_WIDTH = 10, 1e-4
#: It shrinks by this factor when the anchors move, down to where Newton's system becomes ill-conditioned.
_WIDTH_FACTOR, _LEAST_WIDTH = 0.3, 1e-7

# Speed: the line search.
#: It accepts a slope within these shares of the first, before and after the minimum, past which a kink may be steep.
_SLOPE_BEFORE, _SLOPE_AFTER = 0.1, 1e-3
#: It ends anyway after this many trials, or once its bracket is this share of the step.
_MOST_TRIALS, _LEAST_BRACKET = 60, 1e-9


def solve_l2(
    design: Design,
    problem: LinearProblem,
    limits: Limits,
    seed: int = 0,
    start: tuple[Floats, Floats] | None = None,
    callback: LinearCallback | None = None,
) -> LinearSolution:
    """Solve to a relative duality gap of `limits.tol`, from feasible coefficients and weights `start`.

    A step is a Newton step, or as many visits to rows as there are rows.
    """
    solver = _Solver(design, problem, limits, callback, start)
    reason = solver.by_coordinates(seed) or solver.by_newton()
    return solver.solution("converged" if solver.gap <= limits.tol else reason)


class _Solver:
    def __init__(
        self,
        design: Design,
        problem: LinearProblem,
        limits: Limits,
        callback: LinearCallback | None,
        start: tuple[Floats, Floats] | None,
    ) -> None:
        self.design, self.problem, self.limits, self.stopping = design, problem, limits, Stopping(limits, callback)
        self.rows, self.losses = problem.rows, problem.losses
        self.hessian = Hessian(design, self.rows, problem.free_intercept)
        self.aim = target_gap(limits)
        self.reach = float(np.abs(self.losses.target).max()) or 1.0
        self.coef = np.zeros(self.losses.target.shape) if start is None else start[0]
        self.weights = self.hessian.penalty * design.transposed_times(self.rows, self.coef)
        if start is not None and problem.free_intercept:
            self.weights[-1] = start[1][-1]
        self.scores = design.times(self.rows, self.weights)
        self.row_gaps = np.empty(len(self.rows))
        self.steps = 0.0

    def _assess(self, pull: Floats | None) -> None:
        """Measure the duality gap. `pull` is X'b, unless that is known to be the weights."""
        penalised = self.hessian.penalty * self.weights
        loss, self.loss_gap = measure(self.losses, self.scores, self.coef, self.row_gaps)
        self.objective = loss + float(np.vdot(penalised, penalised)) / 2
        gap = self.loss_gap
        if pull is not None:
            self.gradient = penalised - pull
            gap += float((self.hessian.penalty * self.gradient**2).sum()) / 2
        if self.problem.free_intercept:  # coefficients that do not yet sum to 0 overstate the dual's value
            intercepts = np.abs(self.weights[-1]) * self.design.bias
            gap += float((self.reach + intercepts) @ np.abs(self.coef.sum(axis=0)))
        if not math.isfinite(gap + self.objective):
            raise OverflowError
        self.gap = relative_gap(gap, self.objective)

    def _interruption(self) -> str | None:
        check_cancelled()
        return self.stopping.before_round(math.ceil(self.steps), self.gap, self.solution)

    def _passes_worth_trying(self) -> float:
        """Return the passes that cost a fair share of a typical Newton solve."""
        unknowns, n_rows = self.weights.size, len(self.rows)
        if unknowns > DIRECT:
            return min(_WIDE_PASSES, self.limits.max_steps / 2)
        newton = unknowns**3 / CHOLESKY_RATE + n_rows / _ROWS_PER_FREE * self.design.outer_nanoseconds + _NS_PER_STEP
        one_pass = n_rows * (self.design.row_size * self.coef.shape[1] + _NS_PER_VISIT)
        return min(_LEAST_PASSES + _NEWTON_STEPS * newton / one_pass, _MOST_PASSES, self.limits.max_steps / 2)

    def by_coordinates(self, seed: int) -> str | None:
        """Return why it stopped, or None to hand over to Newton steps."""
        if not self.design.is_at_hand:
            self._assess(None)
            return None
        curvature = np.maximum(self.design.squared_norms[self.rows], _LEAST_CURVATURE)
        passes, n_rows = self._passes_worth_trying(), len(self.rows)
        random = np.random.default_rng(seed)
        while True:
            self._assess(None)
            if self.gap <= (self.aim if self.steps else self.limits.tol * self.coef.any()):
                return None if self.limits.polish and self.steps else "converged"
            if reason := self._interruption():
                return reason
            active = np.flatnonzero(self.row_gaps > 0)
            if self.steps >= passes or not len(active):
                return None
            per_call = _WORK_PER_CALL / self.design.row_size / self.coef.shape[1]
            budget = min((passes - self.steps) * n_rows, max(_PASSES_PER_CHECK * n_rows, _VISITS_PER_CHECK), per_call)
            state = (
                active,
                self.coef,
                self.weights,
                int(budget) + 1,
                int(random.integers(2**62)),
                np.zeros(n_rows, bool),
                np.zeros((3, self.coef.shape[1])),
            )
            visits = descend(self.design.arrays, self.rows, self.losses, curvature, self.problem.free_intercept, *state)
            self.steps += max(visits / n_rows, _LEAST_CHARGE)
            self.scores = self.design.times(self.rows, self.weights)

    def by_newton(self) -> str:
        """Return why it stopped."""
        losses, smooth = self.losses, bool(self.losses.softness.all())
        width = 0.0 if smooth else self.reach * min(max(_WIDTH_PER_GAP * self.gap, _LEAST_FIRST_WIDTH), 1)
        anchor, stiffness = self.coef.copy(), width / self.problem.cost
        best, since_best, settling, moved_on = np.full(2, np.inf), 0, 0, True
        self.steps = math.ceil(self.steps)
        while True:
            if moved_on:
                respond(losses, self.scores, self.scores, 0.0, anchor, stiffness, self.coef)
            self._assess(self.design.transposed_times(self.rows, self.coef))
            # Past the target gap, a few more steps bring the weights into agreement with the coefficients.
            settling += self.gap <= self.aim
            agreed = np.abs(self.gradient).max() <= _AGREEMENT * np.abs(self.weights).max()
            if self.gap <= self.aim and (agreed or settling > _SETTLING_STEPS):
                return "converged"
            # Under a narrow smoothing the gradient hides the gap's fall until the last steps, but the losses show it.
            progress = np.array([min(self.gap, 1.0) * self.objective, max(self.loss_gap, self.aim * self.objective)])
            is_better = progress < PROGRESS * best
            best, since_best = np.where(is_better, progress, best), 0 if is_better.any() else since_best + 1
            if since_best > (_POLISH_STALL if self.gap <= self.limits.tol else _STALL):
                return "precision"
            if reason := self._interruption():
                return reason
            free = (losses.lower < self.coef) & (self.coef < losses.upper)
            if losses.epsilon:
                free &= self.coef != 0
            direction = -self.hessian.solve(free, stiffness + losses.softness, self.gradient)
            decrement = -float(np.vdot(direction, self.gradient))
            self._search(direction, decrement, anchor, stiffness)
            self.steps += 1
            moved_on = self.loss_gap > max(decrement, 0.5 * self.aim * self.objective) and not smooth
            if moved_on:
                width = max(width * _WIDTH_FACTOR, _LEAST_WIDTH * self.reach)
                anchor, stiffness = self.coef.copy(), width / self.problem.cost

    def _search(self, direction: Floats, decrement: float, anchor: Floats, stiffness: Floats) -> None:
        """Move to near the minimum along a direction, by false position on the slope."""
        if not decrement > 0:
            return
        change, penalised = self.design.times(self.rows, direction), self.hessian.penalty * direction
        constant, rate = float(np.vdot(penalised, self.weights)), float(np.vdot(penalised, direction))
        (low, low_slope), (high, high_slope) = (0.0, -decrement), (math.inf, 0.0)
        trial = 1.0
        for attempt in range(_MOST_TRIALS):
            length = trial
            pull = respond(self.losses, self.scores, change, length, anchor, stiffness, self.coef)
            slope = constant + length * rate - pull
            if -_SLOPE_BEFORE * decrement <= slope <= _SLOPE_AFTER * decrement or (slope < 0 and length >= 1):
                break
            if slope < 0:
                low, low_slope, high_slope = length, slope, high_slope / 2
            else:
                high, high_slope, low_slope = length, slope, low_slope / (2 if attempt else 1)
            trial = low + (high - low) * low_slope / (low_slope - high_slope)
            if high - low <= _LEAST_BRACKET * high:
                break
        self.weights += length * direction
        self.scores += length * change

    def solution(self, reason: str) -> LinearSolution:
        steps = min(math.ceil(self.steps), self.limits.max_steps)
        return LinearSolution(self.weights.copy(), self.coef.copy(), self.gap, self.objective, steps, reason)
