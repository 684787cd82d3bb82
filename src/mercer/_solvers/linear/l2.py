"""Solve the linear problem: coordinate descent while it is the cheaper bet, then Newton steps.

The Newton phase is the semismooth augmented Lagrangian method (Li, Sun and Toh, 2018). Tying each
row's coefficients to an anchor rounds off the kink of its loss, over a `width` of residuals.
Newton steps minimise the rounded problem; then the anchors move to the new coefficients and the
width shrinks. Squared losses are smooth already. Its cost hardly grows with C or with the scale of
the features, which is where coordinate descent crawls.
"""

import math

import numpy as np

from mercer._points.design import Design
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats
from mercer._solvers.limits import Limits
from mercer._solvers.linear.coordinates import descend
from mercer._solvers.linear.hessian import DIRECT, Hessian
from mercer._solvers.linear.problem import LinearProblem, LinearSolution, measure, relative_gap, respond, target_gap
from mercer._solvers.stopping import RoundCallback, Stopping

LinearCallback = RoundCallback[LinearSolution]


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
        if self.problem.free_intercept:  # coefficients that do not yet sum to 0 flatter the dual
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
            return min(300, self.limits.max_steps / 2)
        newton = unknowns**3 / 60 + n_rows / 10 * self.design.outer_nanoseconds + 1e5
        one_pass = n_rows * (self.design.row_size * self.coef.shape[1] + 30)
        return min(2 + 2 * newton / one_pass, 100, self.limits.max_steps / 2)

    def by_coordinates(self, seed: int) -> str | None:
        """Return why it stopped, or None to hand over to Newton steps."""
        if not self.design.is_at_hand:
            self._assess(None)
            return None
        curvature = np.maximum(self.design.squared_norms[self.rows], 1e-150)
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
            budget = min((passes - self.steps) * n_rows, 5 * n_rows, 5e7 / self.design.row_size / self.coef.shape[1])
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
            self.steps += max(visits / n_rows, 0.5)
            self.scores = self.design.times(self.rows, self.weights)

    def by_newton(self) -> str:
        """Return why it stopped."""
        losses, smooth = self.losses, bool(self.losses.softness.all())
        width = 0.0 if smooth else self.reach * min(max(10 * self.gap, 1e-4), 1)
        anchor, stiffness = self.coef.copy(), width / self.problem.cost
        best, since_best, settling, moved_on = math.inf, 0, 0, True
        self.steps = math.ceil(self.steps)
        while True:
            if moved_on:
                respond(losses, self.scores, self.scores, 0.0, anchor, stiffness, self.coef)
            self._assess(self.design.transposed_times(self.rows, self.coef))
            # Past the aim, a few more steps bring the weights into agreement with the coefficients.
            settling += self.gap <= self.aim
            agreed = np.abs(self.gradient).max() <= 1e-9 * np.abs(self.weights).max()
            if self.gap <= self.aim and (agreed or settling > 4):
                return "converged"
            progress = min(self.gap, 1.0) * self.objective
            best, since_best = (progress, 0) if progress < 0.99 * best else (best, since_best + 1)
            if since_best > (10 if self.gap <= self.limits.tol else 100):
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
                width = max(width * 0.3, 1e-7 * self.reach)
                anchor, stiffness = self.coef.copy(), width / self.problem.cost

    def _search(self, direction: Floats, decrement: float, anchor: Floats, stiffness: Floats) -> None:
        """Move to near the minimum along a direction, by false position on the slope."""
        if not decrement > 0:
            return
        change, penalised = self.design.times(self.rows, direction), self.hessian.penalty * direction
        constant, rate = float(np.vdot(penalised, self.weights)), float(np.vdot(penalised, direction))
        (low, low_slope), (high, high_slope) = (0.0, -decrement), (math.inf, 0.0)
        trial = 1.0
        for attempt in range(60):
            length = trial
            pull = respond(self.losses, self.scores, change, length, anchor, stiffness, self.coef)
            slope = constant + length * rate - pull
            if -0.1 * decrement <= slope <= 1e-3 * decrement or (slope < 0 and length >= 1):
                break
            if slope < 0:
                low, low_slope, high_slope = length, slope, high_slope / 2
            else:
                high, high_slope, low_slope = length, slope, low_slope / (2 if attempt else 1)
            trial = low + (high - low) * low_slope / (low_slope - high_slope)
            if high - low <= 1e-9 * high:
                break
        self.weights += length * direction
        self.scores += length * change

    def solution(self, reason: str) -> LinearSolution:
        steps = min(math.ceil(self.steps), self.limits.max_steps)
        return LinearSolution(self.weights.copy(), self.coef.copy(), self.gap, self.objective, steps, reason)
