"""Working-set decomposition for the dual in `problem`.

Each round selects a working set, computes its block of the kernel matrix, improves it by SMO (with
Newton steps if SMO is slow), and updates the other residuals with only the columns that moved.
Shrinking drops variables that are settled at a bound, and restores them at the end. Rounds may run
in float32 or int16, but the KKT gap that ends the solve is always measured in float64.

Decomposition and shrinking follow Joachims (1999), "Making large-scale SVM learning practical".
"""

import math

import numpy as np

from mercer._gram.base import Gram
from mercer._gram.plan import WHOLE
from mercer._runtime.threads import check_cancelled
from mercer._runtime.types import Floats, Index
from mercer._solvers.dual.active_set import ActiveSet
from mercer._solvers.dual.newton import free_places, newton
from mercer._solvers.dual.problem import NoMarginError, Problem, Solution, Start, feasible_point
from mercer._solvers.dual.selection import POLISHED, WHOLE_GOAL, widest_margin
from mercer._solvers.dual.smo import empty_block, fits_float32, is_lost, smo
from mercer._solvers.dual.verification import Verifier
from mercer._solvers.dual.working_set import WorkingSetSelector
from mercer._solvers.limits import NO_STEP_LIMIT, Limits
from mercer._solvers.stopping import RoundCallback, Stopping, final_reason

Callback = RoundCallback[Solution]

# Correctness: when to give up, with "precision" or `NoMarginError`.
#: A margin is lost in rounding once the rounding error is this share of it.
_LOST_MARGIN = 1e-3
#: The same share for a slow solve. So thin a margin is like C = 1e7, which takes a large problem very long.
_SLOW_MARGIN = 1e-6
#: A solve is slow if its margin is still unresolved after this many rounds.
_SLOW_ROUNDS = 100
#: A margin is unresolved, and might be 0, while the KKT gap is over this share of it.
_UNRESOLVED = 0.3
#: Failed float64 checks of the gap after which more rounds will not help.
_MOST_CHECKS = 10
#: A fall in the objective below this share of the fall so far is only rounding.
_LEAST_GAIN = 1e-15
#: The floor of a step's curvature if the block is all zeros, which avoids dividing by 0.
_LEAST_CURVATURE = 1e-30

# Speed: when to leave float32.
#: The estimate of float32's rounding error is cautious: gaps this many times smaller can still be reached.
_NOISE_MARGIN = 30
#: The same for int16, whose estimate is about the gap that its errors leave.
_INT16_MARGIN = 1
#: Failed float64 checks of the gap after which the rounds go to the next higher precision.
_FLOAT32_CHECKS = 3

# Speed: how far to solve a working set.
#: Shares of the final goal, for a set with all the free variables and for any other. The rest will undo some.
_ALL_FREE_GOAL, _PARTIAL_GOAL = 0.95, 0.5
#: Shares of the present gap. The variables outside a neighbourhood disturb it less, so it is solved further.
_VIOLATOR_DEPTH, _NEIGHBORHOOD_DEPTH = 0.15, 0.07
#: The same share for a round between the two Newton steps of a polish.
_POLISH_DEPTH = 1e-4
#: A warm start with more variables than this shrinks at once, since most are settled and not worth their block.
_WARM_WHOLE = 200

# Speed: how to share time between SMO and Newton steps. A sweep is one SMO step for each variable.
#: SMO usually finishes within these sweeps plus steps, so the first Newton step waits for them.
_FIRST_SWEEPS, _FIRST_STEPS = 4, 200
#: The least SMO steps between Newton steps, which cover the fixed cost of one.
_LATER_STEPS = 100
#: A Newton step is priced at n_free^3 / (divisor * size) SMO steps: low at first, to try one early.
_FIRST_DIVISOR, _LATER_DIVISOR = 40, 8
#: A round ends after these sweeps plus steps, or Newton steps, since another working set may do better.
_ROUND_SWEEPS, _ROUND_STEPS, _MOST_NEWTON_STEPS = 30, 2000, 40
#: Steps times variables in one compiled call, so that Ctrl-C is prompt.
_WORK_PER_CALL = 100_000_000

# Speed: what to do about a gap that will not halve.
#: It has stalled after these rounds, plus enough for these passes over the active variables.
_STALL_ROUNDS, _STALL_PASSES = 10, 20
#: Working sets then grow, up to a number of variables in this range that the spare memory decides.
_GROWN_SIZES = 1024, 4096
#: The bytes for each entry of a block, with the copies that a Newton step makes.
_BYTES_PER_ENTRY = 32


def solve(
    gram: Gram,
    problem: Problem,
    limits: Limits,
    start: Floats | None = None,
    callback: Callback | None = None,
    *,
    steps: int = 0,
    products: Floats | None = None,
) -> Solution:
    """Solve the dual, from near `start` if that is given.

    `steps` were taken to reach `start`. They count in the solution, but not towards `limits.max_steps`.
    `products` is its Kb, if that is known to float64's precision.

    Raises `OverflowError` if kernel values are not finite, and `NoMarginError` if a hard margin or
    one that alone sets the unit is 0.
    """
    active = ActiveSet(gram, problem, feasible_point(problem, start), None if start is None else Start(start, products))
    return _Solver(active, limits, callback, steps).run()


