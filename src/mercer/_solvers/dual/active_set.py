"""A dual's coefficients and residuals, kept up to date for the variables that may still move."""

import math

import numpy as np

from mercer._gram.base import Gram
from mercer._runtime.types import Flags, Floats, Index
from mercer._solvers.dual import selection
from mercer._solvers.dual.newton import free_places
from mercer._solvers.dual.problem import Problem, State, is_accurate
from mercer._solvers.limits import TINY

_EPSILON = float(np.finfo(np.float64).eps)

#: Speed: shrink only when less than this share of the variables would stay, since each batch costs a copy of b.
SHRINK_BELOW = 0.75
#: Correctness: a residual's error bound is this many times its estimate, since the errors are not independent.
_BOUND_FACTOR = 2
#: Correctness: the bound is widened until it is this many times the largest error that was found.
_BOUND_HEADROOM = 4


class ActiveSet:
    """Residuals of the active variables, with the means to restore and to verify all the others."""

    def __init__(self, gram: Gram, problem: Problem, coef: Floats) -> None:
        self.gram, self.problem = gram, problem
        size = len(coef)
        group = np.zeros(size, np.int8) if problem.group is None else problem.group
        self.state = State(coef, problem.target.copy(), problem.lower, problem.upper, group, len(problem.totals))
        self.scale = gram.scale[problem.rows]
        self.largest_scale = float(self.scale.max())
        self.extremes = np.empty((max(len(problem.totals), 1), 2))
        self.everything = self.members = np.arange(size)
        #: Each dropped batch, with the coefficients that its residuals reflect.
        self._dropped: list[tuple[Index, Floats]] = []
        self._rows: tuple[Index, Index | None] | None = None
        #: The summed squares of all scaled moves: rounding errors pile up with its root.
        self._travel = 0.0
        #: The residuals that `verify` last computed, and the coefficients and the travel then.
        self._verified: tuple[Flags, Floats, float] | None = None
        self._shares_rows = bool((problem.rows[1:] == problem.rows[:-1]).any())
        self._roundings = gram.as_float64().rounding, gram.rounding
        self.is_warm = bool(coef.any())
        if self.is_warm:
            gram.set_active_rows(problem.rows)
            self._catch_up(gram, self.everything, coef)

    def gap(self) -> float:
        """Measure the KKT gap among the active variables."""
        gap = selection.kkt_gap(self.members, self.state, self.extremes)
        if np.isnan(gap):
            raise OverflowError
        return gap

    def noise(self) -> tuple[float, float]:
        """Return the likely rounding error of a residual, in float64 and in the working precision."""
        length, scale, target = selection.magnitudes(self.members, self.state, self.scale, self.problem.target)
        floor = 2 * _EPSILON * target
        return floor + self._roundings[0] * length * scale, floor + self._roundings[1] * length * scale

    def _distinct(self, variables: Index) -> tuple[Index, Index | None]:
        """Return the rows of sorted variables without repeats (regression has two a row), and each variable's place."""
        rows = self.problem.rows[variables]
        if not (self._shares_rows and len(rows)):
            return rows, None
        first = np.append(True, rows[1:] != rows[:-1])
        return rows[first], first.cumsum() - 1

    def _product(self, gram: Gram, rows: tuple[Index, Index | None], variables: Index, change: Floats) -> Floats:
        columns, repeats = self._distinct(variables)
        product = gram.matmul(rows[0], columns, change if repeats is None else np.bincount(repeats, change))
        return product if rows[1] is None else product[rows[1]]

    def _catch_up(self, gram: Gram, variables: Index, change: Floats) -> None:
        """Apply a change of all coefficients to the residuals of these variables."""
        moved = (change != 0).nonzero()[0]
        self._subtract(variables, self._product(gram, self._distinct(variables), moved, change[moved]))

    def _subtract(self, variables: Index, product: Floats) -> None:
        self.state.residual[slice(None) if variables is self.everything else variables] -= product

    def record(self, working_set: Index, change: Floats, residual: Floats) -> None:
        """Update the active residuals after a working set's `change`. `residual` is the set's own from before it."""
        scaled = change * self.scale[working_set]
        self._travel += float(np.vdot(scaled, scaled))
        if len(working_set) == len(self.members):
            return
        if self._rows is None:
            self._rows = self._distinct(self.members)
        self.gram.set_active_rows(self._rows[0])
        moved = change.nonzero()[0]
        self.state.residual[working_set], variables = residual, working_set[moved]
        # One that has reached a bound usually stays there.
        self.gram.expect_again(self.problem.rows[variables[free_places(variables, self.state)]])
        self._subtract(self.members, self._product(self.gram, self._rows, variables, change[moved]))

    def shrink(self) -> None:
        """Drop the variables that are settled at a bound, once there are enough of them."""
        keep = np.empty(len(self.members), bool)
        if selection.mark_contenders(self.members, self.state, self.extremes, keep) < SHRINK_BELOW * len(keep):
            self._dropped.append((self.members[~keep], self.state.coef.copy()))
            self.members, self._rows = self.members[keep], None

    def settle(self, tolerance: float) -> bool:
        """Put coefficients that only rounding keeps off a bound onto it. Return whether there were any."""
        change = np.empty(len(self.scale))
        if any_moved := selection.settle(self.state, self.scale, float(tolerance), change):
            self.gram.set_active_rows(self.problem.rows)
            self._catch_up(self.gram, self.everything, change)
        return any_moved

    def summary(self) -> tuple[Floats, float, float]:
        """Return the groups' multipliers, b'Kb and the objective."""
        multipliers = np.empty(len(self.extremes))
        squared_norm, linear = selection.summarise(self.state, self.problem.target, self.extremes, multipliers)
        return multipliers, squared_norm, squared_norm / 2 - linear

    def restore(self) -> bool:
        """Make every variable active again. Return whether any was not."""
        for batch, then in self._dropped:
            self._catch_up(self.gram, batch, self.state.coef - then)
        dropped, self._dropped = bool(self._dropped), []
        self.members, self._rows = self.everything, None
        return dropped

    def recompute(self, variables: Index) -> Floats:
        """Compute these residuals afresh in float64. Return how far off they were."""
        before = self.state.residual[variables]
        self.state.residual[variables] = self.problem.target[variables]
        self._catch_up(self.gram.as_float64(), variables, self.state.coef)
        return np.abs(self.state.residual[variables] - before)

    def use_float64(self) -> None:
        """Switch to float64 for the rest of the solve, and recompute all residuals."""
        self.gram, self._dropped, self._travel, self._verified = self.gram.as_float64(), [], 0.0, None
        self._roundings = self.gram.rounding, self.gram.rounding
        self.restore()
        self.gram.set_active_rows(self.problem.rows)
        self.recompute(self.everything)

    def _drift(self, change: Floats, travel: float) -> float:
        """Return the factor from the errors of kernel values to those of residuals, since b was `change` away."""
        scaled = change * self.scale
        return math.sqrt(np.vdot(scaled, scaled) + self._travel - travel)

    def verify(self, tolerance: float) -> bool:
        """Recompute in float64 every residual that could determine the KKT gap.

        Each residual has a generous error bound, which is widened if the errors found come close to it.

        Returns False if the residuals were accurate enough already, and True otherwise.
        """
        coef, drift = self.state.coef, self._drift(self.state.coef, 0.0)
        if self.gram.dtype == np.float64 and is_accurate(
            self._roundings[1] * drift * self.largest_scale, float(tolerance)
        ):
            return False
        error_bound = self.gram.errors[self.problem.rows]
        if self._verified:
            rows, then, travel = self._verified
            error_bound *= _BOUND_FACTOR * np.where(rows, self._drift(coef - then, travel), drift)
        else:
            error_bound *= _BOUND_FACTOR * drift
        checked, found, noise = np.zeros(len(coef), bool), np.empty(len(coef), np.intp), self.noise()[0]
        while count := selection.find_uncertain(self.state, self.extremes, error_bound, checked, found):
            errors = self.recompute(found[:count]) - noise
            if (excess := _BOUND_HEADROOM * (errors / (error_bound[found[:count]] + TINY)).max()) > 1:
                error_bound *= excess
            self.gap()
        self._verified = checked, coef.copy(), self._travel
        return True
