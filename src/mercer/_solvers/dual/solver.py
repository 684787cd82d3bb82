"""Block SMO for the dual in `problem`.

A round chooses a block of the worst violators, computes its square of kernel values, improves it
by SMO (with Newton steps if that crawls), and updates the other residuals with only the columns
that moved. Settled variables are dropped along the way and restored at the end. Rounds may run in
float32, but the gap that ends the solve is always measured in float64.
"""

import math

import numpy as np

from mercer._gram.base import Gram
from mercer._gram.plan import WHOLE
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.active_set import ActiveSet
from mercer._solvers.dual.newton import free_places, newton
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, feasible_point
from mercer._solvers.dual.selection import DEPTH
from mercer._solvers.dual.smo import empty_block, smo
from mercer._solvers.dual.working_set import WorkingSetSelector
from mercer._solvers.limits import Limits
from mercer._solvers.stopping import RoundCallback, Stopping, final_reason

Callback = RoundCallback[Solution]

#: A margin is lost in rounding once the noise is this share of it.
_LOST_MARGIN = 1e-3


def solve(
    gram: Gram,
    problem: Problem,
    limits: Limits,
    start: Floats | None = None,
    callback: Callback | None = None,
    *,
    steps: int = 0,
) -> Solution:
    """Solve the dual, from near `start` if that is given.

    `steps` were taken to reach `start`. They count in the solution, but not towards `limits.max_steps`.

    Raises `OverflowError` if kernel values are not finite, and `NoMarginError` if a hard margin or
    one that alone sets the unit is 0.
    """
    return _Solver(ActiveSet(gram, problem, feasible_point(problem, start)), limits, callback, steps).run()