class _Solver:
    def __init__(self, active: ActiveSet, limits: Limits, callback: Callback | None, earlier_steps: int) -> None:
        self.active, self.limits, self.stopping = active, limits, Stopping(limits, callback)
        self.problem, self.state = active.problem, active.state
        self.selector = WorkingSetSelector(active)
        self.verifier = Verifier(active)
        self.earlier_steps = earlier_steps
        self.steps = 0  # this solver's own, so 0 until its first round
        self.failed_checks = 0
        #: Whether SMO gets float32 copies of stored float64 values. `record` then reads the values themselves.
        self.rounds_blocks = bool(active.gram.stored()) and not self.is_float32 and fits_float32(active.largest_scale)
        self.patience = 0  # the SMO steps to allow before a Newton step, if the last working set needed one
        self.gap = self.noise = self.working_noise = 0.0
        self.unit = self.problem.unit
        self.gained = 0.0  # the fall in the objective
        self.milestone = (0, math.inf, 0.0)  # a round, and the gap and the gain by then

    @property
    def is_float32(self) -> bool:
        return self.active.gram.dtype == np.float32

    @property
    def tolerance(self) -> float:
        return self.limits.tol * self.unit

    def run(self) -> Solution:
        stop, polish, is_settled = None, self.limits.polish, False
        while True:
            self._measure()
            # In float32, leave room for rounding, and at first do not chase what it hides.
            margin = _INT16_MARGIN if self.active.gram.is_int16 else _NOISE_MARGIN
            hidden = 0.0 if self.failed_checks else self.working_noise / margin
            goal = max(self.verifier.goal * self.tolerance, hidden)
            goal = max(goal if self.is_float32 else self.tolerance, self.noise)
            if not self.steps and self.gap <= max(goal, self.tolerance):  # a start is held to the tolerance itself
                goal = max(self.tolerance, self.noise)
            if self.gap > goal and not stop:
                stop = self.stopping.by_limits(self.steps) or (
                    self._review_progress() if self.selector.rounds else None
                )
                if not stop:
                    self._round(goal)
                    stop = self._report()
                continue
            if self.active.gram.is_int16 and not (stop or self.failed_checks) and self.active.is_shrunk:
                self.verifier.check(self.tolerance)  # the corrections would otherwise need a second restoring
                self.failed_checks += 1
                continue
            if self.active.restore():
                continue
            if polish and self.steps + self.earlier_steps and not stop and self.gap > POLISHED * self.noise:
                polish = False
                self._polish()
                continue
            if not is_settled and self.gap <= self.tolerance and (is_settled := self.active.settle(self.tolerance)):
                continue
            if (stop is None or self.gap <= self.tolerance) and self.verifier.check(self.tolerance):
                self._measure()
            if reason := final_reason(self.gap, self.noise, self.tolerance, stop):
                return self._solution(reason)
            self.failed_checks += 1
            if self.gap <= self.noise or self.failed_checks > _MOST_CHECKS:
                return self._solution("precision")
            if self.is_float32 and self.failed_checks > _FLOAT32_CHECKS:
                self._refine()

    def _measure(self) -> None:
        self.gap = self.active.gap()
        self.noise, self.working_noise = self.active.noise()
        if self.problem.margin is not None:
            most = widest_margin(self.active.extremes, np.array(self.problem.margin), self.gap)
            self.unit = max(self.problem.unit, min(most, 1.0))
            slow = self.selector.rounds > _SLOW_ROUNDS and self.gap > _UNRESOLVED * most
            if (
                not self.is_float32
                and not self.problem.unit
                and most * (_SLOW_MARGIN if slow else _LOST_MARGIN) <= self.noise
            ):
                if not self.active.restore():
                    raise NoMarginError
                self._measure()
        if self.is_float32 and self.working_noise > _NOISE_MARGIN * max(self.unit, self.gap):
            self._refine()
            self._measure()
        elif self.noise > _LOST_MARGIN * self.unit and np.isinf(self.problem.upper.max() - self.problem.lower.min()):
            raise NoMarginError

    def _refine(self) -> None:
        self.active.refine()
        self.verifier = Verifier(self.active)
        if self.is_float32:
            self.failed_checks = min(self.failed_checks, 1)  # those were of int16

    def _block(self, working_set: Index, dtype: type | None = None) -> Floats:
        block = empty_block(len(working_set), dtype or self.active.gram.dtype)
        self.active.gram.square(self.problem.rows[working_set], block)
        return block

    def _round(self, goal: float) -> None:
        check_cancelled()
        many = len(self.active.members) > (_WARM_WHOLE if self.active.is_warm and not self.steps else WHOLE)
        if many and self.limits.shrinking and self.selector.wants_shrinking:
            self.active.shrink()
        working_set, steps = self.selector.choose(self.gap), self.steps
        coef, residual = self.state.coef[working_set], self.state.residual[working_set]
        whole = len(working_set) == len(self.active.members)
        if whole or self.selector.takes_all_free:
            goal = WHOLE_GOAL * goal if whole else max(_ALL_FREE_GOAL * goal, self.selector.depth * self.gap)
        else:
            depth = _NEIGHBORHOOD_DEPTH if self.selector.use_neighborhood else _VIOLATOR_DEPTH
            goal = max(_PARTIAL_GOAL * goal, depth * self.gap)
        is_rounded = self.rounds_blocks and not whole
        with np.errstate(all="ignore"):
            stuck = not self._improve(working_set, goal, is_rounded)
            change = self.state.coef[working_set] - coef
        reach = float(max(self.unit, self.gap))
        if (is_rounded or self.is_float32) and is_lost(change, self.active.scale[working_set], reach):
            self.state.coef[working_set], self.state.residual[working_set] = coef, residual
            self.steps, self.rounds_blocks = steps, False
            if self.is_float32:
                self._refine()
            return
        gain = float(change @ (residual + self.state.residual[working_set])) / 2
        self.gained += gain
        if not (whole or self.selector.takes_all_free):
            self.selector.score(gain, int(np.count_nonzero(change)), self.steps - steps)
        self.active.record(working_set, change, residual)
        if stuck and self.is_float32:
            self._refine()

    def _improve(self, working_set: Index, goal: float, is_rounded: bool) -> bool:
        """Alternate SMO and Newton steps, with about equal time for each. Return False if the budget ran out."""
        size, gap = len(working_set), self.gap
        block = self._block(working_set, np.float32 if is_rounded else None)
        scale = (
            self.active.largest_scale if size == len(self.active.everything) else self.active.scale[working_set].max()
        )
        least_curvature = float(np.finfo(block.dtype).eps) * float(scale) ** 2 or _LEAST_CURVATURE
        budget = self.patience or _FIRST_SWEEPS * size + _FIRST_STEPS + self._newton_cost(working_set, _FIRST_DIVISOR)
        last = self.steps + _ROUND_SWEEPS * size + _ROUND_STEPS
        self.patience = 0
        for _ in range(_MOST_NEWTON_STEPS):
            budget = min(budget, self.limits.max_steps - self.steps, _WORK_PER_CALL // size)
            steps, gap = smo(block, working_set, self.state, gap, goal, budget, least_curvature)
            self.steps += steps
            if not gap > goal or self.limits.reached(self.steps):
                return True
            if is_rounded:
                self.rounds_blocks = False
                return True
            check_cancelled()
            newton(block, working_set, self.state, self.active.gram.rounding)
            budget = self.patience = _LATER_STEPS + self._newton_cost(working_set, _LATER_DIVISOR)
            if self.steps > last:
                break
        return False

    def _newton_cost(self, working_set: Index, divisor: int) -> int:
        """Return the SMO steps that a Newton step is taken to be worth."""
        return len(free_places(working_set, self.state)) ** 3 // (divisor * len(working_set))

    def _report(self) -> str | None:
        if not self.stopping.callback:
            return None
        self._measure()
        return self.stopping.by_callback(self.gap / self.unit, self._solution)

    def _polish(self) -> None:
        """Solve for the free coefficients. If others should be free too, let SMO find those, and solve again."""
        while self.is_float32:
            self._refine()
        self._solve_face()
        self._measure()
        if self.gap > POLISHED * self.noise and self.limits.max_steps == NO_STEP_LIMIT:
            self._round(max(_POLISH_DEPTH * self.gap, self.noise))
            self._solve_face()

    def _solve_face(self) -> None:
        working_set = free_places(self.active.everything, self.state)
        if 0 < len(working_set) <= WHOLE:
            coef, residual = self.state.coef[working_set], self.state.residual[working_set]
            newton(self._block(working_set), working_set, self.state, self.active.gram.rounding)
            self.active.record(working_set, self.state.coef[working_set] - coef, residual)

    def _review_progress(self) -> str | None:
        """If the KKT gap has stopped halving, enlarge the working set, or else use float64, or else give up."""
        since, gap, gained = self.milestone
        if self.gap < gap / 2:
            self.milestone = self.selector.rounds, self.gap, self.gained
        allowed = _STALL_ROUNDS + _STALL_PASSES * len(self.active.members) // self.selector.size
        if self.gap < gap / 2 or self.selector.rounds - since < allowed:
            return None
        self.milestone, self.rounds_blocks = (self.selector.rounds, self.gap, self.gained), False
        largest = int(np.clip(math.sqrt(self.limits.spare_bytes / _BYTES_PER_ENTRY), *_GROWN_SIZES))
        if self.selector.size < min(largest, len(self.active.members)):
            self.selector.size = min(2 * self.selector.size, largest)
        elif self.is_float32:
            self._refine()
        elif self.gained - gained <= _LEAST_GAIN * abs(self.gained):
            return "precision"
        return None

    def _solution(self, reason: str) -> Solution:
        if reason == "precision" and not self.problem.unit and self.gap > _UNRESOLVED * self.unit:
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
            precision="float32" if self.is_float32 else "float64",
        )