class _Solver:
    def __init__(self, active: ActiveSet, limits: Limits, callback: Callback | None, earlier_steps: int) -> None:
        self.active, self.limits, self.stopping = active, limits, Stopping(limits, callback)
        self.problem, self.state = active.problem, active.state
        self.selector = WorkingSetSelector(active)
        self.earlier_steps = earlier_steps
        self.steps = 0  # this solver's own, so 0 until its first round
        self.failed_checks = 0
        self.patience = 0  # the SMO steps to allow before a Newton step, if the last block needed one
        self.gap = self.noise = self.working_noise = 0.0
        self.unit = self.problem.unit
        self.gained = 0.0  # the fall in the objective
        self.milestone = (0, math.inf, 0.0)  # a round, and the gap and the gain by then

    @property
    def rough(self) -> bool:
        return self.active.gram.dtype == np.float32

    @property
    def tolerance(self) -> float:
        return self.limits.tol * self.unit

    def run(self) -> Solution:
        stop, polish = None, self.limits.polish
        while True:
            self._measure()
            # In float32, leave room for rounding, and at first do not chase what it hides.
            goal = max(0.85 * self.tolerance, self.working_noise / 30 * (not self.failed_checks))
            goal = max(goal if self.rough else self.tolerance, self.noise)
            if self.gap > (goal if self.steps else max(self.tolerance, self.noise)) and not stop:
                stop = self.stopping.by_limits(self.steps) or (self._review_progress() if self.steps else None)
                if not stop:
                    self._round(goal)
                    stop = self._report()
                continue
            if self.active.restore():
                continue
            if polish and self.steps and not stop and self.gap > 1e3 * self.noise:
                polish = False
                self._polish()
                continue
            if (stop is None or self.gap <= self.tolerance) and self.active.verify(self.tolerance):
                self._measure()
            if reason := final_reason(self.gap, self.noise, self.tolerance, stop):
                return self._solution(reason)
            self.failed_checks += 1
            if self.gap <= self.noise or self.failed_checks > 10:
                return self._solution("precision")
            if self.rough and self.failed_checks > 3:
                self.active.use_float64()

    def _measure(self) -> None:
        self.gap = self.active.gap()
        self.noise, self.working_noise = self.active.noise()
        if self.problem.margin is not None:
            extremes = self.active.extremes
            multipliers = np.where(np.isfinite(extremes), extremes, extremes[:, ::-1]).mean(axis=1)
            most = max(float(multipliers @ self.problem.margin), 0.0) + self.gap
            self.unit = max(self.problem.unit, min(most, 1.0))
            # Resolving a margin this thin is like solving with C = 1e7, which takes a large problem very long.
            slow = self.selector.rounds > 100 and self.gap > 0.3 * most
            if not self.rough and not self.problem.unit and most * (1e-6 if slow else _LOST_MARGIN) <= self.noise:
                if not self.active.restore():
                    raise NoMarginError
                self._measure()
        if self.rough and self.working_noise > 30 * max(self.unit, self.gap):
            self.active.use_float64()
            self._measure()
        elif self.noise > _LOST_MARGIN * self.unit and np.isinf(self.problem.upper.max() - self.problem.lower.min()):
            raise NoMarginError

    def _block(self, working_set: Index) -> Floats:
        block = empty_block(len(working_set), self.active.gram.dtype)
        self.active.gram.square(self.problem.rows[working_set], block)
        return block

    def _round(self, goal: float) -> None:
        check_cancelled()
        # From a warm start most variables are settled already, and are not worth their square.
        many = len(self.active.members) > (200 if self.active.is_warm and not self.steps else WHOLE)
        if many and self.limits.shrinking and not self.selector.takes_all_free:
            self.active.shrink()
        working_set, steps = self.selector.choose(self.gap), self.steps
        coef, residual = self.state.coef[working_set], self.state.residual[working_set]
        whole = len(working_set) == len(self.active.members)
        if whole or self.selector.takes_all_free:
            goal = 0.99 * goal if whole else max(0.95 * goal, DEPTH * self.gap)
        else:
            goal = max(0.5 * goal, (0.07 if self.selector.use_neighborhood else 0.15) * self.gap)
        stuck = not self._improve(working_set, goal)
        change = self.state.coef[working_set] - coef
        gain = float(change @ (residual + self.state.residual[working_set])) / 2
        self.gained += gain
        if not (whole or self.selector.takes_all_free):
            self.selector.score(gain, int(np.count_nonzero(change)), self.steps - steps)
        self.active.record(working_set, change, residual)
        if stuck and self.rough:
            self.active.use_float64()

    def _improve(self, working_set: Index, goal: float) -> bool:
        """Alternate SMO and Newton steps, with about equal time for each. Return whether that was enough."""
        block, size, gap = self._block(working_set), len(working_set), self.gap
        scale = (
            self.active.largest_scale if size == len(self.active.everything) else self.active.scale[working_set].max()
        )
        least_curvature = float(np.finfo(block.dtype).eps) * float(scale) ** 2 or 1e-30
        budget = self.patience or 4 * size + 200 + len(free_places(working_set, self.state)) ** 3 // (40 * size)
        last = self.steps + 30 * size + 2000
        self.patience = 0
        for _ in range(40):
            budget = min(budget, self.limits.max_steps - self.steps, 100_000_000 // size)
            steps, gap = smo(block, working_set, self.state, gap, goal, budget, least_curvature)
            self.steps += steps
            if not gap > goal or self.limits.reached(self.steps):
                return True
            check_cancelled()
            newton(block, working_set, self.state, self.active.gram.rounding)
            budget = self.patience = 100 + len(free_places(working_set, self.state)) ** 3 // (8 * size)
            if self.steps > last:
                break
        return False

    def _report(self) -> str | None:
        if not self.stopping.callback:
            return None
        self._measure()
        return self.stopping.by_callback(self.gap / self.unit, self._solution)

    def _polish(self) -> None:
        if self.rough:
            self.active.use_float64()
        working_set = free_places(self.active.everything, self.state)
        if 0 < len(working_set) <= WHOLE:
            coef, residual = self.state.coef[working_set], self.state.residual[working_set]
            newton(self._block(working_set), working_set, self.state, self.active.gram.rounding)
            self.active.record(working_set, self.state.coef[working_set] - coef, residual)

    def _review_progress(self) -> str | None:
        """Answer a gap that will not halve with larger blocks, then float64, then by giving up."""
        since, gap, gained = self.milestone
        if self.gap < gap / 2:
            self.milestone = self.selector.rounds, self.gap, self.gained
        if (
            self.gap < gap / 2
            or self.selector.rounds - since < 10 + 20 * len(self.active.members) // self.selector.size
        ):
            return None
        self.milestone = self.selector.rounds, self.gap, self.gained
        largest = int(np.clip(math.sqrt(self.limits.spare_bytes / 32), 1024, 4096))
        if self.selector.size < min(largest, len(self.active.members)):
            self.selector.size = min(2 * self.selector.size, largest)
        elif self.rough:
            self.active.use_float64()
        elif self.gained - gained <= 1e-15 * abs(self.gained):
            return "precision"
        return None

    def _solution(self, reason: str) -> Solution:
        if reason == "precision" and not self.problem.unit and self.gap > 0.3 * self.unit:
            raise NoMarginError
        multipliers, squared_norm, objective = self.active.summary()
        return Solution(
            coef=self.state.coef.copy(),
            multipliers=multipliers,
            extremes=self.active.extremes.copy(),
            gap=self.gap / self.unit,
            noise=self.noise,
            objective=objective,
            squared_norm=squared_norm,
            steps=self.earlier_steps + self.steps,
            reason=reason,
            precision="float32" if self.rough else "float64",
        )
